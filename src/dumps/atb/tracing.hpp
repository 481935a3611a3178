#pragma once

#include "dumps/atb/folder.hpp"
#include "dumps/call.hpp"

namespace opcheck::atb {

Call::Kind kind_of(const std::string& name, bool is_graph);

/// The tensors of an operation or a graph, from their files' headers.
void trace(Call& call, const Folder& folder, bool is_graph);

}  // namespace opcheck::atb
