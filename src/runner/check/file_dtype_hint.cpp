#include "runner/check/file_dtype_hint.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/backend.hpp"
#include "dumps/file_dtypes.hpp"
#include "runner/unchecked.hpp"
#include "tensor/retype.hpp"

namespace opcheck {
namespace {

/// Evenly spread elements, without zeros, which look alike in every dtype.
std::vector<double> sampled_values(const Tensor& tensor) {
  constexpr Index kMostSampled = 1021;
  const Index count = std::min(tensor.size(), kMostSampled);
  std::vector<double> values;
  for (Index i = 0; i < count; ++i) {
    if (const auto x = static_cast<double>(tensor.at(i * tensor.size() / count)); x != 0) values.push_back(x);
  }
  return values;
}

/// Read as fp16, the bits of ordinary fp16 and bf16 values lie from 2^-10 to 2^7. Small integers lie below,
/// and half of all 16-bit integers lie outside.
bool looks_like_float_bits(const Tensor& tensor) {
  if (tensor.dtype() != DType::int16 && tensor.dtype() != DType::uint16) return false;
  const std::vector<double> values = sampled_values(reinterpreted(tensor, DType::fp16));
  const auto ordinary =
      std::ranges::count_if(values, [](double x) { return std::abs(x) >= 0x1p-10 && std::abs(x) < 0x1p7; });
  return ordinary > 0 && 10 * ordinary >= 9 * std::ssize(values);
}

bool holds_sample(DType dtype, const Tensor& tensor) {
  return std::ranges::all_of(sampled_values(tensor),
                             [&](double x) { return std::isnan(x) || round_to(dtype, x) == x; });
}

std::string hint_for_bits(const Call& call) {
  for (const auto& [argument, source] : call.inputs) {
    const Tensor tensor = source.load();
    if (!looks_like_float_bits(tensor)) continue;
    return fmt::format(
        "{} was read as {}, but looks like the bits of 16-bit floats. If so, give --file-dtype {}bf16, or "
        "fp16. If not, save it as int32",
        source.file, name(tensor.dtype()), is_index_or_mask(*call.op, argument) ? argument + "=" : "");
  }
  return "";
}

std::string hint_for_output(const Call& call, const TensorSource& source) {
  const Tensor output = source.load();
  if (looks_like_float_bits(output)) {
    return fmt::format(
        "{} was read as {}, but looks like the bits of 16-bit floats. If so, give --file-dtype bf16, or fp16",
        source.file, name(output.dtype()));
  }
  // Whole numbers fit a narrow dtype by chance.
  const auto is_fraction = [](double x) { return std::isfinite(x) && x != std::rint(x); };
  if (output.dtype() != DType::fp32 || std::ranges::none_of(sampled_values(output), is_fraction)) return "";
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    const auto fits = [&](const auto& input) {
      const Tensor tensor = input.second.load();
      return is_float(tensor.dtype()) && holds_sample(dtype, tensor);
    };
    const auto is_fp32_and_fits = [&](const auto& input) {
      return input.second.load().dtype() == DType::fp32 && fits(input);
    };
    if (!holds_sample(dtype, output) || std::ranges::none_of(call.inputs, fits)) continue;
    return fmt::format(
        "{0} was judged as fp32, but looks like {1}. If it was widened only to be saved, give --file-dtype "
        "{2}{1}",
        source.file, name(dtype), std::ranges::all_of(call.inputs, is_fp32_and_fits) ? "" : "NAME=");
  }
  return "";
}

}  // namespace

void add_file_dtype_hint(const Call& call, std::vector<Result>& results) {
  const auto is_plain = [](const auto& input) {
    return !input.second.statistics && is_tensor_file(input.second.file);
  };
  if (call.obstacle || call.inputs.empty() || !std::ranges::all_of(call.inputs, is_plain)) return;
  for (Result& result : results) {
    std::string hint;
    // A file that cannot be read has its own message.
    attempt([&] {
      hint = hint_for_bits(call);
      // As integers, such files make a right kernel fail and a wrong one pass.
      if (!hint.empty() && result.verdict != Verdict::error) {
        stop(result, {Verdict::error, "", false, "State the files' dtype with --file-dtype"});
        result.cause.clear();
        result.metrics.reset();
        result.worst.reset();
        result.evidence.reset();
      }
      const std::size_t output = result.worst ? result.worst->output : 0;
      if (hint.empty() && result.verdict != Verdict::pass && result.backend == kCaptured &&
          output < call.outputs.size())
        hint = hint_for_output(call, call.outputs[output]);
    });
    if (!hint.empty()) result.message += (result.message.empty() ? "" : ". ") + hint;
  }
}

}  // namespace opcheck
