#pragma once

#include <functional>
#include <map>
#include <string>

#include "ops/signature.hpp"
#include "ops/typed_expr.hpp"

namespace opcheck {

/// A call's arguments by name, with the signature's defaults behind them. An accessor throws an Error that
/// names the argument if it is missing or of another type.
struct Arguments {
  const Signature* signature = nullptr;
  std::map<std::string, Tensor> tensors;
  Attributes attributes;

  /// The results under test, where they are known. They settle what an operator is free to choose, such as
  /// the order of ties, and give the dtypes of results after the first.
  std::vector<Tensor> outputs;

  DType dtype = DType::fp32;  ///< Of the first result

  /// The operands that other formulas compute. `tensors` has only their outlines.
  std::map<std::string, TypedExpr> computed = {};

  /// In a graph, computes an operand whose values are needed at once. `for_order`: they will only be ranked.
  std::function<Tensor(const TypedExpr&, bool for_order)> evaluate = nullptr;

  /// Whether it is given, or has a default, other than None.
  [[nodiscard]] bool has(const std::string& name) const;

  /// An operand, for a formula to compute with. A number counts as a tensor of no dimensions.
  [[nodiscard]] TypedExpr expr(const std::string& name) const;
  [[nodiscard]] std::vector<TypedExpr> expr_list(const std::string& name) const;

  /// An operand whose values are needed at once, such as indices. Unsupported if they have rounding errors.
  [[nodiscard]] Tensor tensor(const std::string& name) const;
  [[nodiscard]] std::vector<Tensor> tensor_list(const std::string& name) const;

  /// Values that are in the same order as an operand's, for an operator that picks elements by their order.
  [[nodiscard]] Tensor order_of(const TypedExpr& operand) const;

  [[nodiscard]] const Attribute& attribute(const std::string& name) const;
  [[nodiscard]] bool flag(const std::string& name) const;
  [[nodiscard]] Index integer(const std::string& name) const;
  [[nodiscard]] double real(const std::string& name) const;

  /// In lower case. None reads "none".
  [[nodiscard]] std::string text(const std::string& name) const;

  /// A list of any length. One integer is a list of one, and None is empty.
  [[nodiscard]] Shape integers(const std::string& name) const;

  /// A list of `count`, none below `least`. One integer stands for all.
  [[nodiscard]] Shape integers(const std::string& name, int count, Index least) const;

  /// A list of `count` numbers. One number stands for all.
  [[nodiscard]] std::vector<double> reals(const std::string& name, int count) const;

  /// These arguments, with some attributes set.
  [[nodiscard]] Arguments with(const Attributes& changes) const;

  /// These arguments, with an operand set. This is how one operator feeds another.
  [[nodiscard]] Arguments with_operand(const std::string& name, const TypedExpr& operand) const;
};

}  // namespace opcheck
