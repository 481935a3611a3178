#include "dumps/atb/parameters.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"

namespace opcheck::atb {
namespace {

Attribute attribute_of(const Json& value) {
  if (value.is_boolean()) return Index{value.get<bool>()};
  if (value.is_number_integer()) return value.get<Index>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return {};
  if (std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_number_integer(); }))
    return value.get<Shape>();
  return value.size() == 1 ? attribute_of(value[0]) : Attribute();
}

void flatten(const Json& object, const std::string& prefix, Attributes& values) {
  constexpr std::size_t kLongestName = 1024;
  for (const auto& [key, value] : object.items()) {
    if (prefix.size() + key.size() > kLongestName)
      reject("a parameter's name is longer than {} bytes", kLongestName);
    if (value.is_object()) {
      flatten(value, prefix + key + ".", values);
    } else {
      values[prefix + key] = attribute_of(value);
    }
  }
}

}  // namespace

Parameters::Parameters(const Folder& folder) : file_((folder.path() / "op_param.json").string()) {
  try {
    std::error_code error;
    if (!fs::exists(fs::symlink_status(file_, error))) reject("it is missing");
    const Json object = parse_json(read_text(folder.resolved(file_)));
    if (!object.is_object()) reject("it is not a JSON object");
    flatten(object, "", values_);
  } catch (const Error& error) {
    reject("{}: {}. Copy the operation's whole folder, or capture it again", file_, error.what());
  }
}

template <class T>
const T* Parameters::find(const std::string& key) const {
  return has(key) ? std::get_if<T>(&values_.at(key)) : nullptr;
}

Index Parameters::integer(const std::string& key, std::optional<Index> fallback) const {
  if (const auto* value = find<Index>(key)) return *value;
  if (const auto* list = find<Shape>(key); list != nullptr && list->size() == 1) return list->front();
  if (has(key) || !fallback) invalid(key, "an integer");
  return *fallback;
}

bool Parameters::flag(const std::string& key, bool fallback) const { return integer(key, fallback) != 0; }

double Parameters::real(const std::string& key, std::optional<double> fallback) const {
  if (const auto* value = find<double>(key)) return *value;
  if (!has(key) && fallback) return *fallback;
  if (find<Index>(key) == nullptr && find<Shape>(key) == nullptr) invalid(key, "a number");
  return static_cast<double>(integer(key));
}

std::string Parameters::text(const std::string& key, const std::string& fallback) const {
  return has(key) ? to_string(values_.at(key)) : fallback;
}

Shape Parameters::integers(const std::string& key) const {
  if (const auto* list = find<Shape>(key)) return *list;
  if (const auto* value = find<Index>(key)) return {*value};
  invalid(key, "a list of integers");
}

Index Parameters::choice(const std::string& key, Index last) const {
  const Index value = integer(key, 0);
  if (value < 0 || value > last) unsupported(key);
  return value;
}

void Parameters::require_unset(const std::vector<std::string>& keys) const {
  for (const std::string& key : keys) {
    if (flag(key)) unsupported(key);
  }
}

void Parameters::unsupported(const std::string& key) const {
  decline("the mathematics of {} = {} is not known for this form", key, text(key, "its default"));
}

void Parameters::invalid(const std::string& key, std::string_view expected) const {
  reject("{}: '{}' must be {}. Copy the file again, or capture again", file_, key, expected);
}

}  // namespace opcheck::atb
