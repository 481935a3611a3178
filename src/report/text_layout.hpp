#pragma once

// Pieces of text that several commands share, and their layout on one screen.

#include <string>
#include <string_view>

#include "base/counted.hpp"
#include "report/table.hpp"

namespace opcheck {

/// Printable rows, lined up. Unless `everything` is wanted, those after the first `most` are only counted.
std::string first_rows(Table rows, std::size_t most, bool everything);

/// Text folded between words. Each line starts with `indent`, and all but the first with `hanging` too.
std::string wrapped(const std::string& text, const std::string& indent, std::string_view hanging = "");

/// Rows of a name and a value, with long values folded under themselves.
std::string folded_facts(const Table& facts);

/// "file:line", or nothing if the dump records no source.
std::string file_and_line(const Origin& origin);

/// The same, followed by the line's code.
std::string source_text(const Origin& origin);

}  // namespace opcheck
