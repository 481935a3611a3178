#include "runner/shards/merge.hpp"

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "runner/check/check.hpp"

namespace opcheck {
namespace {

const Shard& shard_of(const SavedShard& saved) {
  const std::optional<Shard>& shard = saved.second.report.shard;
  if (!shard || !saved.second.run_record)
    reject("{}: it is not the report of a shard. Name only files that a run with --shard wrote",
           saved.first.string());
  return *shard;
}

void require_same_run(const SavedShard& first, const SavedShard& other) {
  const auto refuse = [&](const std::string& what) {
    reject("{} is not of the same run as {}: it was made with {}. Run it again, or remove it",
           other.first.string(), first.first.string(), what);
  };
  const Shard& ours = shard_of(first);
  const Shard& theirs = shard_of(other);
  if (theirs.count != ours.count) refuse(fmt::format("{} shards, not {}", theirs.count, ours.count));
  const std::string settings =
      difference(other.second.run_record.value().settings, first.second.run_record.value().settings);
  if (!settings.empty()) refuse(settings);
  if (theirs.calls != ours.calls)
    refuse(fmt::format("a selection of {} calls, not {}", theirs.calls, ours.calls));
  for (const BackendInfo& a : first.second.report.backends) {
    for (const BackendInfo& b : other.second.report.backends) {
      if (a.name == b.name && a.version != b.version)
        refuse(fmt::format("{} {}, not {}", a.name, b.version, a.version));
    }
  }
  if (theirs.run != ours.run) refuse("other calls, backends, options or code");
}

/// The shards are in order.
void require_each_once(const std::vector<SavedShard>& shards) {
  constexpr std::size_t kListed = 20;
  const int count = shard_of(shards[0]).count;
  std::set<int> present;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const int index = shard_of(shards[i]).index;
    if (!present.insert(index).second) {
      reject("{} and {} are both shard {}/{}. Name each shard once", shards[i - 1].first.string(),
             shards[i].first.string(), index, count);
    }
  }
  std::vector<std::string> missing;
  for (int index = 1; index <= count && missing.size() <= kListed; ++index) {
    if (!present.contains(index)) missing.push_back(missing.size() < kListed ? std::to_string(index) : "...");
  }
  if (missing.size() == 1)
    reject("shard {0} of {1} is missing. Run it with --shard {0}/{1}, and name its report too", missing[0],
           count);
  if (!missing.empty())
    reject("shards {0} of {1} are missing. Run each with --shard I/{1}, and name their reports too",
           join(missing, ", "), count);
}

struct Source {
  std::int64_t place;
  SavedShard* shard;
  std::size_t result;
};

/// In the order of one run. Shards that saw different files may have split the calls differently.
std::vector<Source> sources_of(std::vector<SavedShard>& shards) {
  std::vector<Source> sources;
  for (SavedShard& saved : shards) {
    const std::vector<std::int64_t>& places = shard_of(saved).places;
    for (std::size_t i = 0; i < places.size(); ++i) sources.push_back({places[i], &saved, i});
  }
  std::ranges::stable_sort(sources, {}, &Source::place);
  constexpr std::string_view kRemedy = "The shards did not all see the same dump. Run them again";
  std::int64_t calls = 0;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (i == 0 || sources[i].place != sources[i - 1].place) {
      ++calls;
    } else if (sources[i].shard != sources[i - 1].shard) {
      reject("{} and {} both hold {}. {}", sources[i - 1].shard->first.string(),
             sources[i].shard->first.string(), sources[i].shard->second.report.results[sources[i].result].id,
             kRemedy);
    }
  }
  if (const std::int64_t due = shard_of(shards[0]).calls; calls != due)
    reject("no shard holds {} of the run's {} calls. {}", due - calls, due, kRemedy);
  return sources;
}

}  // namespace

void add_distinct(std::string& list, const std::string& name) {
  std::vector<std::string> names = split(list, ';');
  for (const std::string& added : split(name, ';')) {
    if (std::ranges::find(names, added) == names.end()) names.push_back(added);
  }
  list = join(names, "; ");
}

void add_part(RunInfo& whole, const RunInfo& part) {
  whole.resumed += part.resumed;
  whole.seconds = std::max(whole.seconds, part.seconds);
  whole.started = std::min(whole.started, part.started);
  add_distinct(whole.processor, part.processor);
  add_distinct(whole.instruction_set, part.instruction_set);
}

RecordedReport merge_shards(std::vector<SavedShard> shards) {
  if (shards.size() == 1 && !shards[0].second.report.shard) return std::move(shards[0].second);
  for (const SavedShard& saved : shards) require_same_run(shards[0], saved);
  std::ranges::stable_sort(shards, {}, [](const SavedShard& saved) { return shard_of(saved).index; });
  require_each_once(shards);
  const std::vector<Source> sources = sources_of(shards);

  PackedReport report;
  static_cast<RunInfo&>(report) = shards.at(0).second.report;
  RunRecord run_record = shards[0].second.run_record.value();
  report.calls = shard_of(shards[0]).calls;
  report.shard.reset();
  report.backends.clear();
  run_record.inputs.clear();
  for (const SavedShard& saved : std::span(shards).subspan(1)) add_part(report, saved.second.report);
  std::set<std::string> ids;
  for (const Source& source : sources) {
    RecordedReport& part = source.shard->second;
    const Result result = part.report.results[source.result];
    report.results.push_back(result);
    run_record.inputs.push_back(part.run_record.value().inputs[source.result]);
    ids.insert(result.id);
    const auto backend = std::ranges::find(part.report.backends, result.backend, &BackendInfo::name);
    if (backend != part.report.backends.end() &&
        std::ranges::find(report.backends, result.backend, &BackendInfo::name) == report.backends.end())
      report.backends.push_back(*backend);
  }
  std::erase_if(run_record.left_out, [&](const std::string& id) { return ids.contains(id); });
  if (report.backends.size() > 1) std::erase(report.notes, kIdleRepeatNote);
  return {std::move(report), std::move(run_record)};
}

}  // namespace opcheck
