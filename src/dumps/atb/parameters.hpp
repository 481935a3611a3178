#pragma once

#include "dumps/atb/folder.hpp"
#include "ops/attribute.hpp"

namespace opcheck::atb {

inline fs::path parameter_file(const Folder& folder) { return folder.path() / "op_param.json"; }

/// The members of an operation's op_param.json. Nested keys read "normParam.epsilon".
Attributes read_parameters(const Folder& folder);

}  // namespace opcheck::atb
