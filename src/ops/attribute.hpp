#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/shape.hpp"

namespace opcheck {

/// An argument that is not a tensor. The first alternative is Python's None.
using Attribute = std::variant<std::monostate, bool, Index, double, std::string, Shape, std::vector<double>>;
using Attributes = std::map<std::string, Attribute>;

/// Reads a value as people type it: None, true, 2, 1e-5, "2,2", "(2, 2)", tanh.
Attribute parse_attribute(std::string_view text);

/// The reverse of parse_attribute.
std::string to_string(const Attribute& value);

/// "name=value" for each, between commas.
std::string to_string(const Attributes& attributes);

inline bool is_none(const Attribute& value) { return std::holds_alternative<std::monostate>(value); }

}  // namespace opcheck
