#pragma once

// A result as the JSON report and the journal hold it.

#include <filesystem>

#include "base/json.hpp"
#include "base/memory.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// The version of every JSON document that opcheck writes.
constexpr int kJsonSchema = 1;

OrderedJson result_json(const Result& result);
OrderedJson source_json(const SourceLine& source);

/// The reverse, with any "evidence" too. An Error, with the cause alone, for other JSON.
Result result_from_json(const OrderedJson& json);

/// A check's JSON report, whose results are parsed one at a time. Errors give the cause alone.
class SavedCheck {
 public:
  explicit SavedCheck(const std::filesystem::path& file);
  SavedCheck(const SavedCheck&) = delete;
  SavedCheck& operator=(const SavedCheck&) = delete;

  /// Everything but the results.
  [[nodiscard]] const Json& document() const { return document_; }

  void for_each_result(const std::function<void(Result)>& visit) const;

 private:
  memory::LongText text_;
  memory::List<JsonPart> items_;
  Json document_;
};

/// A member that is text. Empty if it is null or absent.
template <class AnyJson>
std::string text_of(const AnyJson& object, const char* key) {
  return object.contains(key) && !object[key].is_null() ? object[key].template get<std::string>() : "";
}

/// The message of the JSON library's exception, without its number.
inline std::string_view cause_of(const Json::exception& error) {
  const std::string_view what = error.what();
  return what.substr(what.find("] ") + 2);
}

/// Of a result, a call, or anything else that has the member `backward`.
template <class Directed>
std::string_view direction_of(const Directed& item) {
  return item.backward ? "backward" : "forward";
}

inline OrderedJson or_null(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

}  // namespace opcheck
