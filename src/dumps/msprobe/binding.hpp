#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "dumps/spellings.hpp"

namespace opcheck::msprobe {

/// Binds the arguments, parameters and outputs of a forward entry. Returns whether an `inplace` argument is
/// set.
bool bind_forward_entry(Call& call, const Spelling& spelling, const Json& entry, bool is_module,
                        const std::filesystem::path& index);

[[noreturn]] void malformed(const std::filesystem::path& index, std::string_view what);

/// Gives a bound forward entry the form of its device. `chosen_type` is that of --device, if any.
void adapt_to_device(Call& call, const Spelling& spelling, const Json& entry,
                     const std::filesystem::path& index, const std::string& chosen_type);

}  // namespace opcheck::msprobe
