#include "runner/check/journal.hpp"

#include <algorithm>
#include <cstdio>
#include <set>

#include "base/errors.hpp"
#include "base/input_guard.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"
#include "devices/profile.hpp"
#include "dumps/work.hpp"
#include "runner/check/run_record.hpp"
#include "runner/evidence_json.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

constexpr const char* kReplayKey = "replays_depend_on";

std::string hexadecimal(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

template <class Describe>
std::string of_each_tensor(const Call& call, Describe describe) {
  std::string text;
  for (const auto& [name, source] : call.inputs) text += describe(source);
  for (const TensorSource& source : call.outputs) text += describe(source);
  return text;
}

/// Sizes and times tell a changed file without reading it.
std::uint64_t stamp_of(const Call& call) {
  return stable_hash(of_each_tensor(call, [](const TensorSource& source) {
    std::error_code ignored;
    return fmt::format("{} {};", fs::file_size(source.file, ignored),
                       fs::last_write_time(source.file, ignored).time_since_epoch().count());
  }));
}

/// Adds a call to the hash of those before it.
std::uint64_t fingerprint_with(const Call& call, std::uint64_t hash) {
  return stable_hash(
      join({call.id, call.op_name, to_string(call.attributes), of_each_tensor(call, recorded_statistics)},
           "\n"),
      hash);
}

/// All that results depend on. Each key ends the sentence "it was written with another ...".
/// Keys that older journals lack are null where those runs had no choice.
OrderedJson description(const Options& options, std::uint64_t fingerprint,
                        const std::vector<const Backend*>& backends) {
  OrderedJson code;
  for (const Backend* backend : backends) {
    if (backend != nullptr && !backend->fingerprint().empty()) code.push_back(backend->fingerprint());
  }
  std::error_code ignored;
  const std::string thresholds = options.thresholds.empty() ? "" : read_text(options.thresholds);
  const std::string device = is_profile_file(options.device) ? read_text(options.device) : options.device;
  return {{"version of opcheck", version()},
          {"--input", fs::canonical(options.input, ignored).string()},
          {"--attr", options.attributes},
          {"--file-dtype", options.file_dtypes.empty() ? OrderedJson() : OrderedJson(options.file_dtypes)},
          {"--file", options.files.empty() ? OrderedJson() : OrderedJson(options.files)},
          {"--backend", list_items(options.backends)},
          {"--python", options.python == Options().python ? OrderedJson() : OrderedJson(options.python)},
          {"version of a backend's code", code},
          {"--repeat", options.repeat == 1 ? OrderedJson() : OrderedJson(options.repeat)},
          {"--device", device.empty() ? OrderedJson() : OrderedJson(hexadecimal(stable_hash(device)))},
          {"--dtype", options.dtype},
          {"--seed", options.seed},
          {"--details or --output", options.details},
          {"--unique", options.unique},
          {"--sample", options.sample ? OrderedJson(true) : OrderedJson()},
          {"--reference", options.reference},
          {"--mpfr-bits", options.mpfr_bits},
          {"--standard", options.standard},
          {"--thresholds", hexadecimal(stable_hash(thresholds))},
          {"--set", options.threshold_overrides},
          {"--isa", options.instruction_set},
          {"dump or selection of calls", hexadecimal(fingerprint)}};
}

/// Whether `text` is no more than a part of a header that begins as `header` does.
bool is_torn_header(std::string_view text, std::string_view header) {
  header.remove_suffix(1);  // The closing brace, in whose place more may follow
  return header.starts_with(text) || (text.starts_with(header) && text.find('\n') == std::string_view::npos);
}

void require_same_run(std::string_view line, const std::string& header) {
  const Json found = Json::parse(line, nullptr, false);
  const Json& version = member(found, "opcheck_journal");
  if (!version.is_number_integer()) reject("it is not a journal that --resume wrote");
  if (version != Journal::kVersion) reject("it has version {} of the journal's format", version.dump());
  const OrderedJson wanted = OrderedJson::parse(header);
  for (const auto& item : wanted["run"].items()) {
    if (member(member(found, "run"), item.key()) != Json(item.value()))
      reject("it was written with another {}", item.key());
  }
}

/// A journal that is written anew has all of that state in its header.
std::string without_replay_state(std::string_view line) {
  if (line.find(kReplayKey) == std::string::npos) return std::string(line);
  OrderedJson entry = OrderedJson::parse(line);
  entry.erase(kReplayKey);
  return json_line(entry);
}

}  // namespace

OrderedJson journal_json(const Result& result) {
  OrderedJson json = result_json(result);
  if (result.evidence) json["evidence"] = evidence_json(result.evidence);
  return json;
}

std::string digest_of_run(const Options& options, const CallSequence& calls,
                          const std::vector<const Backend*>& backends) {
  // A suite's file says what its inputs are, and opcheck's own dumps name each tensor for its content.
  std::set<std::string> suites;
  const auto name_or_text = [&](const TensorSource& source) {
    if (!source.saved) return std::string();
    const fs::path file = source.file;
    if (lowercase(file.extension().string()) != ".json") return file.filename().string();
    return suites.insert(source.file).second ? read_text(file) : "";
  };
  std::uint64_t hash = stable_hash("");
  calls.for_each([&](std::size_t, const Call& call) {
    hash = stable_hash(of_each_tensor(call, name_or_text), fingerprint_with(call, hash));
  });
  OrderedJson run = description(options, hash, backends);
  for (const char* local : {"--input", "--python", "--isa"}) run.erase(local);
  for (const Backend* backend : backends)
    run["versions"].push_back(backend != nullptr ? backend->version() : "");
  return hexadecimal(stable_hash(json_line(run)));
}

Journal::Journal(const Options& options, const CallSequence& calls,
                 const std::vector<const Backend*>& backends)
    : replay_state_(backends), file_(std::make_unique<AppendedFile>(options.resume)) {
  std::uint64_t fingerprint = stable_hash("");
  calls.for_each([&](std::size_t, const Call& call) {
    calls_.push_back({stamp_of(call)});
    fingerprint = fingerprint_with(call, fingerprint);
  });
  OrderedJson header{{"opcheck_journal", kVersion}, {"run", description(options, fingerprint, backends)}};
  memory::LongText text;
  memory::List<std::string_view> lines;
  try {
    const UnnotedReads its_own;
    if (!fs::is_empty(options.resume)) text = read_long_text(options.resume);
    if (is_torn_header(text, json_line(header))) text.clear();
    for (std::string_view rest = text; !rest.empty();) {
      if (const std::string_view line = trimmed(take_line(rest)); !line.empty()) lines.push_back(line);
    }
    if (!lines.empty()) require_same_run(lines[0], json_line(header));
  } catch (const Error& error) {
    reject("{}: {}. Repeat the command that wrote it, or name a new file to start afresh",
           options.resume.string(), error.what());
  }
  const memory::LongText kept = adopt_all(lines, options.resume);
  require_no_output_is_input();
  header[kReplayKey] = replay_state_.whole();
  OutputFile whole(options.resume);
  whole.write(json_line(header) + "\n");
  whole.write(kept);
  whole.commit();
  file_ = std::make_unique<AppendedFile>(options.resume);
}

memory::LongText Journal::adopt_all(const memory::List<std::string_view>& lines, const fs::path& file) {
  memory::List<std::pair<std::size_t, std::size_t>> adopted;  // Each line, and its call
  std::vector<OrderedJson> state;
  std::size_t first_damaged = lines.size();
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const OrderedJson entry = OrderedJson::parse(lines[i], nullptr, false);
    if (!entry.is_object()) {
      first_damaged = std::min(first_damaged, i);
      continue;
    }
    if (i == 0 || entry.contains(kReplayKey)) state.push_back(entry.value(kReplayKey, OrderedJson()));
    if (const std::optional<std::size_t> call = adopt(entry)) adopted.emplace_back(i, *call);
  }
  const std::optional<std::string> change = replay_state_.adopt(state);
  memory::LongText kept;
  std::size_t dropped = 0;
  for (const auto& [line, call] : adopted) {
    // A damaged line may have named files that the later ones depend on.
    if (calls_[call].has_replay && (change || line > first_damaged)) {
      calls_[call].results = 0;
      ++dropped;
    } else {
      kept += without_replay_state(lines[line]) + "\n";
    }
  }
  if (change && dropped > 0) {
    std::fprintf(stderr, "opcheck: %s: its %zu replayed call(s) are checked again, since %s\n",
                 printable(file.string()).c_str(), dropped, printable(*change).c_str());
  }
  return kept;
}

std::optional<std::size_t> Journal::adopt(const OrderedJson& entry) {
  std::vector<Result> results;
  std::size_t call = 0;
  const auto damage = attempt([&] {
    entry.at("call").get_to(call);
    if (entry.at("files") != hexadecimal(calls_.at(call).stamp)) return;
    for (const OrderedJson& result : entry.at("results")) {
      results.push_back(result_from_json(result));
      // The first journals do not say whether a skipped call had something to check.
      if (results.back().verdict == Verdict::skip && !result.contains("unchecked"))
        calls_[call].is_incomplete = true;
    }
  });
  if (damage || results.empty() || calls_[call].results > 0) return std::nullopt;
  calls_[call].first_result = earlier_.size();
  calls_[call].results = results.size();
  for (Result& result : results) {
    if (result.backend != kCaptured) calls_[call].has_replay = true;
    earlier_.push_back(std::move(result));
  }
  return call;
}

std::vector<Result> Journal::earlier(std::size_t position, const Call& call) const {
  std::vector<Result> results;
  for (std::size_t i = 0; i < calls_[position].results; ++i) {
    Result& result = results.emplace_back(earlier_[calls_[position].first_result + i]);
    result.id = call.id;
    result.origin = call.origin;
    // The first journals do not record work.
    if (result.verdict < Verdict::skip && result.work == 0) result.work = estimated_work(call);
  }
  return results;
}

void Journal::record(std::size_t call, const std::vector<Result>& results) {
  OrderedJson list;
  for (const Result& result : results) {
    if (result.verdict == Verdict::error) return;
    list.push_back(journal_json(result));
  }
  OrderedJson entry{{"call", call}, {"files", hexadecimal(calls_[call].stamp)}, {"results", list}};
  // If this line cannot be written, the next must still name these files.
  for (OrderedJson& used : replay_state_.additions()) unwritten_files_.push_back(std::move(used));
  if (!unwritten_files_.empty()) entry[kReplayKey]["files"] = unwritten_files_;
  file_->append(json_line(entry) + "\n");
  unwritten_files_.clear();
}

}  // namespace opcheck
