#include "runner/live/findings.hpp"

#include <algorithm>

#include "base/counted.hpp"
#include "base/errors.hpp"
#include "base/text.hpp"
#include "runner/extract/extract.hpp"
#include "runner/selection.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// A faulty kernel fails in every layer of every step.
constexpr std::int64_t kKeptOfEachKind = 3;

constexpr std::chrono::seconds kFirstProgress(5);
constexpr std::chrono::seconds kBetweenProgress(30);

/// A call's id may hold the name of a user's kernel.
std::string as_file_name(std::string text) {
  constexpr std::size_t kLongest = 150;
  const auto is_unsafe = [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '_'; };
  std::ranges::replace_if(text, is_unsafe, '-');
  return text.substr(0, kLongest);
}

std::int64_t bytes_below(const fs::path& folder) {
  std::int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += static_cast<std::int64_t>(entry.file_size());
  }
  return bytes;
}

}  // namespace

LiveFindings::LiveFindings(const LiveSettings& settings, const RunInfo& run)
    : settings_(settings),
      prefix_(settings.place.world_size > 1 ? fmt::format("rank {}: ", settings.place.rank) : ""),
      started_(run.started),
      journal_(settings.folder, settings.place, run),
      next_progress_(std::chrono::steady_clock::now() + kFirstProgress) {
  std::erase_if(started_, [](char c) { return c == '-' || c == ':'; });
}

void LiveFindings::add(std::int64_t number, const Call& call, Result result, const Procedure& procedure) {
  const Verdict verdict = result.verdict;
  std::unique_lock lock(mutex_);
  const bool is_finding = verdict != Verdict::pass && verdict != Verdict::skip;
  const std::int64_t earlier = is_finding ? kinds_[{verdict, result.op, result.backward, result.cause}]++ : 0;
  const bool fails = verdict == Verdict::fail || (verdict == Verdict::warn && settings_.keeps_warnings);
  if (fails && earlier < kKeptOfEachKind) {
    lock.unlock();
    result.rerun = keep(call, result, procedure);
    lock.lock();
  }
  evidence_limit_.apply(result);
  totals_.add(result);
  step_ = std::max(step_, result.origin.step.value_or(0));
  // It is shown even if the journal cannot take it.
  const auto problem = attempt([&] { journal_.record(number, result); });
  if (is_finding && earlier == 0 && (fails || result.stock.empty()))
    settings_.tell(prefix_ + std::string(trimmed(settings_.describe(result))));
  if (problem) throw_obstacle(*problem);
  if (const auto now = std::chrono::steady_clock::now(); now >= next_progress_) {
    next_progress_ = now + kBetweenProgress;
    settings_.tell(progress());
  }
}

void LiveFindings::note(const std::string& text) {
  const std::lock_guard lock(mutex_);
  journal_.note(text);
}

std::optional<PackedReport> LiveFindings::end(std::int64_t not_selected) {
  std::optional<PackedReport> report = journal_.end(not_selected);
  if (!report) settings_.tell(progress() + ". The last rank to end gives the report");
  return report;
}

std::string LiveFindings::keep(const Call& call, const Result& result, const Procedure& procedure) {
  const std::lock_guard lock(keeping_);
  Options rerun = settings_.options;
  rerun.ops.clear();
  rerun.sample = false;
  rerun.seed = 0;
  rerun.python = Options().python;
  const auto problem = attempt([&] {
    if (disk_used_ >= settings_.max_disk) reject("--max-disk is used up");
    // Those of earlier runs stay, since a fault may be rare.
    rerun.input = settings_.folder / "failures" / as_file_name(started_ + "/" + result.id);
    while (fs::exists(rerun.input)) rerun.input += "_";
    const Extraction kept = extract(rerun, rerun.input, true, [&](const ResultVisitor& visit) {
      visit(call, result, procedure);
      return PackedReport();
    });
    if (!kept.left_out.empty()) reject("{}", kept.left_out[0].second);
    const std::int64_t bytes = bytes_below(rerun.input);
    if (disk_used_ + bytes > settings_.max_disk) {
      fs::remove_all(rerun.input);
      reject("its {} bytes would exceed --max-disk", bytes);
    }
    disk_used_ += bytes;
  });
  if (!problem)
    return rerun_command(rerun, result) + (result.verdict == Verdict::warn ? " --fail-on warn" : "");
  attempt([&] { note(fmt::format("{} was not kept: {}", result.id, problem->message)); });
  return "";
}

std::string LiveFindings::progress() const {
  std::vector<std::string> counts;
  std::int64_t calls = 0;
  for (const Verdict verdict : {Verdict::fail, Verdict::error, Verdict::warn, Verdict::pass, Verdict::skip}) {
    calls += totals_.count(verdict);
    if (totals_.count(verdict) > 0 || verdict == Verdict::fail)
      counts.push_back(fmt::format("{} {}", totals_.count(verdict), to_string(verdict)));
  }
  return fmt::format("{}step {}, {} so far: {}", prefix_, step_, counted(calls, "call"), join(counts, ", "));
}

}  // namespace opcheck
