// The lines of an opcheck.jsonl: a header, records, and an end mark.

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "dumps/native/format.hpp"
#include "dumps/native/record.hpp"
#include "dumps/native/tracing.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

/// The text after the header.
std::string read_records(const fs::path& index, Json& header) {
  std::string text;
  std::string_view rest;
  Json version;
  try {
    text = read_text(index);
    rest = text;
    header = parse_json(take_line(rest));
    version = member(header, "version");
    if (member(header, "format") != std::string(native::kFormat) || !version.is_number_unsigned() ||
        version == 0)
      reject("its first line is not the header of an opcheck dump");
  } catch (const Error& error) {
    reject("{}: {}. Copy or capture it again", index.string(), error.what());
  }
  if (version != native::kVersion) {
    reject(
        "{}: it is in version {} of the dump format, and this opcheck reads up to version {}. Upgrade "
        "opcheck",
        index.string(), version.dump(), native::kVersion);
  }
  return std::string(rest);
}

/// Each rank writes a folder of its own, which ids such as step0/rank1/gelu.0.forward need not repeat.
std::string full_id(const std::string& prefix, const std::string& id) {
  const std::size_t last = prefix.size() < 2 ? 0 : prefix.rfind('/', prefix.size() - 2) + 1;
  const std::string folder = prefix.substr(last);
  const bool repeats = folder.starts_with("rank") && id.find(fmt::format("/{}", folder)) != std::string::npos;
  return (repeats ? prefix.substr(0, last) : prefix) + id;
}

/// `text` is what follows the header. `index` is empty if it is in no file.
void read_lines(const fs::path& index, const Json& header, std::string_view text,
                const native::TensorReader& read_tensor, const std::string& prefix, const DumpHints& hints,
                Dump& dump) {
  const auto add = [&](Call call) {
    call.id = full_id(prefix, call.id);
    if (call.has_unsaved_input() && !call.is_custom) dump.statistics_only = true;
    dump.calls.push_back(std::move(call));
  };
  native::Tracer tracer(read_tensor);
  tracer.set(member(header, "environment"));
  std::set<std::string> unknown_kinds;
  std::map<std::string, Index> lines_of_ids;
  Index whole_lines = 1;
  bool ended = false;
  for (std::string_view rest = text; !rest.empty(); ++whole_lines) {
    const std::string_view line = take_line(rest);
    if (trimmed(line).empty()) continue;
    ended = false;
    const std::string place = fmt::format("{}:{}", index.filename().string(), whole_lines + 1);
    Call call;
    call.id = place;
    call.op_name = kGapName;
    Json record;
    call.obstacle = attempt([&] { record = parse_json(line); });
    if (call.obstacle && rest.empty() && !text.ends_with('\n')) break;
    const Json& kind = member(record, "record");
    const std::size_t first_call = dump.calls.size();
    const auto add_traces = [&] {
      const std::span<Call> calls = std::span(dump.calls).subspan(first_call);
      if (hints.traces || std::ranges::any_of(calls, &Call::is_unchecked)) tracer.trace(record, calls);
    };
    if (kind == "call") {
      call.obstacle = attempt([&] {
        if (const Json& id = member(record, "id"); id.is_string()) {
          const auto [first, is_new] = lines_of_ids.emplace(id.get<std::string>(), whole_lines + 1);
          if (!is_new) reject("its id '{}' is also that of line {}", first->first, first->second);
        }
        for (Call& read : native::read_call(record, read_tensor, hints, call)) add(std::move(read));
      });
      if (!call.obstacle) {
        add_traces();
        continue;
      }
    } else if (kind.is_string()) {
      ended = kind == "end";
      if (kind == "environment") tracer.set(record);
      if (kind == "note" && member(record, "text").is_string()) {
        dump.notes.push_back(record["text"].get<std::string>());
      } else if (!ended && kind != "environment" && unknown_kinds.insert(kind.dump()).second) {
        dump.notes.push_back(
            fmt::format("{}: records of the kind {} were ignored", index.string(), kind.dump()));
      }
      continue;
    } else if (!call.obstacle) {
      call.obstacle = {Verdict::error, "it has no member 'record'"};
    }
    if (call.obstacle && call.obstacle->verdict == Verdict::error && !index.empty()) {
      call.obstacle->message = fmt::format("{}, line {}: {}. Correct the record, or capture again",
                                           index.string(), whole_lines + 1, call.obstacle->message);
    }
    call.is_gap = call.id == place;
    add(std::move(call));
    if (!dump.calls.back().is_gap) add_traces();
  }
  if (ended) return;
  add(gap_in_dump(
      index.filename().string(),
      fmt::format("{}: the file is cut short, as when a job is killed. It has {} whole lines; later "
                  "calls were not checked. Copy or capture it again",
                  index.string(), whole_lines)));
}

}  // namespace

void read_native_index(const fs::path& index, const std::string& prefix, const DumpHints& hints, Dump& dump) {
  Json header;
  const std::string text = read_records(index, header);
  const auto read_tensor = [folder = fs::canonical(fs::absolute(index).parent_path())](
                               const Json& reference) { return native::source_of(reference, folder); };
  read_lines(index, header, text, read_tensor, prefix, hints, dump);
}

Dump native::read_index_in_memory(std::string_view text, const TensorReader& read_tensor) {
  const Json header = parse_json(take_line(text));
  Dump dump;
  read_lines({}, header, text, read_tensor, "", {}, dump);
  return dump;
}

}  // namespace opcheck
