// Comparisons, and choices made element by element.

#include <cmath>

#include "base/errors.hpp"
#include "ops/families.hpp"
#include "ops/host.hpp"

namespace opcheck {
namespace {

using Relation = Expr (*)(const Expr&, const Expr&);

Expr is_true(const Expr& x) { return equal(equal(x, 0), 0); }

Operator comparison(std::string name, Relation relation) {
  const auto formula = [relation](const Arguments& a) {
    return exactly(relation(in_common_dtype(a, "input"), in_common_dtype(a, "other")));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::boolean, "");
}

Operator test(std::string name, Expr (*predicate)(const Expr&)) {
  const auto formula = [predicate](const Arguments& a) { return exactly(predicate(a.expr("input"))); };
  return elementwise_operator(std::move(name), "Tensor input", formula, Yields::boolean, "");
}

Operator logical(std::string name, Relation relation) {
  const auto formula = [relation](const Arguments& a) {
    return exactly(relation(is_true(a.expr("input")), is_true(a.expr("other"))));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::boolean, "");
}

template <class Function>
Operator bitwise(std::string name, Function function, Relation of_truths) {
  const auto formula = [function, of_truths](const Arguments& a) {
    if (!a.computed.empty() && a.dtype == DType::boolean)
      return exactly(of_truths(a.expr("input"), a.expr("other")));
    const Shape shape = broadcast_shapes(a.expr("input").shape(), a.expr("other").shape());
    Shape bits = integers_of(a.tensor("input").expanded(shape));
    const Shape other = integers_of(a.tensor("other").expanded(shape));
    for (std::size_t i = 0; i < bits.size(); ++i) bits[i] = function(bits[i], other[i]);
    return exactly(Expr(Tensor::of_indices(shape, bits)));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::promoted, "");
}

/// As in PyTorch, a count that is negative, or as large as the dtype is wide, shifts every bit out.
Operator bit_shift_operator(std::string name, bool to_the_left) {
  const auto formula = [to_the_left](const Arguments& a) {
    const Tensor x = a.tensor("input");
    const Tensor counts = a.tensor("other");
    if (is_float(x.dtype()) || is_float(counts.dtype()) || is_float(a.dtype))
      reject("only integers are shifted");
    const int bits = format_of(a.dtype).bits;
    const auto shifted = [&](long double value, long double count) {
      const int places = count >= 0 && count < bits ? static_cast<int>(count) : bits;
      return to_the_left ? std::fmod(std::ldexp(value, places), 0x1p64L)
                         : std::floor(std::ldexp(value, -places));
    };
    return exactly(constants(pairwise(x, counts, a.dtype, shifted)));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::promoted, "");
}

Output bitwise_not(const Arguments& a) {
  const TypedExpr x = a.expr("input");
  return exactly(x.dtype() == DType::boolean ? equal(x, 0) : -1 - Expr(x));
}

Operator pairwise_extreme(std::string name, Relation choose) {
  const auto formula = [choose](const Arguments& a) {
    return exactly(choose(a.expr("input"), a.expr("other")));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::promoted,
                              "input other");
}

Output clamp(const Arguments& a) {
  Expr x = a.expr("input");
  const auto bound = [&](const char* name) {
    return Expr(a.expr(name).rank() == 0 && is_float(a.dtype) && !a.tensors.contains(name)
                    ? TypedExpr(a.tensor(name).converted(a.dtype))
                    : a.expr(name));
  };
  // The second test lets a NaN bound through.
  if (a.has("min"))
    x = where(less(x, bound("min")), bound("min"), where(equal(bound("min"), bound("min")), x, kNaN));
  if (a.has("max"))
    x = where(less(bound("max"), x), bound("max"), where(equal(bound("max"), bound("max")), x, kNaN));
  return exactly(x);
}

/// With a condition alone, it lists where that is true.
Outputs by_condition(const Arguments& a) {
  if (a.has("input")) return exactly(where(a.expr("condition"), a.expr("input"), a.expr("other")));
  return apply_operator("nonzero", a.with({{"as_tuple", true}}).with_operand("input", a.expr("condition")));
}

/// Where one operand is NaN, the other is the result.
Operator extreme_of_numbers(std::string name, Relation choose) {
  const auto formula = [choose](const Arguments& a) {
    const Expr p = a.expr("input");
    const Expr q = a.expr("other");
    return exactly(where(equal(p, p), where(equal(q, q), choose(p, q), p), q));
  };
  return elementwise_operator(std::move(name), "Operand input, Operand other", formula, Yields::promoted, "");
}

Output nan_to_num(const Arguments& a) {
  const Expr x = a.expr("input");
  const auto instead = [&](const char* name, double usual) { return a.has(name) ? a.real(name) : usual; };
  const double largest = format_of(a.dtype).max;
  return exactly(where(
      equal(x, kInfinity), instead("posinf", largest),
      where(equal(x, -kInfinity), instead("neginf", -largest), where(equal(x, x), x, instead("nan", 0)))));
}

/// Kernels may round the threshold to the tensor's dtype first.
Operator shrinkage(std::string name, bool is_soft) {
  const auto shrunk = [is_soft](const Arguments& a, double threshold) {
    const Expr x = a.expr("input");
    return where(at_most(abs(x), threshold), 0, is_soft ? x - sign(x) * threshold : x);
  };
  const auto either_way = [](const Arguments& a, const std::function<Expr(double)>& formula) {
    Output output = formula(a.real("lambd"));
    if (is_float(a.dtype)) output.also = formula(round_to(a.dtype, a.real("lambd")));
    return output;
  };
  const auto formula = [=](const Arguments& a) {
    Output output = either_way(a, [&](double threshold) { return shrunk(a, threshold); });
    output.exact = !is_soft;
    return output;
  };
  const auto gradient = [=](const Arguments& a, const std::string&) {
    return exactly(either_way(a, [&](double threshold) {
      return where(at_most(abs(a.expr("input")), threshold), 0, a.expr("grad_output"));
    }));
  };
  return elementwise_operator(std::move(name), "Tensor input, lambd=0.5", formula)
      .with_gradient("input", gradient)
      .with(Trait::piecewise | Trait::no_growth | (is_soft ? Traits() : Trait::discontinuous));
}

Output masked_fill(const Arguments& a) {
  return exactly(where(a.expr("mask"), a.expr("value"), a.expr("input")));
}

Formula triangle(bool lower) {
  return [lower](const Arguments& a) {
    const TypedExpr x = a.expr("input");
    const Expr diagonal = positions({x.extent(-2), 1}) + a.real("diagonal");
    const Expr column = positions({x.extent(-1)});
    return exactly(where(lower ? less(diagonal, column) : less(column, diagonal), 0, x));
  };
}

}  // namespace

std::vector<Operator> logic_operators() {
  const Relation unequal = [](const Expr& p, const Expr& q) { return equal(equal(p, q), 0); };
  return {
      comparison("eq", equal).with(Trait::inspects),
      comparison("ne", unequal).with(Trait::inspects),
      comparison("lt", less),
      comparison("le", at_most),
      comparison("gt", [](const Expr& p, const Expr& q) { return less(q, p); }),
      comparison("ge", [](const Expr& p, const Expr& q) { return at_most(q, p); }),
      test("isnan", [](const Expr& x) { return equal(equal(x, x), 0); }).with(Trait::inspects),
      test("isinf", [](const Expr& x) { return equal(abs(x), kInfinity); })
          .with(Trait::inspects | Trait::checks_finite),
      test("isposinf", [](const Expr& x) { return equal(x, kInfinity); }).with(Trait::inspects),
      test("isneginf", [](const Expr& x) { return equal(x, -kInfinity); }).with(Trait::inspects),
      test("isfinite", [](const Expr& x) { return less(abs(x), kInfinity); })
          .with(Trait::inspects | Trait::checks_finite),
      test("logical_not", [](const Expr& x) { return equal(x, 0); }),
      logical("logical_and", minimum),
      logical("logical_or", maximum),
      logical("logical_xor", unequal),
      bitwise("bitwise_and", std::bit_and<>(), minimum),
      bitwise("bitwise_or", std::bit_or<>(), maximum),
      bitwise("bitwise_xor", std::bit_xor<>(), unequal),
      bit_shift_operator("bitwise_left_shift", true),
      bit_shift_operator("bitwise_right_shift", false),
      elementwise_operator("bitwise_not", "Tensor input", bitwise_not, Yields::promoted, ""),
      pairwise_extreme("maximum", maximum).with(Trait::selects | Trait::piecewise),
      pairwise_extreme("minimum", minimum).with(Trait::selects | Trait::piecewise),
      extreme_of_numbers("fmax", maximum).with(Trait::selects | Trait::piecewise),
      extreme_of_numbers("fmin", minimum).with(Trait::selects | Trait::piecewise),
      elementwise_operator("nan_to_num", "Tensor input, nan=0, posinf=None, neginf=None", nan_to_num,
                           Yields::promoted)
          .with(Trait::selects),
      shrinkage("hardshrink", false),
      shrinkage("softshrink", true),
      elementwise_operator("clamp", "Tensor input, Operand min=None, Operand max=None", clamp,
                           Yields::promoted, "input min max")
          .with(Trait::selects | Trait::piecewise),
      elementwise_operator("where", "Tensor condition, Operand input=None, Operand other=None", by_condition,
                           Yields::promoted, "input other")
          .with(Trait::selects),
      elementwise_operator("masked_fill", "Tensor input, Tensor mask, Operand value", masked_fill,
                           Yields::like_input, "input value")
          .with(Trait::selects),
      Operator{"tril", "Tensor input, diagonal=0", triangle(true), Yields::promoted}
          .with_gradient("input")
          .with(Trait::selects),
      Operator{"triu", "Tensor input, diagonal=0", triangle(false), Yields::promoted}
          .with_gradient("input")
          .with(Trait::selects),
  };
}

}  // namespace opcheck
