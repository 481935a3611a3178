#pragma once

// opcheck's own dump format, which docs/dump-format.md defines.

#include <string_view>

namespace opcheck::native {

inline constexpr std::string_view kIndexName = "opcheck.jsonl";
inline constexpr std::string_view kFormat = "opcheck-dump";
inline constexpr int kVersion = 1;

}  // namespace opcheck::native
