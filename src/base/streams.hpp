#pragma once

// Outputs that are written in place: standard output, pipes and devices.

#include <filesystem>
#include <optional>
#include <string_view>

#include "opcheck/error.hpp"

namespace opcheck {

/// The reader of standard output has gone, as `head` does.
class OutputClosed : public Error {
 public:
  using Error::Error;
};

/// Keeps a file from taking the number of a standard stream that is closed, and so getting its text.
void reserve_standard_streams();

/// The absolute path, without links, of what writing to `path` would make or replace.
std::filesystem::path destination_of(const std::filesystem::path& path, std::error_code& error);

/// The descriptor of this process that "-", /dev/stdout, /dev/fd/3 or a link to one stands for.
std::optional<int> descriptor_named(const std::filesystem::path& path);

/// Whether renaming a file over `path` would destroy what it stands for.
bool is_stream(const std::filesystem::path& path);

/// False, with errno set, if some of it was not written.
bool write_all(int descriptor, std::string_view content);

/// Throws the Error for an output that has failed with the system's `error`.
[[noreturn]] void cannot_write(const std::filesystem::path& path, int error);

/// The same if anything printed through <cstdio> or <iostream> was lost.
void flush_standard_output();

}  // namespace opcheck
