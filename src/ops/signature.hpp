#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/attribute.hpp"

namespace opcheck {

struct Parameter {
  enum class Kind : unsigned char {
    tensor,
    operand,  ///< A tensor or a number
    tensors,  ///< A list of tensors, bound as "name.0", "name.1", ...
    attribute,
  };

  std::string name;
  Kind kind = Kind::attribute;
  std::optional<Attribute> default_value;  ///< Absent if the parameter is required
};

/// An operator's parameters, written as in Python: "Tensor input, Operand other, alpha=1".
class Signature {
 public:
  Signature(const char* text);  // NOLINT(google-explicit-constructor)

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const { return parameters_; }
  [[nodiscard]] const Parameter* find(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::string text_;
  std::vector<Parameter> parameters_;
};

}  // namespace opcheck
