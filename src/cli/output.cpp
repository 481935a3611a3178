#include "cli/output.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/input_guard.hpp"
#include "base/mapping.hpp"
#include "base/output_file.hpp"
#include "base/stopping.hpp"
#include "base/streams.hpp"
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
std::vector<Document> output_folder(const fs::path& folder, const Report& report,
                                    const std::function<std::string()>& content) {
  std::string stamp;
  const auto json = [&] { return folder / fmt::format("opcheck_result_{}.json", stamp); };
  std::error_code ignored;
  for (std::time_t time = std::time(nullptr); stamp.empty() || fs::exists(json(), ignored); ++time) {
    std::tm local{};
    stamp = fmt::format("{:%Y%m%d%H%M%S}", *localtime_r(&time, &local));
  }
  std::vector<Document> documents{{json(), content}};
  for (MsprobeTables& tables : msprobe_tables(report)) {
    const auto add = [&](const char* kind, std::string& table) {
      documents.push_back({folder / tables.folder / fmt::format("accuracy_checking_{}_{}.csv", kind, stamp),
                           [text = std::move(table)] { return text; }});
    };
    add("result", tables.result);
    add("details", tables.details);
  }
  return documents;
}

/// Runs steps of which none depends on another, and keeps the failure that matters most.
class Attempts {
 public:
  void run(const std::function<void()>& step) {
    try {
      step();
    } catch (const OutputClosed&) {
      closed_ = std::current_exception();
    } catch (const Error&) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  [[nodiscard]] bool has_failed() const { return failure_ != nullptr; }

  /// Streams come last, since their readers may be slow.
  void write(std::vector<Document> documents) {
    std::erase_if(documents, [](const Document& document) { return document.file.empty(); });
    std::stable_partition(documents.begin(), documents.end(),
                          [](const Document& each) { return !is_stream(each.file); });
    for (const Document& document : documents)
      run([&] { write_atomically(document.file, document.content()); });
  }

  void finish() const {
    if (failure_ || closed_) std::rethrow_exception(failure_ ? failure_ : closed_);
  }

 private:
  std::exception_ptr failure_;
  std::exception_ptr closed_;
};

/// Tensors, indexes and code that the selected calls do not need are never read, so only their names tell.
bool is_named_as_input(const fs::path& target) {
  std::error_code ignored;
  const fs::path real = destination_of(target, ignored);
  const std::string name = real.filename().string();
  const bool is_atb_tensor = name.ends_with(".bin") && name.find("tensor") != std::string::npos;
  return name == "dump.json" || name == "opcheck.jsonl" || name == "stack.json" || name == "construct.json" ||
         name == "op_param.json" || is_atb_tensor || is_tensor_file(real) || name.ends_with(".py") ||
         name.ends_with(".so");
}

}  // namespace

void show(const Invocation& invocation, const std::string& text) {
  const bool taken = std::ranges::any_of(
      std::array{invocation.json, invocation.csv, invocation.html, invocation.junit, invocation.markdown},
      [](const fs::path& file) { return descriptor_named(file) == STDOUT_FILENO; });
  if (taken) {
    write_all(STDERR_FILENO, text);
  } else {
    write_atomically("-", text);
  }
}

void deliver(const Invocation& invocation, std::vector<Document> documents, const std::string& text) {
  Attempts attempts;
  attempts.write(std::move(documents));
  attempts.run([&] { show(invocation, text); });
  attempts.finish();
}

void advise_resuming(const Options& options) {
  set_parting_advice(options.resume.empty()
                         ? "With --resume FILE, a run can go on from where it was stopped."
                         : fmt::format("Run the same command to go on from {}.", options.resume.string()));
}

bool wants_colour(const Invocation& invocation) {
  const std::size_t when = choose(invocation.colour, {"auto", "always", "never"}, "--color value");
  return when == 1 || (when == 0 && is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty());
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

void require_safe_target(const fs::path& target) {
  if (is_named_as_input(target)) refuse_to_replace_input(target);
  require_writable(target);
}

void require_safe_targets(const Invocation& invocation) {
  const Options& options = invocation.options;
  const std::vector<std::pair<std::string, fs::path>> targets{
      {"--json", invocation.json},   {"--csv", invocation.csv},           {"--html", invocation.html},
      {"--junit", invocation.junit}, {"--markdown", invocation.markdown}, {"--resume", options.resume}};
  for (const auto& [option, target] : targets) declare_output(option, target);
  for (const fs::path& input : {options.input, options.thresholds, options.config, invocation.golden})
    note_input(input);
  for (const auto& [option, target] : targets) {
    if (!target.empty()) require_safe_target(target);
  }
  if (!invocation.output.empty()) require_writable(invocation.output / "opcheck_result.json");
}

int publish(const Invocation& invocation, const std::function<Report()>& make_report, const Ledger* ledger) {
  const TerminalStyle style{wants_colour(invocation), invocation.verbose};
  require_safe_targets(invocation);
  const Report report = make_report();
  require_steady_files();
  const int status = report.exit_status(invocation.policy);
  const auto json = [&] {
    return ledger != nullptr ? json_report(report, status, *ledger, OrderedJson::object())
                             : json_report(report, status);
  };
  Attempts attempts;
  std::string written;
  if (!invocation.output.empty()) {
    attempts.run([&] {
      const FolderLock lock(invocation.output / "opcheck_result.json");
      const std::vector<Document> documents = output_folder(invocation.output, report, json);
      attempts.write(documents);
      if (!attempts.has_failed())
        written = fmt::format("Wrote {} and msProbe's tables.\n", printable(documents[0].file.string()));
    });
  }
  attempts.write({{invocation.json, json},
                  {invocation.csv, [&] { return csv_report(report); }},
                  {invocation.html, [&] { return html_report(report, status); }},
                  {invocation.junit, [&] { return junit_report(report, invocation.policy); }}});
  attempts.run([&] { show(invocation, terminal_report(report, style) + written); });
  attempts.finish();
  if (status == 2) reject("{}: nothing in it could be checked. The reasons are listed above", report.input);
  return status;
}

int publish(const Invocation& invocation, const char* command, const std::function<Answer()>& make_answer) {
  const bool colour = wants_colour(invocation);
  require_safe_targets(invocation);
  const Answer answer = make_answer();
  require_steady_files();
  deliver(invocation,
          {{invocation.json, [&] { return answer_json(answer, command); }},
           {invocation.csv, [&] { return answer_csv(answer); }},
           {invocation.html, [&] { return html_page(answer.page()); }}},
          answer.text(colour, invocation.verbose));
  return answer.exit_status;
}

}  // namespace opcheck::cli
