// Activations, arithmetic, logic, casts and quantisation.

#include <cmath>
#include <limits>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/onnx/binding.hpp"

namespace opcheck::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Before opset 7, "axis" says where the second operand's axes start.
void bind_operands(Binding& b, const std::string& op, const std::string& second = "other") {
  b.use(op, fmt::format("input {}", second));
  b.ignore("broadcast");
  if (!b.given("axis")) return;
  Shape shape = b.shape(1);
  shape.resize(std::max<Index>(b.rank() - normalize_axis(b.integer("axis"), b.rank()), b.rank(1)), 1);
  b.bind(second, reshaped(b.input(1), shape));
}

Bind binary(const std::string& op) {
  return [op](Binding& b) { bind_operands(b, op); };
}

void div(Binding& b) {
  bind_operands(b, "div");
  if (!is_float(b.dtype())) b.set("rounding_mode", "trunc");
}

void pow(Binding& b) {
  if (is_float(b.dtype()) || !is_float(b.dtype(1))) return bind_operands(b, "pow", "exponent");
  b.use("onnx_integer_pow", "input exponent", "pow").set("dtype", std::string(name(b.dtype())));
}

/// Of any number of operands. `of_two` may be empty.
Bind variadic(const std::string& function, const std::string& of_two) {
  return [=](Binding& b) {
    if (b.input_count() == 2 && !of_two.empty()) return bind_operands(b, of_two);
    b.use("onnx_variadic", "", of_two).bind_all("tensors").set("function", function);
  };
}

Binding& activation(Binding& b, const std::string& function, const std::string& known_as = "") {
  return b.use("onnx_activation", "input bias", known_as).set("activation", function);
}

Bind with_alpha(const std::string& op, const std::string& parameter, float otherwise) {
  return [=](Binding& b) { b.use(op).set(parameter, b.real("alpha", otherwise)); };
}

void selu(Binding& b) {
  const double alpha = b.real("alpha", b.opset() < 6 ? 1.6732F : 1.67326319F);
  const double gamma = b.real("gamma", b.opset() < 6 ? 1.0507F : 1.05070102F);
  // ONNX's constants are those of the general operator only to fp32's precision.
  if (alpha == 1.67326319F && gamma == 1.05070102F && b.dtype() != DType::fp64) {
    b.use("selu");
  } else {
    activation(b, "selu", "selu").set("alpha", alpha).set("beta", gamma);
  }
}

void hard_sigmoid(Binding& b) {
  const double alpha = b.real("alpha", 0.2F);
  const double beta = b.real("beta", 0.5);
  if (alpha == 1.0F / 6 && beta == 0.5 && b.dtype() != DType::fp64) {
    b.use("hardsigmoid");
  } else {
    activation(b, "hardsigmoid", "hardsigmoid").set("alpha", alpha).set("beta", beta);
  }
}

Bind swish(float usual) {
  return [usual](Binding& b) {
    const double alpha = b.real("alpha", usual);
    if (alpha == 1) {
      b.use("silu");
    } else if (alpha == 1.702F && b.dtype() != DType::fp64) {
      b.use("gelu").set("approximate", "quick");
    } else {
      activation(b, "swish", "silu").set("alpha", alpha);
    }
  };
}

void fast_gelu(Binding& b) {
  b.has(1) ? activation(b, "fastgelu", "gelu") : b.use("gelu").set("approximate", "tanh");
}

/// ONNX has no threshold. Beyond 40, x is the result even in fp64.
void softplus(Binding& b) { b.use("softplus").set("threshold", b.dtype() == DType::fp64 ? 40.0 : 20.0); }

void prelu(Binding& b) {
  const Shape slope = b.shape(1);
  const Index count = element_count(slope);
  const int channel_axis = b.opset() < 7 && slope.size() == 1 ? 0 : rank_of(slope) - b.rank() + 1;
  if (count == 1 || (b.rank() > 1 && channel_axis >= 0 && slope[channel_axis] == count)) {
    b.use("prelu").bind("weight", reshaped(b.input(1), {count}));
  } else {
    b.use("onnx_prelu", "input slope", "prelu");
  }
}

/// An absent bound is the dtype's largest finite value.
void clip(Binding& b) {
  b.use("clamp");
  const double most = b.opset() < 11 ? info(DType::fp32).max : info(b.dtype()).max;
  for (const auto& [name, position, otherwise] : {std::tuple("min", 1, -most), std::tuple("max", 2, most)}) {
    if (b.has(position)) {
      b.set(name, b.number_at(position));
    } else if (is_float(b.dtype())) {
      b.set(name, b.real(name, otherwise));
    }
  }
}

void is_inf(Binding& b) {
  const bool negative = b.flag("detect_negative", true);
  const bool positive = b.flag("detect_positive", true);
  if (negative && positive) {
    b.use("isinf");
  } else {
    b.use("eq", "input", "isinf").set("other", negative ? -kInfinity : positive ? kInfinity : std::nan(""));
  }
}

void cast_to(Binding& b, const Attribute& dtype) {
  b.ignore("round_mode");  // Only for a type that is not supported
  const bool saturates = b.flag("saturate", true) && to_string(dtype).starts_with("fp8");
  b.use(saturates ? "onnx_saturating_cast" : "cast", "input", "cast").set("dtype", dtype);
}

void cast(Binding& b) {
  if (b.opset() < 6) decline("Cast before opset 6 is not supported");
  cast_to(b, b.dtype_named("to"));
}

void dropout(Binding& b) {
  b.ignore("seed");
  const bool training = b.has(2) ? b.integers_at(2) != Shape{0} : b.opset() < 7 && !b.flag("is_test");
  const Attribute ratio = b.has(1) ? b.number_at(1) : b.real("ratio", 0.5);
  // Before opset 12, nothing is said of the mask outside training.
  if (b.opset() < 12) b.keep_first_output();
  b.use(b.has_one_output() || b.opset() < 12 ? "dropout" : "onnx_dropout", "input", "dropout");
  b.set("p", ratio).set("training", training);
}

void quantize(Binding& b) {
  b.use("onnx_quantize", "input scale zero_point").set("axis", b.integer("axis", 1));
  b.set("block_size", b.integer("block_size", 0)).set("saturate", b.flag("saturate", true));
  b.set("precision", b.dtype_named("precision")).set("dtype", b.dtype_named("output_dtype"));
  if (b.has(2)) b.set("dtype", std::string(name(b.dtype(2))));
}

void dequantize(Binding& b) {
  b.use("onnx_dequantize", "input scale zero_point").set("axis", b.integer("axis", 1));
  b.set("block_size", b.integer("block_size", 0)).set("dtype", b.dtype_named("output_dtype"));
}

}  // namespace

Table elementwise_nodes() {
  Table table = {
      {"Add", binary("add")},
      {"Sub", binary("sub")},
      {"Mul", binary("mul")},
      {"Div", div},
      {"Pow", pow},
      {"Mod", [](Binding& b) { bind_operands(b, b.flag("fmod") ? "fmod" : "remainder"); }},
      {"Sum", variadic("sum", "add")},
      {"Mean", variadic("mean", "")},
      {"Max", variadic("max", "maximum")},
      {"Min", variadic("min", "minimum")},
      {"Equal", binary("eq")},
      {"Less", binary("lt")},
      {"LessOrEqual", binary("le")},
      {"Greater", binary("gt")},
      {"GreaterOrEqual", binary("ge")},
      {"And", binary("logical_and")},
      {"Or", binary("logical_or")},
      {"Xor", binary("logical_xor")},
      {"Not", plain("logical_not")},
      {"BitwiseAnd", binary("bitwise_and")},
      {"BitwiseOr", binary("bitwise_or")},
      {"BitwiseXor", binary("bitwise_xor")},
      {"BitwiseNot", plain("bitwise_not")},
      {"BitShift",
       [](Binding& b) { b.use("onnx_bit_shift", "input other").set("direction", b.text("direction", "")); }},
      {"Where", plain("where", "condition input other")},
      {"IsInf", is_inf},
      {"Clip", clip},
      {"Cast", cast},
      {"CastLike", [](Binding& b) { cast_to(b, std::string(name(b.dtype(1)))); }},
      {"LeakyRelu", with_alpha("leaky_relu", "negative_slope", 0.01F)},
      {"Elu", with_alpha("elu", "alpha", 1)},
      {"Celu", with_alpha("celu", "alpha", 1)},
      {"Selu", selu},
      {"HardSigmoid", hard_sigmoid},
      {"Swish", swish(1)},
      {"Softplus", softplus},
      {"Softsign", [](Binding& b) { activation(b, "softsign"); }},
      {"ThresholdedRelu",
       [](Binding& b) { activation(b, "thresholdedrelu").set("alpha", b.real("alpha", 1)); }},
      {"Shrink",
       [](Binding& b) {
         activation(b, "shrink").set("alpha", b.real("lambd", 0.5)).set("beta", b.real("bias", 0));
       }},
      {"PRelu", prelu},
      {"Gelu", [](Binding& b) { b.use("gelu").set("approximate", b.text("approximate", "none")); }},
      {"Dropout", dropout},
      {"QuantizeLinear", quantize},
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", plain("onnx_dynamic_quantize")},
      {"ms:Gelu", plain("gelu")},
      {"ms:BiasGelu", [](Binding& b) { activation(b, "gelu", "gelu"); }},
      {"ms:FastGelu", fast_gelu},
      {"ms:QuickGelu", swish(1.702F)},
      {"ms:QuantizeLinear", quantize},
      {"ms:DequantizeLinear", dequantize},
  };
  for (const char* name :
       {"Abs", "Atan",       "Ceil", "Cos",   "Erf",     "Exp",  "Floor", "HardSwish", "IsNaN", "Log", "Mish",
        "Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin",   "Sqrt",      "Tan",   "Tanh"})
    table.emplace_back(name, plain(lowercase(name)));
  return table;
}

}  // namespace opcheck::onnx
