#pragma once

// Shortens and wraps terminal text, so that it fits one screen.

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

}  // namespace opcheck
