#include "base/strict_json.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

constexpr std::array<std::string_view, 7> kKindNames = {
    "null",           "true or false",      "a whole number",     "a number",
    "text in quotes", "a list in brackets", "an object in braces"};

}  // namespace

class StrictJson::Builder {
 public:
  Builder(std::string_view text, std::string file) : text_(text) {
    root_.file_ = std::make_shared<const std::string>(std::move(file));
  }

  StrictJson build() {
    root_.placed([&] {
      try {
        read_json_tokens(text_, [&](const JsonToken& token) { add(token); });
      } catch (const JsonSyntaxError& error) {
        StrictJson& place = open_.empty() ? root_ : *open_.back().value;
        place.line_ = static_cast<int>(error.line);
        place.refuse(fmt::format(
            "it is not valid JSON ({}). Look for a missing or extra comma, quote or bracket", error.cause));
      }
    });
    return std::move(root_);
  }

 private:
  /// An object or a list whose end has not been read yet.
  struct Open {
    StrictJson* value;
    std::set<std::string> keys;
  };

  void add(const JsonToken& token) {
    if (token.kind == JsonToken::Kind::end) return open_.pop_back();
    StrictJson& value = open_.empty() ? root_ : add_child(token);
    assign(value, value.placed([&] { return json_of(token); }));
    if (value.is(Kind::object) || value.is(Kind::list)) open_.push_back({&value, {}});
  }

  StrictJson& add_child(const JsonToken& token) {
    StrictJson& parent = *open_.back().value;
    const bool is_member = parent.is(Kind::object);
    const std::string step = is_member ? std::string(token.key) : std::to_string(parent.children_.size());
    StrictJson& value = parent.children_.emplace_back();
    value.file_ = root_.file_;
    value.key_ = token.key;
    value.line_ = line_at(is_member ? token.key_offset : token.end_offset);
    const std::string path = parent.path_.empty() ? step : fmt::format("{} > {}", parent.path_, step);
    // Every value holds its path, so a long key would be copied once for each value below it.
    constexpr std::size_t kLongestPath = 300;
    value.path_ = path.size() > kLongestPath ? path.substr(0, kLongestPath) + "..." : path;
    if (is_member && !open_.back().keys.insert(step).second)
      value.refuse(fmt::format("the key '{}' stands twice in one object. Remove one", step));
    return value;
  }

  static void assign(StrictJson& value, const Json& json) {
    const bool is_beyond_int64 =
        json.is_number_unsigned() && !std::in_range<std::int64_t>(json.get<std::uint64_t>());
    if (json.is_number_float() || is_beyond_int64) {
      value.kind_ = Kind::real;
      value.real_ = json.get<double>();
    } else if (json.is_number()) {
      value.kind_ = Kind::integer;
      value.integer_ = json.get<std::int64_t>();
    } else if (json.is_boolean()) {
      value.kind_ = Kind::boolean;
      value.integer_ = json.get<bool>() ? 1 : 0;
    } else if (json.is_string()) {
      value.kind_ = Kind::string;
      value.text_ = json.get<std::string>();
    } else if (json.is_structured()) {
      value.kind_ = json.is_object() ? Kind::object : Kind::list;
    }
  }

  /// For offsets in rising order.
  int line_at(std::size_t offset) {
    line_ += static_cast<int>(std::ranges::count(text_.substr(counted_, offset - counted_), '\n'));
    counted_ = offset;
    return line_;
  }

  std::string_view text_;
  std::size_t counted_ = 0;
  int line_ = 1;
  StrictJson root_;
  std::vector<Open> open_;
};

StrictJson StrictJson::read(const std::filesystem::path& file) {
  std::string text;
  try {
    text = read_text(file);
  } catch (const Error& error) {
    reject("{}: {}", file.string(), error.what());
  }
  return parse(text, file.string());
}

StrictJson StrictJson::parse(std::string_view text, std::string file) {
  return Builder(text, std::move(file)).build();
}

void StrictJson::refuse(std::string_view cause) const {
  throw Refusal(with_zeros_spelled(
      fmt::format("{}:{}: {}{}", *file_, line_, path_.empty() ? "" : "at " + path_ + ": ", cause)));
}

void StrictJson::require(Kind kind) const {
  if (is(kind)) return;
  const bool quoted = is(Kind::string) && kind != Kind::list && kind != Kind::object &&
                      (parse_real(text_) || text_ == "true" || text_ == "false");
  refuse(fmt::format("expected {}, but found {}{}", kKindNames.at(static_cast<std::size_t>(kind)),
                     is(Kind::real) ? fmt::format("the number {}", real_)
                                    : std::string(kKindNames.at(static_cast<std::size_t>(kind_))),
                     quoted ? ". Leave out the quotes" : ""));
}

bool StrictJson::flag() const {
  require(Kind::boolean);
  return integer_ != 0;
}

std::int64_t StrictJson::integer() const {
  // JSON has one kind of number, so 1e3 and 2.0 are whole too.
  if (is(Kind::real) && std::abs(real_) < 0x1p53 && real_ == std::floor(real_))
    return static_cast<std::int64_t>(real_);
  require(Kind::integer);
  return integer_;
}

double StrictJson::real() const {
  if (is(Kind::integer)) return static_cast<double>(integer_);
  if (is(Kind::string)) {
    if (const auto number = parse_real(text_); number && !std::isfinite(*number)) return *number;
  }
  require(Kind::real);
  return real_;
}

const std::string& StrictJson::text() const {
  require(Kind::string);
  return text_;
}

const std::vector<StrictJson>& StrictJson::items() const {
  require(Kind::list);
  return children_;
}

const std::vector<StrictJson>& StrictJson::entries() const {
  require(Kind::object);
  return children_;
}

const std::vector<StrictJson>& StrictJson::members() const {
  std::set<std::string> seen;
  for (const StrictJson& member : entries()) {
    if (!seen.insert(lowercase(member.key_)).second)
      member.refuse(fmt::format("the key '{}' stands twice in one object. Remove one", member.key_));
  }
  return children_;
}

void StrictJson::allow_only(const std::vector<std::string>& known) const {
  for (const StrictJson& member : members()) {
    if (path_.empty() && lowercase(member.key_) == "$schema") {
      member.require(Kind::string);
    } else if (std::ranges::find(known, lowercase(member.key_)) == known.end()) {
      member.refuse(fmt::format("unknown key '{}'.{} The choices are {}", member.key_,
                                suggestion(member.key_, known), join(known, ", ")));
    }
  }
}

const StrictJson* StrictJson::find(std::string_view name) const {
  const auto found =
      std::ranges::find(entries(), name, [](const StrictJson& member) { return lowercase(member.key_); });
  return found == children_.end() ? nullptr : &*found;
}

const StrictJson& StrictJson::at(std::string_view name) const {
  const StrictJson* member = find(name);
  if (member == nullptr) refuse(fmt::format("the key '{}' is missing. Add it", name));
  return *member;
}

std::size_t StrictJson::one_of(const std::vector<std::string>& known, std::string_view what) const {
  return placed([&] { return choose(text(), known, what); });
}

}  // namespace opcheck
