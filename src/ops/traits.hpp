#pragma once

#include <cstdint>

namespace opcheck {

/// A fact about an operator that the checks and analyses need, and that its formula does not show without
/// arguments. An operator with no trait is handled too, with less detail.
enum class Trait : unsigned char {
  // How it combines elements
  product,        ///< Sums of products: a matrix product, a convolution or an einsum
  matmul,         ///< A product of two matrices, with or without a bias
  addend_first,   ///< A product whose first operand is added to it, as in addmm
  convolution,    ///< A product with a sliding filter
  attention,      ///< Two products with a softmax between them
  recurrent,      ///< An RNN, whose weights meet each token
  reduces,        ///< A result depends on many elements along an axis
  normalises,     ///< It divides by a statistic of its input
  softmax,        ///< It takes a softmax, in which -inf hides an element
  loss,           ///< A training loss
  sums,           ///< Its result is a plain sum or difference of input elements, which may cancel
  exponentiates,  ///< It takes exp of its input, which turns an absolute error into a relative one

  // How it moves elements
  cast,      ///< It changes only the dtype
  copies,    ///< It changes nothing
  selects,   ///< Apart from its sign, each result is an input element, an argument or zero
  splits,    ///< Its results are the parts of its input
  sorts,     ///< It lists elements in order, so that one swap among close values moves many indices
  gathers,   ///< It reads a table at indices
  scatters,  ///< It writes or adds to its first operand at indices
  fills,     ///< Its result is a constant
  sparse,    ///< Many of its results or gradients are zero by design
  random,

  // Which function it is, where the range of its result follows from those of its operands
  add,
  subtract,
  multiply,
  divide,
  add_quotient,  ///< a + b / c
  power,
  exponential,
  square_root,
  reciprocal,
  total,          ///< The sum along some axes
  at_most_one,    ///< In magnitude
  no_growth,      ///< No result exceeds the largest input by more than 1
  unit_variance,  ///< A norm that takes its statistics from its input

  // Where it is undefined
  pole_at_zero,
  undefined_below_zero,
  undefined_to_minus_one,  ///< At -1 and below
  undefined_beyond_one,    ///< In magnitude
  undefined_from_one,      ///< In magnitude, 1 included

  // Where it is not smooth
  discontinuous,
  rounds,     ///< To integers
  piecewise,  ///< Its gradient is discontinuous
  periodic,
  optimizer_step,  ///< It divides an optimizer's moments, which makes the first updates signs

  // What it asks of special values
  inspects,       ///< It can test for NaN or infinity, and passes neither on
  checks_finite,  ///< Gradient scalers use it to find an overflow

  // Facts about a framework's call, which dumps/traits.hpp adds to those of its operator
  gradient,          ///< It is a kernel for the gradient of the operator that its other traits describe
  guessed,           ///< Its other traits come from parts of its name, so nothing can be proved with them
  reversed,          ///< It takes its two operands in the other order, as __rsub__ does
  composite,         ///< PyTorch runs it as several kernels, and msProbe sees the gradient of only the last
  uninitialised,     ///< It returns memory that nothing has written
  overwrites_first,  ///< It does not read the values of its first operand
  assigns,           ///< x[i] = v, of which msProbe records no result
  writes_cache,      ///< It writes a part of its third and fourth operands
  seeds_gradient,    ///< Autograd makes the gradient of the loss with it
  sends,
  receives,
};

/// A set of traits.
class Traits {
 public:
  constexpr Traits() = default;
  constexpr Traits(Trait trait)  // NOLINT(google-explicit-constructor)
      : bits_(std::uint64_t{1} << static_cast<unsigned>(trait)) {}

  /// Whether it has at least one of these.
  [[nodiscard]] constexpr bool has(Traits any) const { return (bits_ & any.bits_) != 0; }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }

  constexpr Traits& operator|=(Traits other) {
    bits_ |= other.bits_;
    return *this;
  }

 private:
  static_assert(static_cast<unsigned>(Trait::receives) < 64, "the last trait must fit");

  std::uint64_t bits_ = 0;
};

constexpr Traits operator|(Traits a, Traits b) { return a |= b; }
constexpr Traits operator|(Trait a, Trait b) { return Traits(a) | Traits(b); }

}  // namespace opcheck
