#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/text.hpp"
#include "judge/legacy/legacy.hpp"

namespace opcheck {
namespace {

DType dtype_of(const OutputDetails& output) { return parse_dtype(output.dtype).value_or(DType::fp64); }

Ruling binary_ruling(const OutputDetails& output) {
  if (output.mismatch == 0) return {};
  return {Verdict::fail,
          fmt::format("{:.4g}% of the elements differ from the exact result", 100 * output.mismatch)};
}

std::string shortfall(double share, double error, std::string_view tool, double needed) {
  return fmt::format(
      "{:.6g}% of the elements are within a relative error of {:.3g}, and {} asks for more than {:g}%",
      100 * share, error, tool, 100 * needed);
}

/// The limits on the ratios of the largest relative error, and of the mean one and the RMSE.
std::pair<double, double> ratio_limits(std::string_view api) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), api) != names.end();
  };
  if (among({"addmm", "matmul", "mm", "layer_norm", "sum", "index", "one_hot", "nonzero", "npu_rms_norm",
             "npu_cross_entropy_loss"}))
    return {2, 1.2};
  if (among({"embedding", "scatter_", "scatter_add_", "npu_fusion_attention"})) return {5, 1.5};
  return {10, 2};
}

}  // namespace

const std::vector<std::string>& legacy_standard_names() {
  static const std::vector<std::string> names = {"msprobe", "msit"};
  return names;
}

Ruling msprobe_ruling(const OutputDetails& output, bool quantized) {
  const DType dtype = dtype_of(output);
  if (element_count(output.shape) == 0) return {Verdict::skip, "the result is empty"};
  if (!is_float(dtype)) return quantized && output.max_abs <= 1 ? Ruling{} : binary_ruling(output);

  const bool zero = output.largest <= DBL_EPSILON;
  if (element_count(output.shape) > 1 && output.special == 0) {
    if (zero != (output.largest_exact <= DBL_EPSILON))
      return {Verdict::fail, zero ? "only the output is all zero" : "only the exact result is all zero", 1};
    if (!zero && output.cosine <= 0.99)
      return {Verdict::fail,
              fmt::format("the cosine is {:.4g}, and msProbe asks for more than 0.99", output.cosine), 1};
  }
  if (output.max_abs < 1e-3) return {Verdict::pass, "", 2};

  const bool narrow = has_loose_limits(dtype);
  const double loose = narrow ? 1e-2 : 1e-3;
  const double tight = narrow ? 1e-3 : 1e-4;
  const double within_loose = narrow ? output.within_1e2 : output.within_1e3;
  const double within_tight = narrow ? output.within_1e3 : output.within_1e4;
  if (within_loose <= 1 - loose)
    return {Verdict::fail, shortfall(within_loose, loose, "msProbe", 1 - loose), 3};
  if (within_tight <= 1 - tight)
    return {Verdict::warn, shortfall(within_tight, tight, "msProbe", 1 - tight), 4};
  return {Verdict::pass, "", 4};
}

double msit_tolerance(DType dtype) {
  if (dtype == DType::fp32) return 0x1p-20;
  if (dtype == DType::bf16) return 0x1p-8;
  if (!has_loose_limits(dtype)) return 1e-4;
  return is_float(dtype) ? ulp(dtype, 1) : 1;
}

Ruling msit_ruling(const OutputDetails& output) {
  const DType dtype = dtype_of(output);
  if (element_count(output.shape) == 0) return {Verdict::skip, "the result is empty"};
  if (dtype == DType::boolean) return binary_ruling(output);
  const double needed = dtype == DType::uint8 ? 0.99 : has_loose_limits(dtype) ? 0.999 : 0.9999;
  if (output.within_msit > needed) return {};
  return {Verdict::fail, shortfall(output.within_msit, msit_tolerance(dtype), "msit", needed)};
}

Ruling ratio_ruling(const OutputDetails& device, const OutputDetails& golden, std::string_view api) {
  const DType dtype = dtype_of(device);
  if (element_count(device.shape) == 0) return {Verdict::skip, "the result is empty"};
  if (!is_float(dtype)) return binary_ruling(device);
  // The ratios leave out what is not finite, so a NaN would otherwise go unseen.
  if (device.special > golden.special) {
    return {Verdict::fail, fmt::format("{:.4g}% of the elements are wrongly NaN or infinite, against {:.4g}%",
                                       100 * device.special, 100 * golden.special)};
  }
  if (dtype == DType::fp64) return {Verdict::skip, "msProbe has no rule for fp64"};
  if (is_quantized_float(dtype)) {
    if (device.beyond_ulp < 1e-3 || device.beyond_ulp <= golden.beyond_ulp) return {};
    return {Verdict::fail, fmt::format("{:.4g}% of the elements are more than 1 ULP off, against {:.4g}%",
                                       100 * device.beyond_ulp, 100 * golden.beyond_ulp)};
  }
  const double floor = dtype == DType::fp16 ? 0x1p-11 : dtype == DType::bf16 ? 0x1p-8 : 0x1p-14;
  const auto [for_largest, for_typical] = ratio_limits(api);
  std::vector<std::string> faults;
  const auto compare = [&](std::string_view what, double OutputDetails::*member, double limit) {
    const double ratio = device.*member / std::max(golden.*member, floor);
    if (ratio <= limit || device.*member == golden.*member) return;
    faults.push_back(fmt::format("{} {:.3g} against {:.3g}: ratio {:.3g}, limit {:g}", what, device.*member,
                                 golden.*member, ratio, limit));
  };
  compare("largest relative error", &OutputDetails::max_rel, for_largest);
  compare("mean relative error", &OutputDetails::mean_rel, for_typical);
  compare("RMSE", &OutputDetails::rmse, for_typical);
  compare("share of small values that are wrong", &OutputDetails::small_wrong, 2);
  return {faults.empty() ? Verdict::pass : Verdict::fail, join(faults, "; ")};
}

}  // namespace opcheck
