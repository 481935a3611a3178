#include "dumps/aten/adapters.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck::aten {
namespace {

bool is_gradient(const Binding& b) { return b.inputs.contains("grad_output"); }

/// The forward call's input, from the attribute that gives its shape.
void bind_input_of_shape(Binding& b, const std::string& attribute) {
  b.bind_zeros("input", b.given.integers(attribute), dtype_of(b.input("grad_output")));
  b.drop(attribute);
}

void state_dtype(Binding& b, const TensorSource& like) {
  if (!b.given.has("dtype")) b.set("dtype", std::string(name(dtype_of(like))));
}

/// Kernels pad each head's row of logarithms, or give it a last axis of 1.
TensorSource one_for_each_query(const TensorSource& rows, const TensorSource& query) {
  const Shape shape{extent_of(query, 0), extent_of(query, 1), extent_of(query, 2)};
  return viewed(rows, shape, [shape](const Tensor& x) { return x.sliced(2, 0, shape[2]).reshaped(shape); });
}

}  // namespace

void only_first_output(Binding& b) { b.keep_outputs(1); }

void masked_gradients(Binding& b) {
  const std::vector<std::string> names = split(b.given.text("wrt"), ',');
  const Shape mask = b.given.integers("output_mask");
  b.drop("output_mask");
  b.outputs.resize(names.size());
  std::vector<std::string> wanted;
  for (std::size_t i = 0; i < b.outputs.size(); ++i) {
    if (i < mask.size() && mask[i] == 0) b.outputs[i].reset();
    // PyTorch also asks for the gradient of an optional argument that the call did not have.
    const bool is_asked_for = mask.empty() ? i == 0 : i < mask.size() && mask[i] != 0;
    if (!b.outputs[i] && is_asked_for && b.inputs.contains(names[i]))
      b.missing_outputs.push_back(fmt::format("the gradient of {}", names[i]));
    if (!b.outputs[i]) continue;
    wanted.push_back(names[i]);
    if (names[i] == "bias" && !b.inputs.contains("bias"))
      b.bind_zeros("bias", shape_of(b.output(i)), dtype_of(b.output(i)));
  }
  if (wanted.empty() && b.missing_outputs.empty()) nothing_to_check("it gives no gradient");
  if (!wanted.empty()) b.set("wrt", join(wanted, ","));
}

/// ELU, SELU and CELU are one kernel.
void elu(Binding& b) {
  const auto is = [&](const char* name, double value) {
    return !b.given.has(name) || std::abs(b.given.real(name) - value) <= 1e-15 * std::abs(value);
  };
  if (is("scale", 1) && !is("input_scale", 1) && is("input_scale", 1 / b.given.real("alpha"))) {
    b.op.insert(0, "c");
  } else if (!is("scale", 1) && is("scale", 1.0507009873554805) && is("alpha", 1.6732632423543772) &&
             is("input_scale", 1)) {
    b.op.insert(0, "s");
    b.drop("alpha");
  } else if (!is("scale", 1) || !is("input_scale", 1)) {
    decline("scales other than those of ELU, SELU and CELU are not supported");
  }
  b.drop("scale input_scale");
}

void elu_gradient(Binding& b) {
  const bool from_result = b.given.flag("is_result");
  b.drop("is_result");
  b.rename("self_or_result", from_result ? "output" : "input");
  if (!from_result) return elu(b);
  b.op = "elu_backward_data";
}

/// ReLU's gradient comes with the result for its input, which is positive at the same places.
void threshold_gradient(Binding& b) {
  if (b.given.real("threshold") != 0) return;
  b.op = "relu_backward";
  b.drop("threshold value");
}

void dropout(Binding& b) {
  if (!b.given.has("training")) b.set("training", true);
}

/// Without "p", the input holds the probabilities; with it, the input gives only the shape.
void bernoulli(Binding& b) {
  if (!b.inputs.contains("p") && !b.given.has("p")) b.rename("input", "p");
  b.drop("input");
  b.set("size", shape_of(b.output()));
}

void safe_softmax(Binding& b) { b.shown_as = "softmax"; }

/// The total weight means nothing where the losses are not added up.
void nll_loss(Binding& b) {
  if (b.given.text("reduction") != "none") return;
  b.keep_outputs(1);
  b.drop("saved.total_weight");
}

/// The second list written is the gradients, which change only by being unscaled.
void adam(Binding& b) {
  if (b.outputs.size() != (b.given.flag("amsgrad") ? 5 : 4))
    reject("it lacks some of the lists that it writes");
  std::rotate(b.outputs.begin() + 1, b.outputs.begin() + 2, b.outputs.end());
  if (!b.inputs.contains("grad_scale")) b.outputs.pop_back();
  b.drop("amsgrad");
}

void matrix_times_vector(Binding& b) {
  const Index rows = extent_of(b.input("mat1"), 0);
  b.inputs["mat2"] = reshaped(b.input("mat2"), {extent_of(b.input("mat2"), 0), 1});
  b.inputs["input"] = reshaped(expanded(b.input("input"), {rows}), {rows, 1});
  b.outputs = {reshaped(b.output(), {rows, 1})};
}

void vector_times_vector(Binding& b) {
  b.inputs["mat1"] = reshaped(b.input("mat1"), {extent_of(b.input("mat1"), 0), 1});
  b.inputs["mat2"] = reshaped(b.input("mat2"), {1, extent_of(b.input("mat2"), 0)});
}

void convolution(Binding& b) {
  const bool transposed = b.given.flag("transposed");
  b.op = fmt::format("conv{}{}d", transposed ? "_transpose" : "", rank_of(shape_of(b.input("weight"))) - 2);
  b.drop(transposed ? "transposed" : "transposed output_padding");
}

void convolution_gradient(Binding& b) {
  convolution(b);
  b.op += "_backward";
  masked_gradients(b);
}

/// Outside training, what the other outputs hold depends on the device.
void batch_norm(Binding& b) { b.keep_outputs(b.given.flag("training") ? 3 : 1); }

void batch_norm_gradient(Binding& b) {
  if (!b.given.flag("training")) b.drop("saved.mean saved.rstd");
  masked_gradients(b);
}

void attention(Binding& b) {
  const TensorSource query = b.input("query");
  if (extent_of(query, -3) != extent_of(b.input("key"), -3)) b.set("enable_gqa", true);
  const bool has_rows = !b.given.has("compute_log_sumexp") || b.given.flag("compute_log_sumexp");
  // The rest is the state of dropout, and the lengths of nested tensors.
  b.drop("compute_log_sumexp return_debug_mask philox_seed philox_offset cum_seq_q cum_seq_k max_q max_k");
  if (is_gradient(b)) {
    b.inputs["saved.logsumexp"] = one_for_each_query(b.input("saved.logsumexp"), query);
    b.set("wrt", std::string("query,key,value,attn_mask"));
    return masked_gradients(b);
  }
  b.keep_outputs(has_rows ? 2 : 1);
  if (b.outputs.size() == 2 && b.outputs[1]) b.outputs[1] = one_for_each_query(b.output(1), query);
}

void flash_attention(Binding& b) {
  if (b.given.flag("is_causal") && extent_of(b.input("query"), -2) != extent_of(b.input("key"), -2))
    decline(
        "versions of FlashAttention align a causal mask differently where queries and keys differ in number");
  attention(b);
}

/// Its other results are the state of its dropout.
void npu_attention(Binding& b) { b.keep_outputs(3); }

void adaptive_pool_gradient(Binding& b) {
  Shape size;
  for (Index axis = b.op.find("3d") != std::string::npos ? -3 : -2; axis < 0; ++axis)
    size.push_back(extent_of(b.input("grad_output"), axis));
  b.set("output_size", size);
}

/// ATen takes the size, and the scale factors too where they place the samples.
void upsample(Binding& b) {
  if (is_gradient(b)) bind_input_of_shape(b, "input_size");
  std::vector<double> factors;
  for (const char* name : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (b.given.has(name) && b.given.real(name) > 0) factors.push_back(b.given.real(name));
    b.drop(name);
  }
  b.rename("scale_factors", "scale_factor");
  b.rename("output_size", "size");
  if (factors.empty()) return;
  Shape size;
  for (const double factor : factors) {
    const Index extent = extent_of(b.input("input"), std::ssize(size) + 2);
    size.push_back(static_cast<Index>(std::min(static_cast<double>(extent) * factor, 0x1p40)));
  }
  if (size != b.given.integers("size")) decline("scale factors that do not give its size are not supported");
  b.drop("size");
  b.set("scale_factor", factors);
}

void copy(Binding& b) {
  if (!b.inputs.contains("src") && !b.given.has("src")) return state_dtype(b, b.input("input"));
  b.drop("input");
  if (b.given.has("src")) {
    b.op = "full";
    b.rename("src", "fill_value");
    return fill(b);
  }
  b.inputs["input"] = expanded(b.input("src"), shape_of(b.output()));
  b.drop("src");
  state_dtype(b, b.output());
}

/// The values of the tensor that it fills, or imitates, do not matter.
void fill(Binding& b) {
  if (!b.given.has("size"))
    b.set("size", shape_of(b.inputs.contains("input") ? b.input("input") : b.output()));
  state_dtype(b, b.inputs.contains("input") ? b.input("input") : b.output());
  b.drop("input");
}

/// ATen's -1 is no row, where the function's is the last.
void embedding(Binding& b) {
  if (b.given.has("padding_idx") && b.given.integer("padding_idx") < 0) b.drop("padding_idx");
  if (!is_gradient(b)) return;
  const TensorSource g = b.input("grad_output");
  b.bind_zeros("weight", {b.given.integer("num_weights"), extent_of(g, -1)}, dtype_of(g));
  b.drop("num_weights");
}

void along_one_axis(Binding& b) {
  const int rank = rank_of(shape_of(b.input("input")));
  if (rank == 0) decline("an input of no dimensions is not supported");
  b.inputs[fmt::format("indices.{}", normalize_axis(b.given.integer("dim"), rank))] =
      reshaped(b.input("index"), {element_count(shape_of(b.input("index")))});
  b.drop("dim index");
}

void masked_select(Binding& b) {
  const Shape shape = broadcast_shapes(shape_of(b.input("input")), shape_of(b.input("mask")));
  b.inputs["input"] = reshaped(expanded(b.input("input"), shape), {element_count(shape)});
  b.inputs["indices.0"] = reshaped(expanded(b.input("mask"), shape), {element_count(shape)});
  b.drop("mask");
}

void masked_scatter_gradient(Binding& b) {
  const TensorSource g = b.input("grad_output");
  b.bind_zeros("input", shape_of(g), dtype_of(g));
  b.bind_zeros("source", b.given.integers("sizes"), dtype_of(g));
  b.drop("sizes");
}

/// With the counts alone, it repeats their positions.
void repeat_interleave(Binding& b) {
  if (b.inputs.contains("input")) return;
  b.inputs["input"] =
      progression(0, element_count(shape_of(b.input("repeats"))), 1, dtype_of(b.input("repeats")));
}

void slice_gradient(Binding& b) {
  bind_input_of_shape(b, "input_sizes");
  const Index extent = extent_of(b.input("input"), b.given.integer("dim"));
  const Index from = b.given.integer("start");
  const Index start = std::clamp<Index>(from < 0 ? from + extent : from, 0, std::max<Index>(extent, 0));
  const Index length = extent_of(b.input("grad_output"), b.given.integer("dim"));
  const Index step = std::min(b.given.integer("step"), std::max<Index>(extent, 1));
  if (step < 1 || (length > 0 && start + (length - 1.0L) * step >= extent))
    reject("a slice of {} elements does not fit an axis of {}", length, extent);
  b.drop("start end step");
  if (step == 1) {
    b.set("start", start);
    b.set("length", length);
  } else {
    b.op = "index_select_backward";
    b.inputs["index"] = progression(start, length, step);
  }
}

void select_gradient(Binding& b) {
  Shape shape = b.given.integers("input_sizes");
  if (shape.empty()) reject("its 'input_sizes' has no axis to select from");
  bind_input_of_shape(b, "input_sizes");
  shape[normalize_axis(b.given.integer("dim"), rank_of(shape))] = 1;
  b.inputs["grad_output"] = reshaped(b.input("grad_output"), shape);
}

}  // namespace opcheck::aten
