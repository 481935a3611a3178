#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "report/formats.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck::cli {
namespace {

namespace fs = std::filesystem;

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read before any thread starts
  return value != nullptr ? value : "";
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && environment("TERM") != "dumb"; }

bool wants_colour(const Invocation& invocation) {
  const std::size_t when = choose(invocation.colour, {"auto", "always", "never"}, "--color value");
  return when == 1 || (when == 0 && is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty());
}

/// Drawn on standard error, and gone when the run ends.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (drawn_) std::fputs("\r\x1b[K", stderr);
  }

  void update(std::int64_t done, std::int64_t total) {
    constexpr int kWidth = 30;
    const auto now = std::chrono::steady_clock::now();
    if (drawn_ && now - *drawn_ < std::chrono::milliseconds(80)) return;
    drawn_ = now;
    const std::string filled(done * kWidth / total, '#');
    std::fputs(fmt::format("\r[{:.<{}}] {}/{} calls", filled, kWidth, done, total).c_str(), stderr);
  }

 private:
  std::optional<std::chrono::steady_clock::time_point> drawn_;
};

/// A report must not take the place of a file that the run reads, nor of the other report.
void require_safe_targets(const Invocation& invocation) {
  if (!invocation.json.empty() && invocation.json == invocation.csv)
    reject("--json and --csv both name {}. Give each its own file", invocation.json.string());
  for (const fs::path& target : {invocation.json, invocation.csv}) {
    if (target.empty()) continue;
    std::error_code ignored;
    const fs::path real = fs::weakly_canonical(target, ignored);
    const std::string name = real.filename().string();
    if (name == "dump.json" || name == "stack.json" || name == "construct.json" || is_tensor_file(real) ||
        fs::equivalent(target, invocation.options.input, ignored) ||
        fs::equivalent(target, invocation.options.thresholds, ignored)) {
      reject("{}: that is the name of an input, which opcheck never changes. Choose another",
             target.string());
    }
    require_writable(target);
  }
}

Report check_with_progress(Options options) {
  ProgressBar bar;
  if (is_terminal(STDERR_FILENO))
    options.progress = [&bar](std::int64_t done, std::int64_t total) { bar.update(done, total); };
  return check(options);
}

}  // namespace

int run_check(const Invocation& invocation) {
  const bool fail_on_warn = choose(invocation.fail_on, {"fail", "warn"}, "--fail-on value") == 1;
  const TerminalStyle style{wants_colour(invocation), invocation.verbose};
  require_safe_targets(invocation);
  const Report report = check_with_progress(invocation.options);
  const int status = report.exit_status(fail_on_warn);
  // Files come first: a closed pipe ends the program.
  if (!invocation.json.empty()) write_atomically(invocation.json, json_report(report, status));
  if (!invocation.csv.empty()) write_atomically(invocation.csv, csv_report(report));
  show(invocation, terminal_report(report, style));
  if (status == 2)
    reject("{}: nothing in it could be checked. The reasons are listed under SKIP", report.input);
  return status;
}

}  // namespace opcheck::cli
