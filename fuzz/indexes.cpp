// The target for the text files that opcheck reads.

#include "analysis/compare/mapping.hpp"
#include "analysis/monitor/history.hpp"
#include "base/text.hpp"
#include "judge/thresholds.hpp"
#include "regression/baseline.hpp"
#include "report/check/views.hpp"
#include "support.hpp"
#include "targets.hpp"
#include "tensor/size_limit.hpp"
#include "tensor/tensor_writer.hpp"

namespace opcheck::fuzz {
namespace {

namespace fs = std::filesystem;

/// Writes the tensors that an index lists, so that a mutated shape still reaches its operator.
void write_listed_tensors(const Json& value, const Scratch& scratch) {
  if (!value.is_structured()) return;
  for (const Json& item : value) write_listed_tensors(item, scratch);
  const Json& file = member(value, "file");
  const Json& data_name = member(value, "data_name");
  if (!file.is_string() && !data_name.is_string()) return;
  std::optional<Tensor> tensor = described_tensor(value);
  if (!tensor) return;
  if (value.contains("strides")) tensor = tensor->reshaped({tensor->size()});
  scratch.write(
      file.is_string() ? file.get<std::string>() : "dump_tensor_data/" + data_name.get<std::string>(),
      std::string(safetensors_bytes("t", *tensor)));
}

void read_as_dump(const fs::path& file) { exercise_dump(file.parent_path()); }

/// A suite may rightly make large tensors while it is read.
void read_as_suite(const fs::path& file) {
  const SizeLimit limit(0);
  exercise_dump(file);
}

void read_as_history(const fs::path& file) { monitor::read_history(file.parent_path()); }

struct Reader {
  const char* file;
  void (*read)(const fs::path&);
};

const std::map<char, Reader>& readers() {
  static const std::map<char, Reader> all = {
      {'n', {"opcheck.jsonl", read_as_dump}},
      {'m', {"dump.json", read_as_dump}},
      {'k', {"stack.json", read_as_dump}},
      {'c', {"construct.json", read_as_dump}},
      {'a', {"statistic.csv", read_as_dump}},
      {'s', {"suite.json", read_as_suite}},
      {'h', {"monitor.jsonl", read_as_history}},
      {'v', {"rank0/actv_0-1.csv", read_as_history}},
      {'b', {"baseline.json", [](const fs::path& file) { baseline_text(read_baseline(file)); }}},
      {'r',
       {"report.json",
        [](const fs::path& file) { rendered(check_document(read_report(file)), ReportFormat::json); }}},
      {'t', {"thresholds.json", [](const fs::path& file) { const ThresholdTable table(file, {}); }}},
      {'p', {"mapping.json", [](const fs::path& file) { compare::read_mapping(file); }}},
  };
  return all;
}

}  // namespace

void indexes(std::string_view bytes) {
  const auto reader = bytes.empty() ? readers().end() : readers().find(bytes[0]);
  if (reader == readers().end()) return;
  const char kind = reader->first;
  const std::string_view text = bytes.substr(1);
  const Scratch scratch;
  if (kind == 'k' || kind == 'c')
    scratch.write("dump.json",
                  R"({"data": {"Functional.relu.0.forward": {}, "Module.a.ReLU.forward.0": {}}})");
  if (kind == 'n' || kind == 'm') {
    for (const std::string& part : kind == 'n' ? split(text, '\n') : std::vector{std::string(text)})
      allowing_refusal([&] { write_listed_tensors(parse_json(part), scratch); });
  }
  scratch.write(reader->second.file, text);
  allowing_refusal([&] { reader->second.read(scratch.path() / reader->second.file); });
}

}  // namespace opcheck::fuzz
