#include "mutate.hpp"

#include <algorithm>
#include <vector>

#include "base/json.hpp"
#include "ops/operator.hpp"

namespace opcheck::fuzz {
namespace {

template <class List>
const auto& one_of(const List& list, std::mt19937& random) {
  return list[random() % list.size()];
}

Json hostile_integer(std::mt19937& random) {
  static const Json edges = parse_json(R"([0, 0, 1, -1, -2, 13, 64, 255, 1000, 65536, 1073741823, 1073741824,
    -1073741824, 2147483647, 2147483648, -2147483648, 4294967296, 1099511627776, 4611686018427387904,
    -4611686018427387904, 9223372036854775807, -9223372036854775807, -9223372036854775808, 18446744073709551615])");
  return random() % 3 == 0 ? Json(random() % 6) : one_of(edges, random);
}

Json hostile_value(std::mt19937& random) {
  static const Json others =
      parse_json(R"([null, true, false, "", [], {}, [[]], 0.5, -0.5, 1e-320, 1e19, 1e308, -1e308,
    "NaN", "Infinity", {"float": "NaN"}, {"float": "Infinity"}, {"float": "-Infinity"}, [0.5, 1e30], "same", "mean",
    [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]])");
  if (random() % 2 == 0) return one_of(others, random);
  if (random() % 2 == 0) return hostile_integer(random);
  return Json::array_t(1 + random() % 4, hostile_integer(random));
}

void collect(Json& value, std::vector<Json*>& values) {
  values.push_back(&value);
  if (!value.is_structured()) return;
  for (Json& item : value) collect(item, values);
}

void mutate_tensor(Json& tensor, std::mt19937& random) {
  Json& shape = tensor["shape"];
  const auto place = [&](std::size_t count) { return static_cast<std::ptrdiff_t>(random() % count); };
  switch (shape.is_array() ? random() % 7 : 0) {
    case 0: tensor["dtype"] = name(one_of(all_dtypes(), random)); break;
    case 1: tensor["values"] = {hostile_value(random), hostile_integer(random)}; break;
    case 2: tensor["strides"] = Json::array_t(shape.size(), random() % 2); break;
    case 3: shape.insert(shape.begin() + place(shape.size() + 1), random() % 3); break;
    case 4: shape = Json::array_t(random() % 3 == 0 ? kMaxRank - random() % 2 : random() % 3, 1); break;
    case 5:
      if (!shape.empty()) shape.erase(shape.begin() + place(shape.size()));
      break;
    default:
      if (!shape.empty()) shape[place(shape.size())] = random() % 2 * (random() % 5);
  }
}

/// Tensors that must agree on an extent change together.
void replace_extent(const std::vector<Json*>& tensors, std::mt19937& random) {
  const Json& shape = member(*one_of(tensors, random), "shape");
  if (!shape.is_array() || shape.empty()) return;
  const Json before = one_of(shape, random);
  if (!before.is_number()) return;
  const Json after = random() % 2 * (random() % 4);
  for (Json* tensor : tensors) {
    if (Json& extents = (*tensor)["shape"]; extents.is_array())
      std::replace(extents.begin(), extents.end(), before, after);
  }
}

/// Also sets those that the record leaves at their defaults.
void mutate_attribute(Json& record, std::mt19937& random) {
  Json& attributes = record["attributes"];
  if (!attributes.is_object()) attributes = Json::object();
  std::vector<std::string> names{"dtype"};
  if (const Operator* op = find_operator(record["op"].get<std::string>())) names = op->signature.names();
  for (const auto& item : attributes.items()) names.insert(names.end(), 2, item.key());
  if (names.empty()) return;
  Json& value = attributes[one_of(names, random)];
  if (value.is_array() && !value.empty() && random() % 2 == 0) {
    value[random() % value.size()] = hostile_integer(random);
  } else {
    value = value.is_number_integer() && random() % 4 != 0 ? hostile_integer(random) : hostile_value(random);
  }
}

void mutate_json(Json& root, std::mt19937& random) {
  std::vector<Json*> values;
  collect(root, values);
  std::vector<Json*> tensors;
  std::ranges::copy_if(values, std::back_inserter(tensors),
                       [](const Json* v) { return v->contains("shape"); });
  const auto choice = random() % 10;
  const bool is_call = member(root, "op").is_string();
  if (choice < 4 && is_call) return mutate_attribute(root, random);
  if (choice == 4 && root.contains("judge")) {
    static const Json ways = parse_json(R"([{"backend": "onednn"}, {"backend": "eigen"}, {"inferred": true},
      {"judge": "spoiled", "backend": null}, {"judge": "recorded", "backend": null}])");
    return root.update(one_of(ways, random));
  }
  if (choice == 5 && !tensors.empty()) return replace_extent(tensors, random);
  if (choice > 5 && choice < 9 && !tensors.empty()) return mutate_tensor(*one_of(tensors, random), random);
  Json& value = *one_of(values, random);
  if (value.is_structured() && !value.empty()) {
    value.erase(std::next(value.begin(), static_cast<std::ptrdiff_t>(random() % value.size())));
  } else if (random() % 4 == 0) {
    value = Json(*one_of(values, random));
  } else {
    value = value.is_number_integer() && random() % 2 == 0 ? hostile_integer(random) : hostile_value(random);
  }
}

std::optional<std::string> with_hostile_number(std::string_view text, std::mt19937& random) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<std::size_t> starts;
  for (std::size_t i = 1; i < text.size(); ++i) {
    if (kDigits.find(text[i]) != std::string_view::npos &&
        std::string_view("=,([ :x").find(text[i - 1]) != std::string_view::npos)
      starts.push_back(i);
  }
  if (starts.empty()) return std::nullopt;
  const std::size_t start = one_of(starts, random);
  return std::string(text).replace(start, text.find_first_not_of(kDigits, start) - start,
                                   hostile_integer(random).dump());
}

}  // namespace

std::optional<std::string> with_hostile_value(std::string_view text, std::mt19937& random) {
  std::vector<std::string_view> objects;
  for (std::size_t start = text.find("{\""); start != std::string_view::npos;) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    const std::size_t last = line.rfind('}');
    if (last != std::string_view::npos) objects.push_back(line.substr(0, last + 1));
    start = text.find("{\"", start + line.size());
  }
  if (objects.empty() || (text.find("dims=") != std::string_view::npos && random() % 2 == 0))
    return with_hostile_number(text, random);
  // A header and an end mark are short, and seldom worth a run.
  const std::string_view object =
      std::max({one_of(objects, random), one_of(objects, random), one_of(objects, random)},
               [](auto a, auto b) { return a.size() < b.size(); });
  try {
    Json root = parse_json(object);
    mutate_json(root, random);
    return std::string(text).replace(object.data() - text.data(), object.size(),
                                     root.dump(-1, ' ', false, Json::error_handler_t::replace));
  } catch (const Error&) {
    return with_hostile_number(text, random);
  }
}

}  // namespace opcheck::fuzz
