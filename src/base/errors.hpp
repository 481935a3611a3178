#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "opcheck/error.hpp"

namespace opcheck {

/// Valid input that opcheck, or a backend, does not handle. The call becomes a `skip`.
class Unsupported : public std::runtime_error {
 public:
  explicit Unsupported(const std::string& reason, std::string what_to_do = {})
      : std::runtime_error(reason), remedy(std::move(what_to_do)) {}

  std::string remedy;  ///< How to get the call checked, where the usual advice does not apply
};

/// A `skip` that leaves no work unchecked, as for a random draw or for what the dump never recorded.
class NothingToCheck : public Unsupported {
 public:
  using Unsupported::Unsupported;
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

template <class... Args>
[[noreturn]] void nothing_to_check(fmt::format_string<Args...> text, Args&&... args) {
  throw NothingToCheck(with_zeros_spelled(fmt::format(text, std::forward<Args>(args)...)));
}

}  // namespace opcheck
