#include "base/strict_json.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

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

/// The parser tells of no positions, so its input keeps count.
struct LineCount {
  int current = 1;
  int of_last_token = 1;  ///< The parser reads one character beyond a number, which may end the line
};

struct CountingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  bool operator==(const CountingIterator& other) const { return at == other.at; }
  CountingIterator& operator++() {
    if (*at == '\n') ++lines->current;
    if (*at != '\n' && *at != '\r' && *at != ' ') lines->of_last_token = lines->current;
    ++at;
    return *this;
  }

  const char* at;
  LineCount* lines;
};

class StrictJson::Builder final : public Json::json_sax_t {
 public:
  explicit Builder(std::string file) { root_.file_ = std::make_shared<const std::string>(std::move(file)); }

  StrictJson build(std::string_view text) {
    const std::string strict = root_.placed([&] { return with_non_finite_quoted(text); });
    Json::sax_parse(CountingIterator{strict.data(), &lines_},
                    CountingIterator{strict.data() + strict.size(), &lines_}, this,
                    Json::input_format_t::json, true, true);
    return std::move(root_);
  }

  bool null() override { return add(Kind::null, 0); }
  bool boolean(bool value) override { return add(Kind::boolean, value ? 1 : 0); }
  bool number_integer(std::int64_t value) override { return add(Kind::integer, value); }
  bool number_unsigned(std::uint64_t value) override {
    const bool fits = value <= static_cast<std::uint64_t>(std::numeric_limits<std::int64_t>::max());
    return fits ? number_integer(static_cast<std::int64_t>(value))
                : number_float(static_cast<double>(value), "");
  }
  bool number_float(double value, const std::string& /*text*/) override {
    next(Kind::real).real_ = value;
    return true;
  }
  bool string(std::string& value) override {
    next(Kind::string).text_ = value;
    return true;
  }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*count*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*count*/) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    StrictJson& member = child(name);
    member.key_ = name;
    if (!open_.back().keys.insert(name).second)
      member.refuse(fmt::format("the key '{}' stands twice in one object. Remove one", name));
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr std::size_t kLongestCause = 200;
    const std::string_view what = error.what();
    const std::size_t dash = what.find(" - ");
    StrictJson& place = open_.empty() ? root_ : *open_.back().value;
    place.line_ = lines_.of_last_token;
    place.refuse(fmt::format(
        "it is not valid JSON ({}). Look for a missing or extra comma, quote or bracket",
        what.substr(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2, kLongestCause)));
  }

 private:
  struct Open {
    StrictJson* value;
    std::set<std::string> keys;
  };

  StrictJson& child(const std::string& step) {
    StrictJson& parent = *open_.back().value;
    StrictJson& value = parent.children_.emplace_back();
    value.file_ = root_.file_;
    value.line_ = lines_.of_last_token;
    const std::string path = parent.path_.empty() ? step : fmt::format("{} > {}", parent.path_, step);
    // Every value holds its path, so a long key would be copied once for each value below it.
    constexpr std::size_t kLongestPath = 300;
    value.path_ = path.size() > kLongestPath ? path.substr(0, kLongestPath) + "..." : path;
    return value;
  }

  StrictJson& next(Kind kind) {
    StrictJson* parent = open_.empty() ? nullptr : open_.back().value;
    StrictJson& value = parent == nullptr        ? root_
                        : parent->is(Kind::list) ? child(std::to_string(parent->children_.size()))
                                                 : parent->children_.back();
    value.kind_ = kind;
    return value;
  }

  bool add(Kind kind, std::int64_t value) {
    next(kind).integer_ = value;
    return true;
  }

  bool open(Kind kind) {
    open_.push_back({&next(kind), {}});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  StrictJson root_;
  std::vector<Open> open_;
  LineCount lines_;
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
  return Builder(std::move(file)).build(text);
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
