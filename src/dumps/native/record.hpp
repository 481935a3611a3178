#pragma once

#include <filesystem>
#include <functional>

#include "base/json.hpp"
#include "dumps/dump.hpp"

namespace opcheck::native {

// The parts of a record. Errors give the cause alone.
Attribute attribute_of(const std::string& name, const Json& value);
TensorSource source_of(const Json& reference, const std::filesystem::path& folder);

/// Reads what a record says of a tensor. For a dump it is source_of, with the dump's canonical folder.
using TensorReader = std::function<TensorSource(const Json&)>;

/// The calls that a record stands for: nearly always one. If it throws, the error gives the cause alone, and
/// `call` holds what could be read.
std::vector<Call> read_call(const Json& record, const TensorReader& read_tensor, const DumpHints& hints,
                            Call& call);

/// Reads the text of an index that is in no file, and whose tensors are wherever `read_tensor` finds them.
Dump read_index_in_memory(std::string_view text, const TensorReader& read_tensor);

}  // namespace opcheck::native
