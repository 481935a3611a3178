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

  explicit Norm(Binding& b) : p(b.parameters()), type(p.integer("layerType")) {
    if (type < plain || type > post) p.unsupported("layerType");
    prefix = std::array{"normParam.", "preNormParam.", "postNormParam."}.at(type - 1);
    const Index quant_type = p.choice(prefix + "quantType", 2);
    if (quant_type == 1) p.unsupported(prefix + "quantType");
    quantized = quant_type == 2;
    b.set("eps", p.real(prefix + "epsilon", 1e-5));
  }

  const Parameters& p;
  Index type;
  std::string prefix;
  bool quantized;
};

void dynamic_results(Binding& b, bool asymmetric) {
  b.set("scaling", std::string(asymmetric ? "asymmetric" : "symmetric"));
  b.set("results", std::string("int8"));
  b.outputs(asymmetric ? 3 : 2);
}

void results(Binding& b, const std::string& names) {
  b.set("results", names);
  b.outputs(std::ranges::count(names, '+') + 1);
}

void scale_and_offset(Binding& b) {
  b.input("scale");
  b.optional_input("offset");
}

void layer_norm(Binding& b) {
  const Norm norm(b);
  const Parameters& p = norm.p;
  p.require_unset({norm.prefix + "opMode"});
  b.input("input");
  if (norm.type != Norm::plain) {
    b.input("residual");
    b.set("zoom", p.real(norm.prefix + "zoomScaleValue", 1));
  }
  b.inputs({"weight", "bias"});
  if (norm.type == Norm::plain && !norm.quantized) {
    const Shape x = b.input_record(0).dims;
    const Index first = p.integer("normParam.beginNormAxis", 0);
    if (first < -rank_of(x) || first >= rank_of(x)) p.invalid("beginNormAxis", "an axis of the input");
    const Shape span(x.begin() + normalize_axis(first, rank_of(x)), x.end());
    b.set("normalized_shape", span);
    if (element_count(b.input_record(1).dims) == element_count(span)) return b.outputs(1);
  }
  b.use("atb_layer_norm", "layer_norm");
  if (!norm.quantized) return results(b, norm.type == Norm::pre ? "norm+sum" : "norm");
  if (norm.type == Norm::pre) p.unsupported("preNormParam.quantType");
  // dynamicQuantType is not recorded, but the numbers of inputs and outputs show it.
  if (norm.type == Norm::plain && b.inputs_left() == 0 && b.output_count() > 1)
    return dynamic_results(b, b.output_count() == 3);
  scale_and_offset(b);
  results(b, norm.type == Norm::post ? "norm+int8" : "int8");
}

void quantized_rms_norm(Binding& b, const Norm& norm) {
  if (norm.type != Norm::post) b.optional_input("bias");
  const Index dynamic = norm.type == Norm::plain ? norm.p.choice("normParam.dynamicQuantType", 2) : 0;
  if (dynamic != 0) return dynamic_results(b, dynamic == 2);
  scale_and_offset(b);
  b.set("scaling", std::string("divide"));
  if (norm.type == Norm::post) return b.outputs(2);  // The operator finds out what the second is
  results(b, norm.type == Norm::pre ? "int8+sum" : "int8");
}

void rms_norm(Binding& b) {
  const Norm norm(b);
  const Parameters& p = norm.p;
  const bool gemma = p.choice(norm.prefix + "modelType", 1) == 1;
  const bool via_fp16 = p.choice(norm.prefix + "precisionMode", 1) == 1;
  const bool rstd = p.flag(norm.prefix + "rstd") && !norm.quantized;
  b.input("input");
  if (p.flag(norm.prefix + "hasBias") && !norm.quantized) b.optional_input("input_bias");
  if (norm.type != Norm::plain) b.input("residual");
  b.input("weight");
  const Shape x = b.input_record(0).dims;
  if (!rstd && !x.empty()) b.set("normalized_shape", x.back());
  if (norm.type == Norm::plain && !norm.quantized && !gemma && !via_fp16 && !rstd) return b.outputs(1);
  b.use("atb_rms_norm", "rms_norm");
  b.set("gemma", gemma);
  b.set("via_fp16", via_fp16);
  if (norm.quantized) return quantized_rms_norm(b, norm);
  results(b, rstd ? "norm+rstd" : norm.type == Norm::pre ? "norm+sum" : "norm");
}

void softmax(Binding& b) {
  const Shape axes = b.parameters().integers("axes");
  if (axes.empty()) b.parameters().invalid("axes", "a list of axes");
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
  b.input("input", joined);
  b.outputs(1, joined);
}

/// Flat rows, headNum·s of them for each sequence length s, as a matrix that is padded with `filler`.
View padded_rows(const Parameters& p, double filler) {
  return [heads = p.integer("headNum"), lengths = p.integers("qSeqLen"), filler](const Tensor& flat) {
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

void fast_softmax(Binding& b) {
  b.input("input", padded_rows(b.parameters(), -std::numeric_limits<double>::infinity()));
  b.outputs(1, padded_rows(b.parameters(), 0));
}

void fast_softmax_grad(Binding& b) {
  const View rows = padded_rows(b.parameters(), 0);
  b.input("output", rows);
  b.input("grad", rows);
  b.outputs(1, rows);
}

void reduce(Binding& b) {
  const Parameters& p = b.parameters();
  const Index type = p.integer("reduceType");
  if (type < 1 || type > 3) p.unsupported("reduceType");
  b.use(type == 3 ? "sum" : "atb_extreme", std::array{"amax", "amin", "sum"}.at(type - 1));
  if (type != 3) b.set("largest", type == 1);
  b.set("dim", p.integers("axis"));
  const bool whole = p.integers("axis").size() == b.input_record(0).dims.size();
  b.input("input");
  b.outputs(1, [whole](const Tensor& y) { return whole ? y.reshaped({}) : y; });
}

/// The reverse and exclusive forms are the plain one on a mirrored or shifted input.
void cumsum(Binding& b) {
  const Index axis = b.parameters().integer("axes");
  const View mirrored = [axis, reverse = b.parameters().flag("reverse")](const Tensor& x) {
    return reverse ? x.sliced(axis, x.extent(axis) - 1, x.extent(axis), -1).contiguous() : x;
  };
  b.set("dim", axis);
  b.input("input", [=, exclusive = b.parameters().flag("exclusive")](const Tensor& x) {
    if (!exclusive) return mirrored(x);
    Tensor shifted = Tensor::zeros(x.dtype(), x.shape());
    const Index count = x.extent(axis) - 1;
    paste(shifted.sliced(axis, 1, count), mirrored(x).sliced(axis, 0, count));
    return shifted;
  });
  b.outputs(1, mirrored);
}

void sampling(Binding&) { nothing_to_check("its result is random, and the draws are not recorded"); }

}  // namespace

std::vector<Operation> row_operations() {
  return {
      {"LayerNorm", layer_norm, "layer_norm"},
      {"RmsNorm", rms_norm, "rms_norm"},
      {"Softmax", softmax, "softmax"},
      {"FastSoftMax", fast_softmax, "softmax"},
      {"FastSoftMaxGrad", fast_softmax_grad, "atb_softmax_grad"},
      {"Reduce", reduce, ""},
      {"Cumsum", cumsum, "cumsum"},
      {"Multinomial", sampling, "", "", false},
      {"TopkToppSampling", sampling, "", "", false},
  };
}

}  // namespace opcheck::atb
