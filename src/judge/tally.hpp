#pragma once

#include <optional>
#include <vector>

#include "judge/rule.hpp"
#include "opcheck/report.hpp"
#include "reference/box.hpp"

namespace opcheck {

/// One of the evenly spread elements that stand for a whole output.
struct SampledElement {
  double exact;
  double got;
  double error;  ///< What the error model allows there
};

/// Where violations lie, along the formula's axes.
struct Spread {
  Index first;  ///< Row-major
  Index last;
  Box hull;  ///< Holds them all
};

/// What is known of an output, or of a block of it.
struct Tally {
  ErrorSums sums;
  Index elements = 0;
  Index beyond = 0;  ///< Special ones included
  Index special = 0;
  Index unprovable = 0;
  Index expected_nan = 0;  ///< The unprovable ones that have no exact value
  Index out_of_range = 0;

  std::optional<Element> worst;     ///< By its share of what is allowed
  std::optional<Element> grossest;  ///< The largest error among violations above `small_ulp` ULP in their row
  std::optional<Element> first_too_big;  ///< The first out of range, or else the first infinite one
  std::optional<Spread> spread;
  std::vector<SampledElement> sample;

  void add(const ErrorSums& more);
  void add(const Spread& more);

  /// Counts an element whose status is too uncertain to decide the verdict.
  void count(const Element& element);

  /// Lets an element that has been counted decide the verdict.
  void nominate(const Element& element, double small_ulp);

  /// Whether this violation, if it held, would say more than those already nominated.
  [[nodiscard]] bool could_matter(const Element& element, double small_ulp) const;

  void merge(const Tally& later, double small_ulp);

  [[nodiscard]] Metrics metrics() const;
};

/// A mean error in one direction, as rounding other than to nearest leaves it.
struct Bias {
  double ulps;
  std::string_view direction;
};

/// A bias that is above `limit` ULP, and too steady to be chance.
std::optional<Bias> rounding_bias(std::vector<SampledElement> sample, DType dtype, double limit);

}  // namespace opcheck
