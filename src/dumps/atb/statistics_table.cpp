#include "dumps/atb/statistics_table.hpp"

#include <algorithm>
#include <map>

#include "base/csv_cells.hpp"
#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "dumps/atb/tracing.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

using Row = std::map<std::string, std::string>;

Row row_of(const std::vector<std::string>& heading, std::string_view line) {
  const std::vector<std::string> cells = csv_cells(line);
  Row row;
  for (std::size_t i = 0; i < std::min(cells.size(), heading.size()); ++i) row[heading[i]] = cells[i];
  return row;
}

const std::string& cell(const Row& row, const std::string& column) {
  const auto found = row.find(column);
  if (found == row.end()) reject("it has no '{}'", column);
  return found->second;
}

/// The id 2_0 and the name Layer/Attention give 2_Layer/0_Attention.
std::vector<std::string> folders_of(const Row& row) {
  std::vector<std::string> folders = split(cell(row, "Op Id"), '_');
  const std::vector<std::string> names = split(cell(row, "Op Name"), '/');
  if (folders.empty() || names.size() != folders.size()) reject("its 'Op Id' does not fit its 'Op Name'");
  for (std::size_t i = 0; i < names.size(); ++i) folders[i] += fmt::format("_{}", names[i]);
  return folders;
}

TensorSource source_of(const Row& row, const fs::path& file) {
  const std::optional<DType> dtype = parse_dtype(cell(row, "Dtype"));
  if (!dtype) decline("tensors of {} are not supported", cell(row, "Dtype"));
  Shape shape;
  for (const std::string& extent : split(cell(row, "Shape"), 'x'))
    shape.push_back(parse_integer(extent).value_or(-1));
  element_count(shape);
  const auto figure = [&](const char* column) { return parse_real(cell(row, column)); };
  return {file.string(), []() -> Tensor { nothing_to_check("only statistics of its tensors were saved"); },
          std::make_shared<Statistics>(
              Statistics{*dtype, shape, figure("Min"), figure("Max"), figure("Mean"), figure("Norm")}),
          false};
}

struct Listed {
  Call call;
  std::size_t last_line = 0;
};

void add_row(const Row& row, const fs::path& file, const std::string& prefix, Listed& listed) {
  std::vector<std::string> folders = folders_of(row);
  Call& call = listed.call;
  call.is_traced = true;
  call.obstacle = {Verdict::skip, "only statistics of its tensors were saved", true};
  call.id = prefix + join(folders, "/");
  call.op_name = call.dump_name = split(cell(row, "Op Name"), '/').back();
  folders.pop_back();
  if (!folders.empty()) call.parent = prefix + join(folders, "/");
  call.origin.module = join(folders, ".");
  call.origin.step = call.token = number_after("", cell(row, "Execution Count"));
  const std::string& process = cell(row, "Device and PID");
  call.origin.rank = number_after("", process.substr(0, process.find('_')));
  call.kind = atb::kind_of(call.dump_name,
                           !call.dump_name.ends_with("Operation") && !call.dump_name.ends_with("Kernel"));
  const bool is_input = cell(row, "Input/Output") == "input";
  const std::string name = fmt::format("{}tensor{}", is_input ? "in" : "out", cell(row, "Index"));
  call.trace(is_input ? call.traced_inputs : call.traced_outputs, name, [&] {
    return TracedTensor{name, source_of(row, file)};
  });
}

}  // namespace

bool is_atb_statistics(const fs::path& file) {
  if (file.filename() != "statistic.csv") return false;
  std::vector<std::string> lines;
  if (attempt([&] { lines = split(read_text(file), '\n'); }) || lines.size() < 2) return false;
  const std::vector<std::string> heading = csv_cells(lines[0]);
  return row_of(heading, lines[1]).contains("Op Id") &&
         std::ranges::none_of(lines, [](const std::string& line) { return line.ends_with(".bin"); });
}

void read_atb_statistics(const fs::path& file, const std::string& prefix, const DumpHints&, DumpSink& dump) {
  const std::vector<std::string> lines = split(read_text(file), '\n');
  const std::vector<std::string> heading = csv_cells(lines.at(0));
  std::map<std::string, Listed> by_id;
  for (std::size_t number = 1; number < lines.size(); ++number) {
    if (lines[number].empty()) continue;
    const std::optional<Obstacle> obstacle = attempt([&] {
      const Row row = row_of(heading, lines[number]);
      cell(row, heading.back());
      Listed& listed = by_id[join(folders_of(row), "/")];
      listed.last_line = number;
      add_row(row, file, prefix, listed);
    });
    if (!obstacle) continue;
    by_id[std::to_string(number)] = {gap_in_dump(fmt::format("{}statistic.csv:{}", prefix, number + 1),
                                                 fmt::format("{}, line {}: {}. Copy or capture it again",
                                                             file.string(), number + 1, obstacle->message)),
                                     number};
  }
  // A graph's outputs are listed after its operations.
  std::map<std::size_t, Listed*> in_order;
  for (auto& [id, listed] : by_id) in_order[listed.last_line] = &listed;
  for (const auto& [line, listed] : in_order) dump.add(std::move(listed->call));
  dump.statistics_only = true;
}

}  // namespace opcheck
