#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tensor/dtype.hpp"

namespace opcheck {

/// Every number that a verdict depends on, for one output dtype and operator. threshold_fields() explains
/// each.
struct Thresholds {
  double final_ulp = 1.25;
  double function_u = 8;
  double exp_slope_u = 2;
  double sum_magnitude_u = 4;
  double sum_growth_u = 2;
  double tensor_core_u = 0.125;
  double serial_cap = 0.001;
  double storage_ulp = 0.5;
  double small_ulp = 8;
  double bias_ulp = 0.25;
  double rtol = 0;
  double atol = 0;
  double max_ulp = 1;
  double allow_tf32 = 0;
  double allow_flush_to_zero = 0;
};

struct ThresholdField {
  std::string_view name;
  double Thresholds::*member;
  std::string_view meaning;
};

std::span<const ThresholdField> threshold_fields();

/// The dtypes that have thresholds. Integers and bool must be exact.
std::vector<DType> float_dtypes();

/// The built-in thresholds under a user's overrides.
class ThresholdTable {
 public:
  static constexpr int kSchema = 1;

  /// `file` may be empty. Each of `assignments` reads name=value, and overrides all else.
  ThresholdTable(const std::filesystem::path& file, const std::vector<std::string>& assignments);

  /// `op` may be empty, for the thresholds of operators without overrides of their own.
  [[nodiscard]] Thresholds get(const std::string& op, DType dtype) const;

  /// The operators with overrides of their own.
  [[nodiscard]] std::vector<std::string> operators() const;

 private:
  using Overrides = std::vector<std::pair<double Thresholds::*, double>>;
  class FileReader;

  /// By (operator, dtype name). An empty string stands for all.
  std::map<std::pair<std::string, std::string>, Overrides> overrides_;
  Overrides assigned_;
};

}  // namespace opcheck
