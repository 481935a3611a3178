#include "dumps/spellings.hpp"

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/spelling_rows.hpp"

namespace opcheck {
namespace {

/// An operator's own name is a function's name too, unless a row overrides it.
SpellingRows<> own_name_rows() {
  SpellingRows<> rows;
  for (const Operator& op : all_operators()) rows.emplace_back(op.name, op.name);
  return rows;
}

const Spelling* spelling_in(const SpellingTable<>& table, const std::string& name) {
  const auto* entry = table.find(name);
  return entry != nullptr ? &entry->spelling : nullptr;
}

/// In lower case, and without the separators in which spellings differ.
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
    for (const auto rows : {own_name_rows, function_rows, module_rows, other_framework_rows}) {
      for (SpellingRow<>& row : rows()) std::ranges::move(row.spellings, std::back_inserter(spellings));
    }
    return spellings;
  }();
  return all;
}

const Spelling* find_function(std::string_view prefix, std::string_view name) {
  static const SpellingTable<> functions{own_name_rows(), function_rows()};
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  const Spelling* specific = spelling_in(functions, fmt::format("{}.{}", prefix, name));
  if (specific != nullptr) return specific;
  // opcheck's gradient operators take other arguments than ATen's of the same name.
  const Spelling* general = spelling_in(functions, std::string(name));
  return general != nullptr && general->op->forward.empty() ? general : nullptr;
}

const Spelling* find_module_class(std::string_view name) {
  static const SpellingTable<> classes{module_rows()};
  return spelling_in(classes, std::string(name));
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
  reject(
      "unknown operator '{}'.{} `opcheck ops` lists them, and --include selects any other call by its name",
      typed, suggestion(parts.empty() ? "" : parts.back(), names));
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
