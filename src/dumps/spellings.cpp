#include "dumps/spellings.hpp"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/spelling_table.hpp"

namespace opcheck {
namespace {

using Kind = Spelling::Kind;

void add_row(const SpellingRow& row, Kind kind, std::vector<Spelling>& spellings) {
  Spelling spelling{"", kind, find_operator(row.op), {}, false, {}, {}};
  if (spelling.op == nullptr)
    throw std::logic_error(fmt::format("a spelling names the unknown operator {}", row.op));
  for (const std::string& argument :
       row.arguments.empty() ? spelling.op->signature.names() : split(row.arguments, ' ')) {
    const std::vector<std::string> names = split(argument, ':');
    if (argument == "...") {
      spelling.ignores_other_arguments = true;
    } else {
      spelling.arguments.emplace_back(names.front(), names.back() == "_" ? "" : names.back());
    }
  }
  if (row.gradients != "-")
    spelling.gradients = split(row.gradients.empty() ? spelling.op->differentiable : row.gradients, ' ');
  for (const std::string& preset : split(row.presets, ' ')) {
    const auto [name, value] = split_assignment(preset, "the preset");
    spelling.presets[name] = parse_attribute(value);
  }
  for (const std::string& name : split(row.names, ' ')) {
    spelling.name = name;
    spellings.push_back(spelling);
  }
}

/// The last spelling of that kind and name, so that a row overrides an operator's own name.
const Spelling* find(Kind kind, const std::string& name) {
  static const auto index = [] {
    std::map<std::pair<Kind, std::string>, const Spelling*> by_name;
    for (const Spelling& spelling : all_spellings()) by_name[{spelling.kind, spelling.name}] = &spelling;
    return by_name;
  }();
  const auto found = index.find({kind, name});
  return found == index.end() ? nullptr : found->second;
}

std::string folded(std::string_view name) {
  std::string word = lowercase(name);
  std::erase_if(word, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return word;
}

std::vector<const Spelling*> matching(const std::string& word) {
  std::vector<const Spelling*> found;
  for (const Spelling& spelling : all_spellings()) {
    const bool known =
        std::any_of(found.begin(), found.end(), [&](const Spelling* s) { return s->op == spelling.op; });
    if (!known && folded(spelling.name) == word) found.push_back(&spelling);
  }
  return found;
}

}  // namespace

const std::vector<Spelling>& all_spellings() {
  static const std::vector<Spelling> all = [] {
    std::vector<Spelling> spellings;
    for (const Operator& op : all_operators()) add_row({op.name, op.name}, Kind::function, spellings);
    for (const SpellingRow& row : function_rows()) add_row(row, Kind::function, spellings);
    for (const SpellingRow& row : module_rows()) add_row(row, Kind::module_class, spellings);
    for (const SpellingRow& row : other_framework_rows()) add_row(row, Kind::other_framework, spellings);
    return spellings;
  }();
  return all;
}

const Spelling* find_function(std::string_view prefix, std::string_view name) {
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  const Spelling* specific = find(Kind::function, fmt::format("{}.{}", prefix, name));
  if (specific != nullptr) return specific;
  // opcheck's gradient operators take other arguments than ATen's of the same name.
  const Spelling* general = find(Kind::function, std::string(name));
  return general != nullptr && general->op->forward.empty() ? general : nullptr;
}

const Spelling* find_module_class(std::string_view name) {
  return find(Kind::module_class, std::string(name));
}

std::vector<const Spelling*> find_typed_name(std::string_view typed) {
  // The name may stand among namespaces and overloads, as in "torch.nn.GELU" or "aten::add.Tensor".
  std::string dotted(typed);
  std::replace(dotted.begin(), dotted.end(), ':', '.');
  const std::vector<std::string> parts = split(dotted, '.');
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    std::string word = folded(*part);
    if (word.starts_with("aclnn")) word.erase(0, std::string_view("aclnn").size());
    if (word.ends_with("operation")) word.erase(word.rfind("operation"));
    if (auto found = matching(word); !found.empty()) return found;
  }
  std::vector<std::string> names;
  for (const Spelling& spelling : all_spellings()) names.push_back(spelling.name);
  reject("unknown operator '{}'.{} `opcheck ops` lists them", typed,
         suggestion(parts.empty() ? "" : parts.back(), names));
}

std::string canonical_keyword(std::string_view keyword) {
  static const std::unordered_map<std::string_view, std::string_view> aliases = {
      {"self", "input"},       {"x", "input"},          {"axis", "dim"},       {"axes", "dim"},
      {"keepdims", "keepdim"}, {"epsilon", "eps"},      {"strides", "stride"}, {"dilations", "dilation"},
      {"group", "groups"},     {"causal", "is_causal"}, {"gamma", "weight"},
  };
  const auto found = aliases.find(keyword);
  return std::string(found == aliases.end() ? keyword : found->second);
}

}  // namespace opcheck
