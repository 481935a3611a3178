#pragma once

// The judge's rule on every input of a block. An Element's position here is its input's place on the line.

#include <cmath>
#include <optional>
#include <span>

#include "dumps/call.hpp"
#include "runner/sweep/subject.hpp"

namespace opcheck::exhaustive {

/// Inputs that are amiss in one way.
struct Stretch {
  Index count = 0;
  Span span;  ///< From the first of them to the last
  std::optional<Element> worst;
  std::optional<Element> grossest;  ///< As in a Tally
};

/// The largest errors among the elements whose output and exact value are both finite.
struct Extremes {
  std::optional<Element> by_ulp;
  std::optional<Element> by_share;

  void include(const Element& element);
  void include(const Extremes& others);
};

/// What is known of some neighbouring inputs of one sign, kind and binade.
struct Cell {
  Span span;
  std::optional<Obstacle> obstacle;  ///< With the verdict `fail`, a fault in memory: the values were checked
  double first_output = 0;
  Index special = 0;
  Index unprovable = 0;
  Extremes extremes;
  Stretch wrong;
  Stretch too_big;  ///< The output overflows, and the exact result does or may do so too

  [[nodiscard]] bool checked() const { return !obstacle || obstacle->verdict == Verdict::fail; }
};

inline double ulps_of(const Element& element) { return std::abs(element.miss) / element.ulp; }

/// Fills in consecutive cells, from the call that starts at the first of them. MPFR confirms each element
/// that a cell keeps of its errors.
void scan(const Trial& trial, const Arguments& arguments, const Tensor& got, std::span<Cell> cells);

}  // namespace opcheck::exhaustive
