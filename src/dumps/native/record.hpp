#pragma once

#include <filesystem>
#include <functional>

#include "base/json.hpp"
#include "dumps/dump.hpp"
#include "dumps/foreign_call.hpp"

namespace opcheck::native {

class GraphRecords;

// The parts of a record. Errors give the cause alone.

/// A member that is absent, null, or of the kind that `is_right` tests for.
const Json& optional_member(const Json& object, const std::string& key,
                            bool (Json::*is_right)() const noexcept);
std::string text_member(const Json& object, const std::string& key);
std::optional<int> small_number(const Json& object, const std::string& key);
Origin origin_of(const Json& record);
Attribute attribute_of(const std::string& name, const Json& value);
TensorSource source_of(const Json& reference, const std::filesystem::path& folder);

/// Reads what a record says of a tensor. For a dump it is source_of, with the dump's canonical folder.
using TensorReader = std::function<TensorSource(const Json&)>;

/// The calls that a record stands for: nearly always one. If it throws, the error gives the cause alone, and
/// `call` holds what could be read.
std::vector<Call> read_call(const Json& record, const TensorReader& read_tensor, const GraphRecords& graphs,
                            const DumpHints& hints, Call& call);

/// The calls that a step of a graph stands for. `op` is written as in a record.
std::vector<Call> bind_step(const std::string& op, ForeignCall foreign);

/// Reads the text of an index that is in no file, and whose tensors are wherever `read_tensor` finds them.
Dump read_index_in_memory(std::string_view text, const TensorReader& read_tensor);

}  // namespace opcheck::native
