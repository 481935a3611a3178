#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "analysis/summary.hpp"

namespace opcheck::compare {

/// One side of a comparison. A figure that is not known is NaN.
struct Figures {
  static constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

  DType dtype = DType::fp32;
  Shape shape;
  double min = kUnknown;
  double max = kUnknown;
  double mean = kUnknown;
  double norm = kUnknown;
};

/// Over the elements that are finite on both sides, and not a mask's on both.
struct ValueMetrics {
  double cosine = 1;
  double max_abs = 0;
  double max_rel = 0;  ///< Where the golden value is not zero
  double relative_l2 = 0;
  double within_1e3 = 1;  ///< A share of all elements
  Index special_mismatches = 0;
};

struct Difference {
  enum class Basis : unsigned char { none, checksums, statistics, values };

  Basis basis = Basis::none;
  Figures device, golden;
  bool identical = false;   ///< As far as the basis shows
  bool transposed = false;  ///< The golden tensor's axes were reordered
  bool sizes_differ = false;
  std::optional<bool> checksums_agree;

  /// ‖d - g‖ over the larger norm. Statistics give a low estimate, less their own rounding. It is infinite
  /// where the sizes differ, or NaN or infinity is on one side only.
  double distance = 0;
  double scale = 0;  ///< The larger norm
  std::optional<ValueMetrics> metrics;
  bool whole_numbers = false;  ///< The values were read, and both sides hold only integers
  double far_apart = 0;        ///< The share of elements that differ by over a quarter of their size

  [[nodiscard]] bool is_known() const { return basis != Basis::none; }
  [[nodiscard]] bool differs() const { return sizes_differ || (is_known() && !identical); }
  [[nodiscard]] bool is_discrete() const { return !is_float(device.dtype); }
  [[nodiscard]] double absolute() const { return distance > 2 ? distance : distance * scale; }

  /// Equal wherever the same two tensors are met again, however they are reshaped.
  [[nodiscard]] std::uint64_t fingerprint() const;
};

/// What a caller knows of how two tensors are laid out.
enum class Layout : unsigned char {
  alike,         ///< Equal shapes mean equal axes
  unknown,       ///< A square matrix may be transposed
  last_position  ///< One side may hold only the last position of each sequence
};

/// Errors are those of reading the tensors.
Difference difference_of(const TracedTensor& device, const TracedTensor& golden, Layout layout);

/// The dtype and shape, from the index if it has them. Errors are those of reading the tensor.
Figures outline_of(const TracedTensor& tensor);

/// Half the spacing of a float's values, relative to them. 0 for integers.
double unit_roundoff(DType dtype);

}  // namespace opcheck::compare
