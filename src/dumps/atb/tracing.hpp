#pragma once

#include "dumps/atb/folder.hpp"
#include "dumps/trace.hpp"

namespace opcheck::atb {

Trace::Kind kind_of(const std::string& name, bool is_graph);

/// The tensors of an operation or a graph, from their files' headers.
Trace trace_of(const Folder& folder, bool is_graph);

}  // namespace opcheck::atb
