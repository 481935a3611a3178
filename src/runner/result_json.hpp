#pragma once

// A result as the JSON report and the journal hold it.

#include <filesystem>

#include "base/json.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// The version of every JSON document that opcheck writes.
constexpr int kJsonSchema = 1;

OrderedJson result_json(const Result& result);

/// The reverse, apart from the origin and the rerun command. An Error, with the cause alone, for other JSON.
Result result_from_json(const OrderedJson& json);

/// A check's JSON report, whose results are parsed one at a time. Errors give the cause alone.
class SavedCheck {
 public:
  explicit SavedCheck(const std::filesystem::path& file);
  SavedCheck(const SavedCheck&) = delete;
  SavedCheck& operator=(const SavedCheck&) = delete;

  /// Everything but the results.
  [[nodiscard]] const Json& document() const { return document_; }

  [[nodiscard]] std::vector<Result> results(const std::function<Result(const Json&)>& convert) const;

 private:
  std::string text_;
  std::vector<JsonPart> items_;
  Json document_;
};

inline std::string_view direction_of(const Result& result) {
  return result.backward ? "backward" : "forward";
}

inline OrderedJson or_null(const std::string& text) {
  return text.empty() ? OrderedJson() : OrderedJson(text);
}

}  // namespace opcheck
