// Norms, softmax, reductions and sampling.

#include <algorithm>
#include <limits>
#include <utility>

#include "base/errors.hpp"
#include "dumps/atb/binding.hpp"
#include "ops/atb/host.hpp"

namespace opcheck::atb {
namespace {

/// What LayerNorm and RmsNorm share.
struct Norm {
  enum Type : unsigned char { plain = 1, pre, post };

  explicit Norm(AtbBinding& b) : type(b.integer("layerType")) {
    if (type < plain || type > post) b.decline_value("layerType");
    prefix = std::array{"normParam.", "preNormParam.", "postNormParam."}.at(type - 1);
    const Index quant_type = b.choice(prefix + "quantType", 2);
    if (quant_type == 1) b.decline_value(prefix + "quantType");
    quantized = quant_type == 2;
    b.set("eps", b.real(prefix + "epsilon", 1e-5));
  }

  Index type;
  std::string prefix;
  bool quantized;
};

void dynamic_results(AtbBinding& b, bool asymmetric) {
  b.set("scaling", std::string(asymmetric ? "asymmetric" : "symmetric"));
  b.set("results", std::string("int8"));
  b.bind_outputs(asymmetric ? 3 : 2);
}

void results(AtbBinding& b, const std::string& names) {
  b.set("results", names);
  b.bind_outputs(std::ranges::count(names, '+') + 1);
}

void scale_and_offset(AtbBinding& b) {
  b.bind_next("scale");
  b.bind_next_if_saved("offset");
}

void layer_norm(AtbBinding& b) {
  const Norm norm(b);
  b.require_unset(norm.prefix + "opMode");
  b.bind_next("input");
  if (norm.type != Norm::plain) {
    b.bind_next("residual");
    b.set("zoom", b.real(norm.prefix + "zoomScaleValue", 1));
  }
  b.bind_next("weight bias");
  if (norm.type == Norm::plain && !norm.quantized) {
    const Shape x = b.input_record(0).dims;
    const Index first = b.integer("normParam.beginNormAxis", 0);
    if (first < -rank_of(x) || first >= rank_of(x)) b.reject_value("beginNormAxis", "an axis of the input");
    const Shape span(x.begin() + normalize_axis(first, rank_of(x)), x.end());
    b.set("normalized_shape", span);
    if (element_count(b.input_record(1).dims) == element_count(span)) return;
  }
  b.use("atb_layer_norm", "layer_norm");
  if (!norm.quantized) return results(b, norm.type == Norm::pre ? "norm+sum" : "norm");
  if (norm.type == Norm::pre) b.decline_value("preNormParam.quantType");
  // dynamicQuantType is not recorded, but the numbers of inputs and outputs show it.
  if (norm.type == Norm::plain && b.inputs_left() == 0 && b.output_count() > 1)
    return dynamic_results(b, b.output_count() == 3);
  scale_and_offset(b);
  results(b, norm.type == Norm::post ? "norm+int8" : "int8");
}

void quantized_rms_norm(AtbBinding& b, const Norm& norm) {
  if (norm.type != Norm::post) b.bind_next_if_saved("bias");
  const Index dynamic = norm.type == Norm::plain ? b.choice("normParam.dynamicQuantType", 2) : 0;
  if (dynamic != 0) return dynamic_results(b, dynamic == 2);
  scale_and_offset(b);
  b.set("scaling", std::string("divide"));
  if (norm.type == Norm::post) return b.bind_outputs(2);  // The operator finds out what the second is
  results(b, norm.type == Norm::pre ? "int8+sum" : "int8");
}

void rms_norm(AtbBinding& b) {
  const Norm norm(b);
  const bool gemma = b.choice(norm.prefix + "modelType", 1) == 1;
  const bool via_fp16 = b.choice(norm.prefix + "precisionMode", 1) == 1;
  const bool rstd = b.flag(norm.prefix + "rstd") && !norm.quantized;
  b.bind_next("input");
  if (b.flag(norm.prefix + "hasBias") && !norm.quantized) b.bind_next_if_saved("input_bias");
  if (norm.type != Norm::plain) b.bind_next("residual");
  b.bind_next("weight");
  const Shape x = b.input_record(0).dims;
  if (!rstd && !x.empty()) b.set("normalized_shape", x.back());
  if (norm.type == Norm::plain && !norm.quantized && !gemma && !via_fp16 && !rstd) return;
  b.use("atb_rms_norm", "rms_norm");
  b.set("gemma", gemma);
  b.set("via_fp16", via_fp16);
  if (norm.quantized) return quantized_rms_norm(b, norm);
  results(b, rstd ? "norm+rstd" : norm.type == Norm::pre ? "norm+sum" : "norm");
}

void softmax(AtbBinding& b) {
  const Shape axes = b.integers("axes");
  if (axes.empty()) b.reject_value("axes", "a list of axes");
  // Several axes become one, which then has the first one's place.
  const View joined = [axes](const Tensor& x) {
    Shape shape = x.shape();
    const int first = normalize_axis(axes[0], x.rank());
    for (int i = 1; i < rank_of(axes); ++i) {
      if (normalize_axis(axes[i], x.rank()) != first + i)
        reject("the axes {} are not consecutive", to_string(axes));
      shape[first] *= std::exchange(shape[first + i], 1);
    }
    return x.reshaped(shape);
  };
  b.set("dim", axes[0]);
  b.bind_next("input", joined);
  b.bind_outputs(1, joined);
}

/// Flat rows, headNum·s of them for each sequence length s, as a matrix that is padded with `filler`.
View padded_rows(AtbBinding& b, double filler) {
  return [heads = b.integer("headNum"), lengths = b.integers("qSeqLen"), filler](const Tensor& flat) {
    Index total = 0;
    for (const Index length : lengths) total += element_count(Shape{heads, length, length});
    const Tensor all = flat.reshaped({total});
    Tensor rows = copy_of(
        Tensor::scalar(flat.dtype(), filler).expanded({heads * total_of(lengths), largest_of(lengths)}));
    Index row = 0;
    Index start = 0;
    for (const Index length : lengths) {
      const Index count = heads * length;
      paste(rows.sliced(0, row, count).sliced(1, 0, length), all.sliced(0, start, count * length));
      row += count;
      start += count * length;
    }
    return rows;
  };
}

void fast_softmax(AtbBinding& b) {
  b.bind_next("input", padded_rows(b, -std::numeric_limits<double>::infinity()));
  b.bind_outputs(1, padded_rows(b, 0));
}

void fast_softmax_grad(AtbBinding& b) {
  const View rows = padded_rows(b, 0);
  b.bind_next("output", rows);
  b.bind_next("grad", rows);
  b.bind_outputs(1, rows);
}

void reduce(AtbBinding& b) {
  const Index type = b.integer("reduceType");
  if (type < 1 || type > 3) b.decline_value("reduceType");
  b.use(type == 3 ? "sum" : "atb_extreme", std::array{"amax", "amin", "sum"}.at(type - 1));
  if (type != 3) b.set("largest", type == 1);
  b.set("dim", b.integers("axis"));
  const bool whole = b.integers("axis").size() == b.input_record(0).dims.size();
  b.bind_next("input");
  b.bind_outputs(1, [whole](const Tensor& y) { return whole ? y.reshaped({}) : y; });
}

/// The reverse and exclusive forms are the plain one on a mirrored or shifted input.
void cumsum(AtbBinding& b) {
  const Index axis = b.integer("axes");
  const View mirrored = [axis, reverse = b.flag("reverse")](const Tensor& x) {
    return reverse ? x.sliced(axis, x.extent(axis) - 1, x.extent(axis), -1).contiguous() : x;
  };
  b.set("dim", axis);
  b.bind_next("input", [=, exclusive = b.flag("exclusive")](const Tensor& x) {
    if (!exclusive) return mirrored(x);
    Tensor shifted = Tensor::zeros(x.dtype(), x.shape());
    const Index count = x.extent(axis) - 1;
    paste(shifted.sliced(axis, 1, count), mirrored(x).sliced(axis, 0, count));
    return shifted;
  });
  b.bind_outputs(1, mirrored);
}

void sampling(AtbBinding&) { nothing_to_check("its result is random, and the draws are not recorded"); }

}  // namespace

Operations row_operations() {
  return {
      {"LayerNorm", "layer_norm", "", layer_norm},
      {"RmsNorm", "rms_norm", "", rms_norm},
      {"Softmax", "softmax", "", softmax},
      {"FastSoftMax", "softmax", "", fast_softmax},
      {"FastSoftMaxGrad", "atb_softmax_grad", "", fast_softmax_grad},
      {"Reduce", "", "", reduce},
      {"Cumsum", "cumsum", "", cumsum},
      {"Multinomial TopkToppSampling", "", "", sampling},
  };
}

}  // namespace opcheck::atb
