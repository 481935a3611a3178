#pragma once

// Checks one call whose tensors are in memory. docs/library.md has examples.

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "opcheck/opcheck.hpp"

namespace opcheck {

/// A view of host memory, such as a std::vector or a std::span. It copies nothing.
struct Array {
  using Extents = std::vector<std::int64_t>;

  /// One axis, in the dtype of the elements' type.
  template <std::ranges::contiguous_range Values>
  Array(const Values& values)  // NOLINT(google-explicit-constructor): so that a call reads {x, y}
      : Array(values, {std::ranges::ssize(values)}) {}

  template <std::ranges::contiguous_range Values>
  Array(const Values& values, Extents extents)
      : Array(values, std::move(extents), dtype_of<std::ranges::range_value_t<Values>>()) {}

  /// The same bytes read as any dtype, such as "bf16" for a vector of uint16_t or of __nv_bfloat16.
  template <std::ranges::contiguous_range Values>
  Array(const Values& values, Extents extents, std::string dtype_name)
      : bytes(std::as_bytes(std::span(values))), shape(std::move(extents)), dtype(std::move(dtype_name)) {}

  /// As the input of that name, such as "bias" where there is no weight before it.
  [[nodiscard]] Array named(std::string parameter) const {
    Array array = *this;
    array.name = std::move(parameter);
    return array;
  }

  /// With strides, in elements. The memory may then hold more than the shape reaches.
  [[nodiscard]] Array strided(Extents steps) const {
    Array array = *this;
    array.strides = std::move(steps);
    return array;
  }

  std::span<const std::byte> bytes;
  Extents shape;
  std::string dtype;
  Extents strides;   ///< Empty for row-major
  std::string name;  ///< Empty for the input at its place in the list

 private:
  template <class T>
  static std::string dtype_of() {
    static_assert(std::is_integral_v<T> || std::is_same_v<T, float> || std::is_same_v<T, double>,
                  "name the dtype of these elements, as in {values, shape, \"bf16\"}");
    if (std::is_same_v<T, bool>) return "bool";
    const char* kind = std::is_floating_point_v<T> ? "fp" : std::is_signed_v<T> ? "int" : "uint";
    return kind + std::to_string(8 * sizeof(T));
  }
};

/// Judges `outputs` as what the operator `op` made of `inputs`. `opcheck ops` lists the operators and their
/// arguments. Each attribute is "name=value", and `options` gives the reference, standard and thresholds.
/// Throws Error for an unknown operator or bad options; arrays that do not fit give the verdict `error`.
Result check(const std::string& op, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
             const std::vector<std::string>& attributes = {}, const Options& options = {});

}  // namespace opcheck
