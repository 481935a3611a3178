#include "runner/filters.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "dumps/msprobe/context.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;

bool matches(const std::string& pattern, const std::string& text) {
  return pattern == text ||
         (pattern.find('*') != std::string::npos && fnmatch(pattern.c_str(), text.c_str(), 0) == 0);
}

/// By its operator, by the dump's own word for that, with or without the prefix, or by its id.
bool is_named(const std::string& name, const Call& call) {
  const msprobe::EntryName entry(entry_name(call.id));
  for (const std::string& word : {call.op_name, entry.api, entry.prefix + "." + entry.api}) {
    if (matches(lowercase(name), lowercase(word))) return true;
  }
  return matches_id(name, call.id);
}

bool is_in_module(const std::string& pattern, const Call& call) {
  const std::string& module = call.origin.module;
  return !module.empty() && (matches(pattern, module) || matches(pattern + ".*", module));
}

struct Lists {
  Names allowed;
  Names denied;
};

void add_config(const fs::path& file, Lists& lists) {
  const Names keys = {"white_list", "black_list", "error_data_path", "precision", "quantization_api_list"};
  std::set<std::string> seen;
  // The parser would keep only the last of a repeated key.
  const std::string text = read_text(file);
  read_json_tokens(text, [&](const JsonToken& token) {
    if (token.depth == 1 && !token.key.empty() && !seen.insert(lowercase(token.key)).second)
      reject("it has the key \"{}\" twice", token.key);
  });
  const Json document = parse_json(text);
  // msProbe's own config.json keeps the lists in a section, beside those of its other tasks.
  const Json* section = &document;
  for (const char* task : {"run_ut", "acc_check"}) {
    if (member(document, task).is_object()) section = &document[task];
  }
  if (!section->is_object()) reject("it is not a JSON object");
  bool has_list = false;
  for (const auto& item : section->items()) {
    const auto key = std::find(keys.begin(), keys.end(), lowercase(item.key())) - keys.begin();
    if (key == std::ssize(keys) && !suggestion(item.key(), keys).empty()) choose(item.key(), keys, "key");
    if (key > 1) continue;
    has_list = true;
    for (const Json& name : item.value()) {
      if (!name.is_string() || item.value().is_object()) reject("its {} is not a list of names", item.key());
      for (std::string& word : list_items({name.get<std::string>()}))
        (key == 0 ? lists.allowed : lists.denied).push_back(std::move(word));
    }
  }
  if (!has_list) reject("it has neither a white_list nor a black_list");
}

Lists lists_from(const Options& options) {
  Lists lists{list_items(options.includes), list_items(options.excludes)};
  try {
    if (!options.config.empty()) add_config(options.config, lists);
  } catch (const Error& error) {
    reject(R"({}: {}. Expected JSON such as {{"white_list": ["linear"], "black_list": []}})",
           options.config.string(), error.what());
  }
  return lists;
}

/// Numbers and ranges, such as 0,2-4. A process that has no rank is the only one, so it counts as rank 0.
Filter number_filter(const std::string& option, const Names& items, std::optional<int> Origin::*place) {
  std::vector<std::pair<Index, Index>> ranges;
  for (const std::string& item : items) {
    const Names ends = split(item, '-');
    const auto first = parse_integer(ends.front());
    const auto last = parse_integer(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last)
      reject("{} '{}' must be a number or a range, as in {} 0,2-4", option, item, option);
    ranges.emplace_back(*first, *last);
  }
  const auto admits = [=](const Call& call) {
    if (call.is_gap && !(call.origin.*place)) return true;  // The lost calls may be of any
    const int number = (call.origin.*place).value_or(place == &Origin::rank ? 0 : -1);
    return std::ranges::any_of(ranges,
                               [&](const auto& r) { return r.first <= number && number <= r.second; });
  };
  return {option, admits, true};
}

}  // namespace

std::string entry_name(const std::string& id) { return id.substr(id.rfind('/') + 1); }

bool matches_id(const std::string& pattern, const std::string& id) {
  return matches(pattern, id) || matches(pattern, entry_name(id));
}

std::string operation_id(const fs::path& folder) {
  Names numbers;
  for (const fs::path& part : folder) {
    const std::string name = part.string();
    const std::string number = name.substr(0, name.find('_'));
    // The folder of a process, "<device>_<pid>", has no letter.
    if (number != name && number_after("", number) &&
        name.find_first_not_of("0123456789_") != std::string::npos) {
      numbers.push_back(number);
    } else {
      numbers.clear();
    }
  }
  return join(numbers, "_");
}

std::vector<Filter> filters_from(const Options& options, const DumpHints& hints) {
  std::vector<Filter> filters;
  using Test = std::function<bool(const std::string&, const Call&)>;
  const auto add = [&](const std::string& option, const Names& names, const Test& test, bool wanted = true) {
    if (names.empty()) return;
    const auto admits = [=](const Call& call) {
      return wanted == std::ranges::any_of(names, [&](const auto& n) { return test(n, call); });
    };
    filters.push_back({option, admits, false, option == "--op" ? Names() : names, test});
  };

  Names operators;
  for (const Spelling* spelling : hints.operators) operators.push_back(spelling->op->name);
  add("--op", operators, [](const std::string& name, const Call& call) {
    return call.op != nullptr &&
           (call.op_name == name || call.op->name == name || (call.obstacle && call.op->forward == name));
  });
  add("--id", options.ids,
      [](const std::string& pattern, const Call& call) { return matches_id(pattern, call.id); });
  const Lists lists = lists_from(options);
  add("the allow list", lists.allowed, is_named);
  add("the deny list", lists.denied, is_named, false);
  add("--module", list_items(options.modules), is_in_module);

  std::error_code ignored;
  const fs::path root = fs::canonical(options.input, ignored);
  add("--operation-ids", list_items(options.operation_ids),
      [root](const std::string& wanted, const Call& call) {
        const std::string id = operation_id(root.filename() == call.id ? root : root / call.id);
        return id == wanted || id.starts_with(wanted + "_");
      });
  add("--operation-name", list_items(options.operation_names), [](const std::string& part, const Call& call) {
    return lowercase(entry_name(call.id)).find(lowercase(part)) != std::string::npos;
  });

  if (!options.steps.empty())
    filters.push_back(number_filter("--step", list_items(options.steps), &Origin::step));
  if (!options.ranks.empty())
    filters.push_back(number_filter("--rank", list_items(options.ranks), &Origin::rank));
  if (const std::size_t way = choose(options.direction, {"both", "forward", "backward"}, "direction"))
    filters.push_back({"--direction", [way](const Call& call) { return call.backward == (way == 2); }});
  return filters;
}

}  // namespace opcheck
