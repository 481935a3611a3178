#include "cli/output.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <set>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "report/answer.hpp"
#include "report/csv.hpp"
#include "report/formats.hpp"
#include "report/junit.hpp"
#include "report/ledger_json.hpp"
#include "runner/shards/shard.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck::cli {
namespace {

namespace fs = std::filesystem;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read before any thread starts
  return value != nullptr ? value : "";
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && environment("TERM") != "dumb"; }

/// Drawn on standard error, and gone when the run ends.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (drawn_) std::fputs("\r\x1b[K", stderr);
  }

  void update(std::int64_t done, std::int64_t total, const char* unit) {
    constexpr int kWidth = 30;
    const auto now = std::chrono::steady_clock::now();
    if (drawn_ && now - *drawn_ < std::chrono::milliseconds(80)) return;
    drawn_ = now;
    const std::string filled(done * kWidth / total, '#');
    std::fputs(fmt::format("\r[{:.<{}}] {}/{} {}", filled, kWidth, done, total, unit).c_str(), stderr);
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> drawn_;
};

/// The files are named for the time, as msProbe's are, and never replace those of an earlier run.
std::string write_output_folder(const fs::path& folder, const Report& report, const std::string& document) {
  std::string stamp;
  const auto json = [&] { return folder / fmt::format("opcheck_result_{}.json", stamp); };
  for (std::time_t time = std::time(nullptr); stamp.empty() || fs::exists(json()); ++time)
    stamp = fmt::format("{:%Y%m%d%H%M%S}", fmt::localtime(time));
  write_atomically(json(), document);
  for (const MsprobeTables& tables : msprobe_tables(report)) {
    const fs::path place = folder / tables.folder;
    write_atomically(place / fmt::format("accuracy_checking_result_{}.csv", stamp), tables.result);
    write_atomically(place / fmt::format("accuracy_checking_details_{}.csv", stamp), tables.details);
  }
  return fmt::format("Wrote {} and msProbe's tables.\n", printable(json().string()));
}

}  // namespace

void show(const Invocation& invocation, const std::string& text) {
  const bool taken = invocation.json == "-" || invocation.csv == "-" || invocation.html == "-" ||
                     invocation.junit == "-" || invocation.markdown == "-";
  std::fputs(text.c_str(), taken ? stderr : stdout);
}

bool wants_colour(const Invocation& invocation) {
  const std::size_t when = choose(invocation.colour, {"auto", "always", "never"}, "--color value");
  return when == 1 || (when == 0 && is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty());
}

bool fails_on_warn(const Invocation& invocation) {
  return choose(invocation.fail_on, {"fail", "warn"}, "--fail-on value") == 1;
}

void name_outputs_for_shard(Invocation& invocation) {
  const ShardChoice shard = choose_shard(invocation.options.shard);
  for (fs::path* name : {&invocation.json, &invocation.csv, &invocation.html, &invocation.junit,
                         &invocation.markdown, &invocation.output, &invocation.options.resume})
    *name = name_for_shard(*name, shard);
}

std::function<void(std::int64_t done, std::int64_t total)> progress_bar(const char* unit) {
  if (!is_terminal(STDERR_FILENO)) return nullptr;
  return [bar = std::make_shared<ProgressBar>(), unit](std::int64_t done, std::int64_t total) {
    bar->update(done, total, unit);
  };
}

void require_safe_targets(const Invocation& invocation, std::vector<fs::path> more_targets) {
  const Options& options = invocation.options;
  std::set<fs::path> taken;
  more_targets.insert(more_targets.end(), {invocation.json, invocation.csv, invocation.html, invocation.junit,
                                           invocation.markdown, options.resume});
  for (const fs::path& target : more_targets) {
    if (target.empty()) continue;
    std::error_code ignored;
    const fs::path real = fs::weakly_canonical(fs::absolute(target), ignored);
    if (!taken.insert(real).second)
      reject("{}: two options name it. Give each its own file", target.string());
    const std::string name = real.filename().string();
    const std::array inputs = {options.input, options.thresholds, options.config, invocation.golden};
    if (name == "dump.json" || name == "opcheck.jsonl" || name == "stack.json" || name == "construct.json" ||
        is_tensor_file(real) || std::ranges::any_of(inputs, [&](const fs::path& input) {
          return fs::equivalent(target, input, ignored);
        })) {
      reject("{}: that is the name of an input, which opcheck never changes. Choose another",
             target.string());
    }
    require_writable(target);
  }
  if (!invocation.output.empty()) require_writable(invocation.output / "opcheck_result.json");
}

int publish(const Invocation& invocation, const std::function<Report()>& make_report, const Ledger* ledger) {
  const bool fail_on_warn = fails_on_warn(invocation);
  const TerminalStyle style{wants_colour(invocation), invocation.verbose};
  require_safe_targets(invocation);
  const Report report = make_report();
  const int status = report.exit_status(fail_on_warn);
  const auto json = [&] {
    return ledger != nullptr ? json_report(report, status, *ledger, OrderedJson::object())
                             : json_report(report, status);
  };
  // Files come first: a closed pipe ends the program.
  const std::string written =
      invocation.output.empty() ? "" : write_output_folder(invocation.output, report, json());
  if (!invocation.json.empty()) write_atomically(invocation.json, json());
  if (!invocation.csv.empty()) write_atomically(invocation.csv, csv_report(report));
  if (!invocation.html.empty()) write_atomically(invocation.html, html_report(report, status));
  if (!invocation.junit.empty()) write_atomically(invocation.junit, junit_report(report, fail_on_warn));
  show(invocation, terminal_report(report, style) + written);
  if (status == 2)
    reject("{}: nothing in it could be checked. The reasons are listed under SKIP", report.input);
  return status;
}

int publish(const Invocation& invocation, const char* command, const std::function<Answer()>& make_answer) {
  const bool colour = wants_colour(invocation);
  require_safe_targets(invocation);
  const Answer answer = make_answer();
  if (!invocation.json.empty()) write_atomically(invocation.json, answer_json(answer, command));
  if (!invocation.csv.empty()) write_atomically(invocation.csv, answer_csv(answer));
  if (!invocation.html.empty()) write_atomically(invocation.html, html_page(answer.page()));
  show(invocation, answer.text(colour, invocation.verbose));
  return answer.exit_status;
}

}  // namespace opcheck::cli
