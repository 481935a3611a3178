// The two tables of msProbe's acc_check: UTF-8 with a byte-order mark, CRLF, and a space in an unused cell.

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cfloat>
#include <map>

#include "base/name_table.hpp"
#include "base/text.hpp"
#include "dumps/msprobe/context.hpp"
#include "judge/legacy/legacy.hpp"
#include "report/check/views.hpp"
#include "report/csv.hpp"
#include "runner/filters.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

constexpr std::string_view kResultHeader =
    "\xef\xbb\xbf"
    "API name,Forward Test Success,Backward Test Success,Message\r\n";
constexpr std::string_view kDetailsHeader =
    "\xef\xbb\xbf"
    "API Name,Bench Dtype,DEVICE Dtype,Shape,余弦相似度,最大绝对误差,双百指标,双千指标,双万指标,"
    "二进制一致错误率,误差均衡性,均方根误差,小值域错误占比,相对误差最大值,相对误差平均值,inf/nan错误率,"
    "相对误差错误率,绝对误差错误率,ULP误差最大值,ULP误差平均值,ULP误差大于阈值占比,Status,Message\r\n";
constexpr std::size_t kColumnsBetweenNameAndStatus = 20;

std::string status(Verdict verdict) {
  constexpr std::array<const char*, 5> kWords = {"pass", "warning", "error", "SKIP", "error"};
  return kWords.at(static_cast<std::size_t>(verdict));
}

std::string torch_dtype(const std::string& dtype) {
  if (dtype == "fp8_e4m3") return "torch.float8_e4m3fn";
  if (dtype == "bf16") return "torch.bfloat16";
  return dtype.starts_with("fp") ? "torch.float" + dtype.substr(2) : "torch." + dtype;
}

std::string python_tuple(const Shape& shape) {
  const std::string list = to_string(shape);
  return fmt::format("({}{})", list.substr(1, list.size() - 2), shape.size() == 1 ? "," : "");
}

/// As in msProbe, the columns of the tests after the one that decides stay unused.
std::vector<std::string> measure_cells(const OutputDetails& d) {
  const DType dtype = parse_dtype(d.dtype).value();
  const bool real = is_float(dtype);
  const bool narrow = has_loose_limits(dtype);
  const bool benchmark = real && dtype != DType::fp64;
  const bool has_cosine = element_count(d.shape) > 1 && std::min(d.largest, d.largest_exact) > DBL_EPSILON;
  const int steps = msprobe_ruling(d, false).steps;
  const auto cell = [](bool used, double value) { return used ? fmt::format("{:.14f}", value) : " "; };
  return {torch_dtype(real ? "fp64" : d.dtype),
          torch_dtype(d.dtype),
          text_cell(python_tuple(d.shape)),
          cell(steps >= 1 && has_cosine, d.cosine),
          cell(steps >= 2, d.max_abs),
          cell(steps >= 3 && narrow, d.within_1e2),
          cell(steps >= (narrow ? 4 : 3), d.within_1e3),
          cell(steps >= 3 && !narrow, d.within_1e4),
          cell(!real, d.mismatch),
          cell(benchmark, d.balance),
          cell(benchmark, d.rmse),
          cell(benchmark, d.small_wrong),
          cell(benchmark, d.max_rel),
          cell(benchmark, d.mean_rel)};
}

std::string message_of(const Result& result) {
  if (!result.generated_inputs) return result.message;
  return result.message + (result.message.empty() ? "" : ". ") + "Made from generated inputs";
}

struct RowName {
  std::string table;  ///< There is one for each dump.json and backend
  std::string api;
};

RowName row_name(const Result& result) {
  const std::string name = entry_name(result.id);
  const msprobe::EntryName entry(name);
  const bool from_msprobe = !entry.direction.empty() || name.ends_with(".json");
  std::string api = from_msprobe ? name : result.id;
  if (entry.direction == "forward" || entry.direction == "backward")
    api.erase(api.rfind("." + entry.direction), entry.direction.size() + 1);
  return {(from_msprobe ? result.id.substr(0, result.id.size() - name.size()) : "") + result.backend, api};
}

/// For each row, the positions of its results: those of a call's forward and backward entries.
using Rows = std::vector<std::vector<std::size_t>>;

void write_results(const PackedResults& results, const Rows& rows, const Sink& sink) {
  sink(kResultHeader);
  for (const std::vector<std::size_t>& row : rows) {
    std::vector<std::string> cells{text_cell(row_name(results[row[0]]).api), " ", " "};
    std::vector<std::string> messages;
    for (const std::size_t position : row) {
      const Result result = results[position];
      cells[result.backward ? 2 : 1] = status(result.verdict);
      if (std::string message = message_of(result); !message.empty()) messages.push_back(std::move(message));
    }
    if (!messages.empty()) cells.push_back(text_cell(join(messages, ". ")));
    sink(join(cells, ",") + "\r\n");
  }
}

void write_details(const PackedResults& results, const Rows& rows, const Sink& sink) {
  sink(kDetailsHeader);
  for (const std::vector<std::size_t>& row : rows) {
    for (const std::size_t position : row) {
      const Result result = results[position];
      for (std::size_t i = 0; i < std::max<std::size_t>(result.details.size(), 1); ++i) {
        const bool measured = i < result.details.size();
        std::vector<std::string> cells =
            measured ? measure_cells(result.details[i]) : std::vector<std::string>();
        cells.resize(kColumnsBetweenNameAndStatus, " ");
        sink(fmt::format(
            "{},{},{},{}\r\n",
            text_cell(fmt::format("{}.{}.output.{}", row_name(result).api, direction_of(result), i)),
            join(cells, ","), status(measured ? result.details[i].verdict : result.verdict),
            text_cell(message_of(result))));
      }
    }
  }
}

/// Names come from the dump, so only letters and digits of them may reach a path.
std::string folder_name(std::string place) {
  std::ranges::replace_if(
      place, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return place;
}

}  // namespace

std::vector<MsprobeTables> msprobe_tables(const PackedReport& report) {
  std::map<std::string, Rows> tables;
  memory::NameTable<std::size_t> row_numbers;  // From 1
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    const Result result = report.results[i];
    // msProbe has no rows for modules. Those that were checked get one, or their failures would be lost.
    if (result.verdict == Verdict::skip && msprobe::EntryName(entry_name(result.id)).is_module) continue;
    const RowName name = row_name(result);
    Rows& rows = tables[name.table];
    std::size_t& number = row_numbers[fmt::format("{} {}{}", name.table.size(), name.table, name.api)];
    if (number == 0) {
      rows.emplace_back();
      number = rows.size();
    }
    rows[number - 1].push_back(i);
  }
  if (tables.empty()) tables[""] = {};
  std::vector<MsprobeTables> all;
  for (auto& [table, listed] : tables) {
    std::string folder = tables.size() > 1 ? folder_name(table) : "";
    while (std::ranges::count(all, folder, &MsprobeTables::folder) > 0) folder += '_';
    const auto rows = std::make_shared<const Rows>(std::move(listed));
    all.push_back({folder, [&report, rows](const Sink& sink) { write_results(report.results, *rows, sink); },
                   [&report, rows](const Sink& sink) { write_details(report.results, *rows, sink); }});
  }
  return all;
}

}  // namespace opcheck
