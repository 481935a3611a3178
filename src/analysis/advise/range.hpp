#pragma once

#include <cmath>
#include <map>
#include <mutex>

#include "analysis/advise/advice.hpp"
#include "dumps/call.hpp"
#include "reference/primitives.hpp"

namespace opcheck::advise {

/// The magnitudes in a floating-point tensor, leaving out its mask values.
struct Range {
  DType dtype = DType::fp32;
  Shape shape;
  bool from_values = false;
  bool is_finite = true;  ///< Apart from -∞, which is a mask value
  double largest = 0;
  double highest = -HUGE_VAL;  ///< With its sign
  double rms = 0;              ///< Only from statistics
  double mask = 0;             ///< The lowest finite mask value, or else -∞, or else 0
  double cutoff = -HUGE_VAL;   ///< Mask values are at most this

  /// How far through the tensor the largest and the smallest magnitude lie, from 0 to 1.
  double largest_at = 0;
  double smallest_at = 0;

  /// How many magnitudes have each binary exponent. Statistics put them all at the RMS.
  std::vector<std::pair<int, Index>> exponents;

  /// One number for each row, such as a norm's scale. A small one may multiply a large row, so each counts
  /// alike.
  [[nodiscard]] bool is_per_row() const { return shape.size() > 1 && shape.back() == 1; }

  [[nodiscard]] Underflow underflow(const Format& format) const;
};

Range range_of(const Tensor& tensor);

/// Reads each distinct tensor once, for any number of threads.
class Ranges {
 public:
  /// Nothing for integers. From statistics where no values were saved; Unsupported without either.
  std::optional<Range> of(const TracedTensor& tensor);

 private:
  std::mutex mutex_;
  std::map<std::string, Range> by_checksum_;
};

/// What `dtype` can hold of values that are multiplied by `scale`, a power of two, before they are stored.
Format scaled_format(DType dtype, double scale);

/// The largest power of two that leaves `magnitude` within `limit`.
double scale_to_fit(double magnitude, double limit);

/// How the target stores a tensor.
Format format_for(const Target& target, const Range& range, bool is_gradient);

}  // namespace opcheck::advise
