#pragma once

// The matrix products of a formula, computed as a device does it.

#include <functional>
#include <optional>
#include <vector>

#include "devices/matrix_unit.hpp"
#include "devices/rounding.hpp"
#include "reference/emulation.hpp"

namespace opcheck {

/// The dtypes in which a formula's products take their factors, each once.
std::vector<DType> factor_dtypes(const Expr& formula);

/// Whether a factor's values are those of one of the call's tensors, at most moved or padded.
bool is_given(const Node& factor);

/// A formula's products with factors of one dtype. Those that only its budget needs are not among them.
class Products {
 public:
  Products(Expr formula, DType factors);

  /// Gets a product, and what the formula adds to it at once, such as a bias.
  using Change = std::function<Expr(const Expr& product, const std::optional<Expr>& addend)>;

  /// The formula, with each of the products changed.
  [[nodiscard]] Expr changed(const Change& change) const;

  /// The formula, with its products computed by `multiplier`. If `from_addend`, their sums start from that.
  [[nodiscard]] Expr emulated(Emulation& emulation, Emulation::Multiplier multiplier, bool from_addend) const;

  [[nodiscard]] Emulation::Multiplier multiplier_of(const MatrixUnit& unit) const;

  [[nodiscard]] const Expr& formula() const { return formula_; }
  [[nodiscard]] DType factors() const { return factors_; }
  [[nodiscard]] const std::vector<Expr>& list() const { return list_; }
  [[nodiscard]] std::optional<Expr> addend_of(const Expr& product) const;
  [[nodiscard]] bool has_addend() const { return !addends_.empty(); }
  [[nodiscard]] bool are_factors_given() const;
  [[nodiscard]] Index most_terms() const;

 private:
  Expr formula_;
  DType factors_;
  std::vector<Expr> list_;
  std::vector<std::pair<Expr, Expr>> addends_;
};

/// What a device does to a factor before it multiplies.
struct FactorRounding {
  int bits;
  RoundingDirection direction = RoundingDirection::nearest_even;
  double flushes_below = 0;
};

/// Rounds factors that are given. It keeps each rounded copy, since several formulas may need it.
class RoundedFactors {
 public:
  /// The formula, with the first and the second factor of each product rounded. Computed factors stay.
  Expr operator()(const Products& products, const FactorRounding& first, const FactorRounding& second);

 private:
  struct Copy {
    Tensor original;
    FactorRounding rounding;
    Tensor rounded;
  };

  Tensor copy_of(const Tensor& tensor, const FactorRounding& rounding);

  std::vector<Copy> copies_;
};

}  // namespace opcheck
