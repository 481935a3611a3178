#pragma once

#include <stdexcept>

namespace opcheck {

/// Bad usage or bad input. The message names the file, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opcheck
