#include "analysis/compare/mapping.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/strict_json.hpp"
#include "base/text.hpp"
#include "dumps/call.hpp"
#include "runner/filters.hpp"

namespace opcheck::compare {
namespace {

constexpr int kVersion = 1;

/// `path` with its first run of names that fits `from` replaced. Each * stands for one name.
std::optional<std::string> renamed(const std::string& path, const std::string& from, const std::string& to) {
  std::vector<std::string> names = split(path, '.');
  const std::vector<std::string> pattern = split(from, '.');
  const auto found = std::search(
      names.begin(), names.end(), pattern.begin(), pattern.end(),
      [](const std::string& name, const std::string& wanted) { return wanted == "*" || wanted == name; });
  if (found == names.end() || pattern.empty()) return std::nullopt;
  std::vector<std::string> replacement = split(to, '.');
  auto star = replacement.begin();
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    star = std::find(star, replacement.end(), "*");
    if (pattern[i] == "*" && star != replacement.end()) *star++ = found[static_cast<std::ptrdiff_t>(i)];
  }
  names.insert(names.erase(found, found + std::ssize(pattern)), replacement.begin(), replacement.end());
  return join(names, ".");
}

std::string name_in(const StrictJson& place, const std::string& name) {
  if (trimmed(name).empty()) place.refuse("a name is empty");
  return std::string(trimmed(name));
}

/// "Name", or "Name" + `marker` + the number of an output.
Mapping::Type msit_type(const std::string& text, std::string_view marker) {
  const std::size_t at = text.rfind(marker);
  const std::optional<int> output =
      at == std::string::npos ? std::nullopt : number_after(marker, text.substr(at));
  if (!output || *output < 0) return {text};
  return {text.substr(0, at), *output};
}

Mapping read_msit(const StrictJson& file) {
  Mapping mapping;
  for (const StrictJson& rule : file.entries()) {
    std::vector<Mapping::Type> targets;
    for (const StrictJson& target : rule.items())
      targets.push_back(msit_type(name_in(target, target.text()), "_output_"));
    mapping.operators.emplace_back(msit_type(name_in(rule, rule.key()), "_outtensor"), targets);
  }
  return mapping;
}

Mapping read_own(const StrictJson& file) {
  (void)file.at("format").one_of({"opcheck-mapping"}, "format");
  if (file.at("version").integer() != kVersion)
    file.at("version").refuse(fmt::format("this opcheck reads version {}. Use a newer opcheck", kVersion));
  file.allow_only({"format", "version", "modules", "operators", "calls", "ignore"});
  const auto rules = [&](const char* section) {
    const StrictJson* found = file.find(section);
    return found != nullptr ? found->entries() : std::vector<StrictJson>();
  };
  Mapping mapping;
  for (const StrictJson& rule : rules("modules")) {
    if (std::ranges::count(rule.text(), '*') > std::ranges::count(rule.key(), '*'))
      rule.refuse("the golden path has more * than the device's, so one stands for nothing");
    mapping.modules.emplace_back(name_in(rule, rule.key()), trimmed(rule.text()));
  }
  for (const StrictJson& rule : rules("operators"))
    mapping.operators.push_back({{name_in(rule, rule.key())}, {{name_in(rule, rule.text())}}});
  for (const StrictJson& rule : rules("calls"))
    mapping.calls.emplace_back(name_in(rule, rule.key()), name_in(rule, rule.text()));
  if (const StrictJson* ignored = file.find("ignore")) {
    for (const StrictJson& id : ignored->items()) mapping.ignored.push_back(name_in(id, id.text()));
  }
  return mapping;
}

}  // namespace

bool Mapping::Type::names(const Call& call) const {
  const std::string wanted = lowercase(name);
  return wanted == lowercase(call.op_name) || (call.is_traced && wanted == lowercase(call.dump_name));
}

std::string Mapping::golden_module(const std::string& path) const {
  std::string result = path;
  for (const auto& [from, to] : modules) result = renamed(result, from, to).value_or(result);
  return result;
}

bool Mapping::ignores(const Call& call) const {
  return std::ranges::any_of(ignored, [&](const std::string& id) { return matches_id(id, call.id); });
}

std::vector<std::string> Mapping::idle_rules(const memory::List<Call>& device,
                                             const memory::List<Call>& golden) const {
  std::vector<std::string> idle;
  const auto require = [&](const memory::List<Call>& run, const std::string& name, const auto& fits) {
    if (std::ranges::any_of(run, fits)) return;
    idle.push_back(
        fmt::format("the mapping's '{}' fits no call of {}", name, &run == &device ? "--input" : "--golden"));
  };
  Mapping earlier;
  for (const auto& rule : modules) {
    require(device, rule.first, [&](const Call& call) {
      return renamed(earlier.golden_module(call.origin.module), rule.first, rule.second).has_value();
    });
    earlier.modules.push_back(rule);
  }
  for (const auto& rule : operators)
    require(device, rule.first.name, [&](const Call& call) { return rule.first.names(call); });
  for (const auto& rule : calls) {
    require(device, rule.first, [&](const Call& call) { return matches_id(rule.first, call.id); });
    require(golden, rule.second, [&](const Call& call) { return matches_id(rule.second, call.id); });
  }
  return idle;
}

Mapping read_mapping(const std::filesystem::path& path) {
  std::error_code error;
  const StrictJson file = StrictJson::read(is_directory(path, error) ? path / "op_mapping_file.json" : path);
  const auto is_msit_rule = [](const StrictJson& rule) {
    return rule.is(StrictJson::Kind::list) && lowercase(rule.key()) != "ignore";
  };
  return std::ranges::all_of(file.entries(), is_msit_rule) ? read_msit(file) : read_own(file);
}

}  // namespace opcheck::compare
