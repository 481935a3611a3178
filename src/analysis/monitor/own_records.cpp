// The monitor.jsonl of opcheck's Python hook. docs/monitor.md describes it.

#include <algorithm>
#include <fstream>

#include "analysis/monitor/history.hpp"
#include "base/errors.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace opcheck::monitor {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;

int small_number(const Json& value, std::string_view what) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > INT32_MAX)
    reject("its {} is not a number from 0", what);
  return value.get<int>();
}

class RecordReader {
 public:
  RecordReader(const fs::path& file, const std::string& header, History& history)
      : run_(file.parent_path().string()), history_(history) {
    try {
      const Json json = parse_json(header);
      if (member(json, "format") != "opcheck-monitor")
        reject("its first line is not the header that opcheck.monitor writes");
      if (const int version = small_number(member(json, "version"), "version"); version != kVersion)
        reject("it is in version {} of the format, and this opcheck reads version {}. Upgrade opcheck",
               version, kVersion);
      rank_ = small_number(member(json, "rank"), "rank");
    } catch (const Error& error) {
      reject("{}: {}", file.string(), error.what());
    }
  }

  void read(const Json& record) {
    const Json& kind = member(record, "record");
    if (kind == "series") return read_series(record);
    if (kind == "step") return read_step(record);
    if (kind == "note" && member(record, "text").is_string())
      history_.notes.push_back(record["text"].get<std::string>());
    if (!kind.is_string()) reject("it has no member 'record'");
  }

 private:
  void read_series(const Json& record) {
    if (!member(record, "kind").is_string() || !member(record, "name").is_string())
      reject("it lacks its kind or name");
    const auto known = std::ranges::find(kind_names(), record["kind"].get<std::string>());
    const Kind kind =
        known == kind_names().end() ? Kind::other : static_cast<Kind>(known - kind_names().begin());
    series_[small_number(member(record, "id"), "id")] =
        &history_.track(run_, rank_, kind, record["name"].get<std::string>());
    history_.has_fp16 = history_.has_fp16 || member(record, "dtype") == "fp16";
  }

  void read_step(const Json& record) {
    constexpr std::size_t kColumns = 5;
    const int step = small_number(member(record, "step"), "step");
    if (std::exchange(step_, step) != step) order_ = 0;
    if (!member(record, "rows").is_array()) reject("it has no rows");
    for (const Json& row : record["rows"]) {
      if (!row.is_array() || row.size() < kColumns) reject("a row has fewer than {} numbers", kColumns);
      const auto series = series_.find(small_number(row[0], "series"));
      const Figures figures{
          number_of(row[1]), number_of(row[2]), number_of(row[3]), {}, number_of(row[4]), {}};
      if (series == series_.end()) reject("a row is of an unknown series");
      if (!(figures.count > 0) || !figures.min || !figures.max || !figures.norm)
        reject("a row has something other than numbers");
      series->second->add({step, order_++}, figures);
    }
  }

  std::string run_;
  History& history_;
  int rank_ = 0;
  int step_ = -1;
  int order_ = 0;
  std::map<int, Track*> series_;
};

}  // namespace

void read_own_records(const fs::path& file, History& history) {
  std::ifstream stream(file);
  std::string line;
  if (!stream) reject("{}: cannot open it. Check its permissions", file.string());
  if (!std::getline(stream, line)) return history.notes.push_back(fmt::format("{} is empty", file.string()));
  RecordReader reader(file, line, history);
  for (std::int64_t number = 2; std::getline(stream, line); ++number) {
    try {
      if (!trimmed(line).empty()) reader.read(parse_json(line));
    } catch (const Error& error) {
      if (!stream.eof()) {
        history.lose_line(file, number, error.what());
      } else {
        history.notes.push_back(fmt::format(
            "{}: its last line is unfinished, as while training runs or after a kill", file.string()));
      }
    }
  }
}

}  // namespace opcheck::monitor
