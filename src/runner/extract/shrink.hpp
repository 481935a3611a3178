#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runner/check_call.hpp"

namespace opcheck {

/// A call with its outputs recorded, and what a check makes of it.
struct Reproducer {
  Call call;
  Result result;
  std::vector<Tensor> exact;
  Shape offset;  ///< Where the worst output starts within the original one. Empty if nothing was cut

  /// For an input and an axis of it that is indexed, the original position of each row that is left.
  std::map<std::pair<std::string, int>, Shape> kept_rows = {};
};

/// The same fault on fewer rows and less of each weight, or the reproducer itself where no cut keeps it.
Reproducer shrunk(Reproducer whole, const Procedure& procedure);

}  // namespace opcheck
