#include "dumps/spelling_table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"

namespace opcheck {
namespace {

Spelling::Argument parse_argument(const std::string& word) {
  const std::vector<std::string> names = split(word, ':');
  return {names.front(), names.back() == "_" ? "" : names.back()};
}

void add_word(const std::string& word, Spelling& spelling) {
  const std::size_t equals = word.find('=');
  const std::string value = word.substr(equals + 1);
  if (word == "...") {
    spelling.ignores_other_arguments = true;
  } else if (word == "outputs=fewer") {
    spelling.has_fewer_outputs = true;
  } else if (equals == std::string::npos) {
    spelling.arguments.push_back(parse_argument(word));
  } else if (word.starts_with("gradients=")) {
    spelling.gradients = split(value == "?" ? "" : value, ',');
  } else {
    const Spelling::Argument argument = parse_argument(word.substr(0, equals));
    spelling.attributes.push_back({argument, value == "<list>"});
    if (!value.starts_with('<')) spelling.presets[argument.parameter] = parse_attribute(value);
  }
}

Spelling parse_spelling(const std::string& op, std::string_view arguments, bool has_adapter) {
  Spelling spelling;
  if (const std::vector<std::string> words = split(op, ' '); !words.empty()) {
    spelling.op = find_operator(words.front());
    if (spelling.op == nullptr)
      throw std::logic_error(fmt::format("a spelling names the unknown operator {}", op));
    spelling.op_name = words.back();
    spelling.gradients = split(spelling.op->differentiable, ' ');
  }
  for (const std::string& word : split(arguments, ' ')) add_word(word, spelling);
  if (spelling.op != nullptr && spelling.arguments.empty() && !has_adapter) {
    for (const std::string& name : spelling.op->signature.names()) spelling.arguments.push_back({name, name});
  }
  return spelling;
}

std::string with_digit(std::string_view pattern, char digit) {
  std::string text(pattern);
  std::ranges::replace(text, '#', digit);
  return text;
}

}  // namespace

std::vector<Spelling> parse_spellings(std::string_view names, std::string_view op, std::string_view arguments,
                                      bool has_adapter) {
  std::vector<Spelling> spellings;
  for (const char digit : std::string_view(names.find('#') == std::string_view::npos ? "#" : "123")) {
    for (const std::string& name : split(with_digit(names, digit), ' ')) {
      spellings.push_back(
          parse_spelling(op == kSameName ? lowercase(name) : with_digit(op, digit), arguments, has_adapter));
      spellings.back().name = name;
    }
  }
  return spellings;
}

}  // namespace opcheck
