#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "dumps/dump.hpp"

namespace opcheck::native {

// The parts of a record. Errors give the cause alone.
Attribute attribute_of(const std::string& name, const Json& value);
TensorSource source_of(const Json& reference, const std::filesystem::path& folder);

/// The calls that a record of the dump in the canonical `folder` stands for: nearly always one. If it throws,
/// the error gives the cause alone, and `call` holds what could be read.
std::vector<Call> read_call(const Json& record, const std::filesystem::path& folder, const DumpHints& hints,
                            Call& call);

}  // namespace opcheck::native
