#pragma once

#include <vector>

#include "runner/check_call.hpp"

namespace opcheck {

/// A call with its outputs recorded, and what a check makes of it.
struct Reproducer {
  Call call;
  Result result;
  std::vector<Tensor> exact;
  Shape offset;  ///< Where the worst output starts within the original one. Empty if nothing was cut
};

/// The same fault on fewer rows, or the reproducer itself where no cut keeps it.
Reproducer shrunk(Reproducer whole, const Procedure& procedure);

}  // namespace opcheck
