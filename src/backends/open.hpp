#pragma once

#include <memory>
#include <vector>

#include "backends/backend.hpp"
#include "opcheck/opcheck.hpp"

namespace opcheck {

/// The backends of one run. Their processes end when this does.
struct OpenBackends {
  std::vector<const Backend*> list;  ///< In the order named, each once. Null stands for "captured"
  std::vector<std::unique_ptr<Backend>> owned;
};

/// Starts what `options.backends` names, which is the only way that code is ever loaded. An Error for an
/// unknown name, or for a backend that cannot run here.
OpenBackends open_backends(const Options& options, bool for_graphs = false);

}  // namespace opcheck
