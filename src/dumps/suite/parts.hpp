#pragma once

// The values that a suite file is made of. Each reader refuses a mistake with its place.

#include <map>
#include <string>
#include <vector>

#include "base/strict_json.hpp"
#include "dumps/suite/values.hpp"
#include "ops/attribute.hpp"

namespace opcheck::suite {

inline constexpr Index kMostCases = 100'000;            ///< Of one file
inline constexpr Index kMostElements = Index{1} << 30;  ///< Of one tensor

using Choices = std::vector<const StrictJson*>;
using Sizes = std::map<std::string, Index>;

/// The items of a list, which must have some, or else the value alone.
Choices choices_in(const StrictJson& value);

/// A name that may stand in an id, in lower case.
std::string name_in(const StrictJson& place, const std::string& typed);

DType dtype_in(const StrictJson& value);
Arrangement arrangement_in(const StrictJson& value);
std::string name_of(Arrangement arrangement);

/// Every combination of an object's sizes, for each object.
std::vector<Sizes> sizes_in(const StrictJson& value);

/// Gives sizes by name, and remembers which were asked for.
class SizeReader {
 public:
  explicit SizeReader(const Sizes& sizes) : sizes_(sizes) {}

  /// A whole number, or a product of those and of names, such as "2*n".
  Index integer(const StrictJson& value);
  Shape shape(const StrictJson& value);
  Attribute attribute(const StrictJson& value);
  Distribution distribution(const StrictJson& object);

  [[nodiscard]] const Sizes& used() const { return used_; }

 private:
  double bound(const StrictJson& value, Distribution::Kind kind);

  const Sizes& sizes_;
  Sizes used_;
};

/// The object that `value` is or names: one of `own`, which may be null, or a built-in one.
const StrictJson& find_distribution(const StrictJson& value, const StrictJson* own);

/// Refuses mistakes in a file's own distributions, whether a case uses them or not.
void check_distributions(const StrictJson& own);

}  // namespace opcheck::suite
