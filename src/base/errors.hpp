#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "opcheck/error.hpp"

namespace opcheck {

/// Valid input that opcheck, or a backend, does not handle. The call becomes a `skip`.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// what() ends at a zero byte, and a name from a file may hold one.
std::string with_zeros_spelled(std::string_view message);

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(with_zeros_spelled(fmt::format(text, std::forward<Args>(args)...)));
}

template <class... Args>
[[noreturn]] void decline(fmt::format_string<Args...> text, Args&&... args) {
  throw Unsupported(with_zeros_spelled(fmt::format(text, std::forward<Args>(args)...)));
}

}  // namespace opcheck
