#include "judge/thresholds.hpp"

#include <array>
#include <cmath>
#include <set>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "dumps/spellings.hpp"

namespace opcheck {
namespace {

constexpr std::array<ThresholdField, 13> kFields = {{
    {"final_ulp", &Thresholds::final_ulp, "budget: the final rounding, in ULP of the output"},
    {"function_u", &Thresholds::function_u, "budget: relative error of a library function, in u"},
    {"exp_slope_u", &Thresholds::exp_slope_u, "budget: what exp(x) adds to that for each unit of |x|"},
    {"sum_magnitude_u", &Thresholds::sum_magnitude_u, "budget: a sum's error, in u of its terms' magnitudes"},
    {"sum_growth_u", &Thresholds::sum_growth_u,
     "budget: plus this many u of sqrt(K) times its largest partial sum"},
    {"tensor_core_u", &Thresholds::tensor_core_u,
     "budget: plus this many u of K times that, for 16-bit products"},
    {"serial_cap", &Thresholds::serial_cap,
     "budget: the most that a serial sum's drift excuses, of the magnitudes"},
    {"storage_ulp", &Thresholds::storage_ulp, "budget: where sound kernels store a 16-bit value, in ULP"},
    {"small_ulp", &Thresholds::small_ulp,
     "budget: up to this many ULP at the typical magnitude is warn, not fail"},
    {"bias_ulp", &Thresholds::bias_ulp,
     "budget: mean error toward zero that means truncation; 0 turns it off"},
    {"rtol", &Thresholds::rtol, "tolerance: relative part"},
    {"atol", &Thresholds::atol, "tolerance: absolute part"},
    {"max_ulp", &Thresholds::max_ulp, "ulp: the limit"},
}};

/// rtol and atol are those of torch.testing.assert_close, which has none for fp8. In fp32 and fp64, library
/// functions and reciprocals have a bias of their own, so a bias there proves no truncation.
Thresholds built_in(DType dtype) {
  switch (dtype) {
    case DType::fp64: return {.bias_ulp = 0, .rtol = 1e-7, .atol = 1e-7, .max_ulp = 4};
    case DType::fp32: return {.bias_ulp = 0, .rtol = 1.3e-6, .atol = 1e-5, .max_ulp = 4};
    case DType::fp16: return {.rtol = 1e-3, .atol = 1e-5};
    case DType::bf16: return {.rtol = 1.6e-2, .atol = 1e-5};
    default: return {.small_ulp = 2, .rtol = ulp(dtype, 1), .atol = ulp(dtype, 0)};
  }
}

std::pair<double Thresholds::*, double> parse_override(const std::string& name, std::optional<double> value) {
  std::vector<std::string> names;
  names.reserve(kFields.size());
  for (const ThresholdField& field : kFields) names.emplace_back(field.name);
  const ThresholdField& field = kFields.at(choose(name, names, "threshold"));
  if (!value || !std::isfinite(*value) || *value < 0)
    reject("{} must be a finite number, 0 or more", field.name);
  return {field.member, *value};
}

}  // namespace

std::span<const ThresholdField> threshold_fields() { return kFields; }

std::vector<DType> float_dtypes() {
  std::vector<DType> dtypes = all_dtypes();
  std::erase_if(dtypes, [](DType dtype) { return !is_float(dtype); });
  return dtypes;
}

class ThresholdTable::FileReader {
 public:
  explicit FileReader(ThresholdTable& table) : table_(table) {}

  void read(const std::filesystem::path& file) {
    try {
      each_member(parse_json(read_text(file), refuse_repeated_keys()),
                  [&](const std::string& key, const Json& value) { section(key, value); });
    } catch (const Error& error) {
      reject("{}: {}{}. `opcheck thresholds --json FILE` writes a valid file to start from", file.string(),
             place_.empty() ? "" : "at " + join(place_, " > ") + ": ", error.what());
    }
  }

 private:
  /// JSON parsers keep the last of two equal keys, which would silently drop the first.
  static Json::parser_callback_t refuse_repeated_keys() {
    return
        [open = std::vector<std::set<std::string>>()](int, Json::parse_event_t event, Json& parsed) mutable {
          if (event == Json::parse_event_t::object_start) open.emplace_back();
          if (event == Json::parse_event_t::object_end) open.pop_back();
          if (event == Json::parse_event_t::key &&
              !open.back().insert(lowercase(parsed.get<std::string>())).second) {
            reject("the key '{}' stands twice in one object", parsed.get<std::string>());
          }
          return true;
        };
  }

  template <class Visit>
  void each_member(const Json& object, Visit visit) {
    if (!object.is_object()) reject("expected an object in braces");
    for (const auto& item : object.items()) {
      place_.push_back(item.key());
      visit(item.key(), item.value());
      place_.pop_back();
    }
  }

  void section(const std::string& key, const Json& value) {
    const std::size_t which = choose(key, {"schema", "dtypes", "operators"}, "key");
    if (which == 0 && value != kSchema)
      reject("this opcheck reads schema {}, not {}", kSchema, json_text(value).substr(0, 20));
    if (which == 1) by_dtype("", value);
    if (which != 2) return;
    each_member(value, [&](const std::string& op, const Json& dtypes) {
      for (const Spelling* spelling : find_typed_name(op)) by_dtype(spelling->op->name, dtypes);
    });
  }

  /// Thresholds may also stand directly in the object, where they count for all dtypes.
  void by_dtype(const std::string& op, const Json& dtypes) {
    each_member(dtypes, [&](const std::string& key, const Json& value) {
      if (!value.is_object()) return add(op, "", key, value);
      std::vector<std::string> names{"all"};
      for (const DType dtype : float_dtypes()) names.emplace_back(name(dtype));
      const auto dtype = parse_dtype(key);
      const std::size_t which = choose(dtype ? name(*dtype) : key, names, "floating-point dtype");
      each_member(value, [&](const std::string& field, const Json& number) {
        add(op, which == 0 ? "" : names[which], field, number);
      });
    });
  }

  void add(const std::string& op, const std::string& dtype, const std::string& field, const Json& number) {
    std::optional<double> value;
    if (number.is_number()) value = number.get<double>();
    table_.overrides_[{op, dtype}].push_back(parse_override(field, value));
  }

  ThresholdTable& table_;
  std::vector<std::string> place_;
};

ThresholdTable::ThresholdTable(const std::filesystem::path& file,
                               const std::vector<std::string>& assignments) {
  if (!file.empty()) FileReader(*this).read(file);
  for (const std::string& assignment : assignments) {
    const auto [name, value] = split_assignment(assignment, "--set");
    assigned_.push_back(parse_override(name, parse_real(value)));
  }
}

Thresholds ThresholdTable::get(const std::string& op, DType dtype) const {
  if (!is_float(dtype)) return {};
  Thresholds thresholds = built_in(dtype);
  const auto apply = [&](const Overrides& overrides) {
    for (const auto& [member, value] : overrides) thresholds.*member = value;
  };
  for (const std::string& which_op : {std::string(), op}) {
    for (const std::string& which_dtype : {std::string(), std::string(name(dtype))}) {
      if (const auto found = overrides_.find({which_op, which_dtype}); found != overrides_.end())
        apply(found->second);
    }
  }
  apply(assigned_);
  return thresholds;
}

std::vector<std::string> ThresholdTable::operators() const {
  std::vector<std::string> names;
  for (const auto& [key, overrides] : overrides_) {
    if (!key.first.empty() && (names.empty() || names.back() != key.first)) names.push_back(key.first);
  }
  return names;
}

}  // namespace opcheck
