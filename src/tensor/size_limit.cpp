#include "tensor/size_limit.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/errors.hpp"

namespace opcheck {
namespace {

constexpr long double kLeastTable = 0x1p24L;
constexpr long double kTableForEachElement = 1024;
constexpr long double kLeastSteps = 0x1p30L;
constexpr long double kBeyondAnyMachine = 0x1p60L;

thread_local std::optional<SizeLimit::Sizes> limits;

[[noreturn]] void refuse(std::string_view what, long double count, long double most) {
  reject("it asks for {} of {:.3g} elements, and the limit for tensors of this size is {:.3g}", what,
         static_cast<double>(count), static_cast<double>(most));
}

}  // namespace

SizeLimit::Sizes SizeLimit::ceiling{kBeyondAnyMachine, kBeyondAnyMachine};

SizeLimit::SizeLimit(Index stored) : outermost_(!limits) {
  if (!outermost_) return;
  const auto elements = static_cast<long double>(stored);
  // The square allows an outer product, which is the most that an operator makes of its operands.
  limits = {std::min(std::max(kLeastTable, kTableForEachElement * elements), ceiling.table),
            std::min(std::max(kLeastSteps, elements * elements), ceiling.steps)};
}

SizeLimit::~SizeLimit() {
  if (outermost_) limits.reset();
}

Index stored_elements(const Tensor& tensor) {
  const Index size = tensor.size();
  Index span = 1;
  for (int axis = 0; size > 0 && axis < tensor.rank(); ++axis)
    span += std::abs(tensor.strides()[axis]) * (tensor.shape()[axis] - 1);
  return std::min(size, span);
}

Index table_size(long double count) {
  const long double most = limits ? limits->table : kBeyondAnyMachine;
  if (count < 0) reject("an axis of {} elements is impossible", static_cast<double>(count));
  if (!(count <= most)) refuse("a table", count, most);
  return static_cast<Index>(count);
}

void require_steps(long double count) {
  if (limits && count > limits->steps) refuse("a computation", count, limits->steps);
}

}  // namespace opcheck
