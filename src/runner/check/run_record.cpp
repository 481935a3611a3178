#include "runner/check/run_record.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <cstring>
#include <fstream>
#include <map>

#include "base/text.hpp"
#include "dumps/graph/graph.hpp"
#include "judge/thresholds.hpp"

namespace opcheck {
namespace {

std::string values_of(const ThresholdTable& table, const std::string& op) {
  std::string text;
  for (const DType dtype : float_dtypes()) {
    const Thresholds thresholds = table.get(op, dtype);
    for (const ThresholdField& field : threshold_fields())
      text += fmt::format("{} ", thresholds.*field.member);
  }
  return text;
}

std::string digest_of_thresholds(const Options& options) {
  const ThresholdTable table(options.thresholds, options.threshold_overrides);
  const std::string common = values_of(table, "");
  std::string all = common;
  for (const std::string& op : table.operators()) {
    if (const std::string own = values_of(table, op); own != common) all += op + own;
  }
  return all == values_of(ThresholdTable({}, {}), "") ? Settings().thresholds
                                                      : fmt::format("{:016x}", stable_hash(all));
}

/// A word at a time, since stable_hash would take longer than the check.
std::uint64_t hash_of_elements(const Tensor& tensor, std::uint64_t hash) {
  const Tensor dense = tensor.contiguous();
  std::string_view bytes(reinterpret_cast<const char*>(dense.data()), dense.size() * size_of(dense.dtype()));
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32U;
  }
  return stable_hash(bytes, hash);
}

}  // namespace

Settings settings_of(const Options& options) {
  Settings settings{lowercase(options.standard), lowercase(options.reference), digest_of_thresholds(options)};
  if (const std::optional<DType> dtype = parse_dtype(options.dtype)) settings.dtype = name(*dtype);
  settings.seed = options.seed;
  return settings;
}

Settings settings_in(const RunInfo& report, std::string thresholds) {
  return {report.standard, report.reference, std::move(thresholds),
          report.dtype.empty() ? Settings().dtype : report.dtype, report.seed};
}

std::string difference(const Settings& theirs, const Settings& ours) {
  std::vector<std::string> parts;
  const auto compare = [&](std::string_view option, auto Settings::*member) {
    if (theirs.*member != ours.*member)
      parts.push_back(fmt::format("{} {}, not {}", option, theirs.*member, ours.*member));
  };
  compare("--standard", &Settings::standard);
  compare("--reference", &Settings::reference);
  compare("--dtype", &Settings::dtype);
  compare("--seed", &Settings::seed);
  if (theirs.thresholds != ours.thresholds) parts.emplace_back("other thresholds (--thresholds or --set)");
  return join(parts, "; ");
}

Call keeping_inputs(Call call) {
  for (auto& [name, source] : call.inputs) {
    source.load = [load = std::move(source.load), kept = std::make_shared<std::optional<Tensor>>()] {
      return *kept ? **kept : kept->emplace(load());
    };
  }
  return call;
}

std::string digest_of_inputs(const Call& call) {
  if (call.op == nullptr) return "";
  std::uint64_t hash = stable_hash(fmt::format("{} {}", call.op->name, to_string(call.attributes)));
  const auto broken = attempt([&] {
    if (call.graph) {
      hash = stable_hash(std::to_string(graph::hash_of_steps(*call.graph->graph)), hash);
      for (const graph::Value& value : call.graph->graph->values) {
        if (value.constant) hash = hash_of_elements(value.constant->load(), hash);
      }
    }
    for (const auto& [input, source] : call.inputs) {
      hash = stable_hash(input, hash);
      if (!source.saved) {
        hash = stable_hash(recorded_statistics(source), hash);
        continue;
      }
      const Tensor tensor = source.load();
      hash = stable_hash(fmt::format("{} {}", name(tensor.dtype()), to_string(tensor.shape())), hash);
      hash = hash_of_elements(tensor, hash);
    }
  });
  return broken ? "" : fmt::format("{:012x}", hash >> 16U);
}

std::string recorded_statistics(const TensorSource& source) {
  if (!source.statistics) return "";
  const Statistics& s = *source.statistics;
  return fmt::format("{} {} {} {} {} {};", name(s.dtype), to_string(s.shape), s.min.value_or(0),
                     s.max.value_or(0), s.mean.value_or(0), s.norm.value_or(0));
}

std::string processor_name() {
  std::map<std::string, std::string> facts;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (const std::size_t colon = line.find(':'); colon != std::string::npos)
      facts.emplace(trimmed(line.substr(0, colon)), trimmed(line.substr(colon + 1)));
  }
  utsname system{};
  uname(&system);
  std::string text = facts.contains("model name") ? facts["model name"] : system.machine;
  // Virtual machines give many generations one name, and Arm's processors have only numbers.
  if (facts.contains("cpu family"))
    text += fmt::format(" (family {}, model {})", facts["cpu family"], facts["model"]);
  if (facts.contains("CPU part"))
    text += fmt::format(" (implementer {}, part {})", facts["CPU implementer"], facts["CPU part"]);
  return text;
}

}  // namespace opcheck
