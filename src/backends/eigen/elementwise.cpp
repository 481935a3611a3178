#include <cmath>
#include <unsupported/Eigen/SpecialFunctions>

#include "backends/eigen/arrays.hpp"
#include "base/errors.hpp"

namespace opcheck::eigen {
namespace {

template <class T>
struct Elementwise {
  template <class Expression>
  static Tensor evaluated(const Replay& r, const Expression& expression) {
    Tensor y = blank_result(r);
    Eigen::Map<Column<T>>(writable<T>(y), y.size()) = expression;
    return y;
  }

  template <auto kFunction>
  static Tensor unary(const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    return evaluated(r, kFunction(flat<T>(x)));
  }

  template <auto kFunction>
  static Tensor binary(const Replay& r) {
    if (r.arguments.has("rounding_mode")) decline("no expression with a rounding mode");
    const Tensor a = spread(r, "input", r.shape);
    Tensor b = spread(r, r.op.name == "pow" ? "exponent" : "other", r.shape);
    if (r.arguments.has("alpha") && r.arguments.real("alpha") != 1)
      b = evaluated(r, flat<T>(b) * number<T>(r.arguments.real("alpha")));
    return evaluated(r, kFunction(flat<T>(a), flat<T>(b)));
  }

  static Tensor gelu(const Replay& r) {
    const Tensor input = operand_in_call_dtype(r, "input");
    const auto x = flat<T>(input);
    const std::string form = r.arguments.text("approximate");
    const T half = number<T>(0.5);
    const T one = number<T>(1);
    if (form == "quick" || form == "sigmoid") return evaluated(r, x * (number<T>(1.702) * x).logistic());
    if (form != "tanh") return evaluated(r, half * x * (one + (x * number<T>(M_SQRT1_2)).erf()));
    return evaluated(
        r, half * x * (one + (number<T>(std::sqrt(M_2_PI)) * (x + number<T>(0.044715) * x.cube())).tanh()));
  }

  static Tensor clamp(const Replay& r) {
    Tensor y = spread(r, "input", r.shape);
    if (r.arguments.has("min")) y = evaluated(r, maximum(flat<T>(y), flat<T>(spread(r, "min", r.shape))));
    if (r.arguments.has("max")) y = evaluated(r, minimum(flat<T>(y), flat<T>(spread(r, "max", r.shape))));
    return y;
  }

  static Tensor cast(const Replay& r) {
    const Tensor x = r.arguments.tensor("input").contiguous();
    if (x.dtype() == DType::fp32) return evaluated(r, flat<float>(x).template cast<T>());
    if (x.dtype() == DType::fp16)
      return evaluated(r, flat<Eigen::half>(x).template cast<float>().template cast<T>());
    if (x.dtype() == DType::bf16)
      return evaluated(r, flat<Eigen::bfloat16>(x).template cast<float>().template cast<T>());
    decline("no {} kernels", name(x.dtype()));
  }

  using In = const Eigen::Map<const Column<T>>&;
  static auto silu(In x) { return x * x.logistic(); }
  static auto relu(In x) { return x.max(number<T>(0)); }
  static auto sigmoid(In x) { return x.logistic(); }
  static auto tanh(In x) { return x.tanh(); }
  static auto exp(In x) { return x.exp(); }
  static auto log(In x) { return x.log(); }
  static auto sqrt(In x) { return x.sqrt(); }
  static auto rsqrt(In x) { return x.rsqrt(); }
  static auto reciprocal(In x) { return x.inverse(); }
  static auto neg(In x) { return -x; }
  static auto abs(In x) { return x.abs(); }
  static auto sin(In x) { return x.sin(); }
  static auto cos(In x) { return x.cos(); }
  static auto tan(In x) { return x.tan(); }
  static auto atan(In x) { return x.atan(); }
  static auto erf(In x) { return x.erf(); }
  static auto erfc(In x) { return x.erfc(); }
  static auto expm1(In x) { return x.expm1(); }
  static auto log1p(In x) { return x.log1p(); }
  static auto log2(In x) { return x.log2(); }
  static auto log10(In x) { return x.log10(); }
  static auto floor(In x) { return x.floor(); }
  static auto ceil(In x) { return x.ceil(); }
  static auto round(In x) { return x.rint(); }
  static auto sign(In x) { return x.sign(); }
  static auto maximum(In a, In b) { return a.max(b); }
  static auto minimum(In a, In b) { return a.min(b); }
  static auto pow(In a, In b) { return a.pow(b); }
  static auto add(In a, In b) { return a + b; }
  static auto sub(In a, In b) { return a - b; }
  static auto mul(In a, In b) { return a * b; }
  static auto div(In a, In b) { return a / b; }

  static Kernels kernels() {
    return {{"gelu", gelu},
            {"cast", cast},
            {"silu", unary<silu>},
            {"relu", unary<relu>},
            {"sigmoid", unary<sigmoid>},
            {"tanh", unary<tanh>},
            {"exp", unary<exp>},
            {"log", unary<log>},
            {"sqrt", unary<sqrt>},
            {"rsqrt", unary<rsqrt>},
            {"reciprocal", unary<reciprocal>},
            {"neg", unary<neg>},
            {"abs", unary<abs>},
            {"sin", unary<sin>},
            {"cos", unary<cos>},
            {"tan", unary<tan>},
            {"atan", unary<atan>},
            {"erf", unary<erf>},
            {"erfc", unary<erfc>},
            {"expm1", unary<expm1>},
            {"log1p", unary<log1p>},
            {"log2", unary<log2>},
            {"log10", unary<log10>},
            {"floor", unary<floor>},
            {"ceil", unary<ceil>},
            {"round", unary<round>},
            {"sign", unary<sign>},
            {"maximum", binary<maximum>},
            {"minimum", binary<minimum>},
            {"clamp", clamp},
            {"pow", binary<pow>},
            {"add", binary<add>},
            {"sub", binary<sub>},
            {"mul", binary<mul>},
            {"div", binary<div>}};
  }
};

}  // namespace

Kernels elementwise_kernels(DType dtype) { return kernels_for<Elementwise>(dtype); }

}  // namespace opcheck::eigen
