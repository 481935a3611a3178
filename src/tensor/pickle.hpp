#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace opcheck {

/// A pickle read as plain data. Nothing is imported or called: a global is only its name, and a call is
/// only a record of what would have been called with what.
class Pickle {
 public:
  enum class Kind { none, integer, real, text, sequence, dict, global, call, persistent };

  struct Value {
    Kind kind = Kind::none;
    std::int64_t integer = 0;
    std::string text;  ///< For a global, "module.name"

    /// sequence: the items. dict: keys and values in turn. persistent: the id.
    /// call: the callable, its arguments, then any keys and values set on the result. May hold cycles.
    std::vector<const Value*> items;
  };

  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Value& root() const { return *root_; }

 private:
  std::deque<Value> values_;
  const Value* root_ = nullptr;
};

}  // namespace opcheck
