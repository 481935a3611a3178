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
#include "report/document.hpp"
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

/// One file to write.
struct Output {
  fs::path file;
  std::function<void(const Sink&)> content;
};

Output output_of(const Document& document, ReportFormat format, fs::path file) {
  return {std::move(file), [&document, format](const Sink& sink) { render(document, format, sink); }};
}

/// The option that asks for a format, and the file that it names.
struct FormatOption {
  ReportFormat format;
  const char* name;
  fs::path Invocation::*file;
};

constexpr std::array<FormatOption, 5> kFormatOptions = {
    {{ReportFormat::json, "--json", &Invocation::json},
     {ReportFormat::csv, "--csv", &Invocation::csv},
     {ReportFormat::html, "--html", &Invocation::html},
     {ReportFormat::junit, "--junit", &Invocation::junit},
     {ReportFormat::markdown, "--markdown", &Invocation::markdown}}};

/// Small pieces are gathered, so that each does not cost a system call.
void write_output(const Output& output) {
  constexpr std::size_t kBufferBytes = 1 << 16;
  OutputFile file(output.file);
  std::string buffer;
  output.content([&](std::string_view piece) {
    buffer += piece;
    if (buffer.size() < kBufferBytes) return;
    file.write(buffer);
    buffer.clear();
  });
  file.write(buffer);
  file.commit();
}

/// The files are named for the time, as msProbe's are, and never replace those of an earlier run.
std::vector<Output> output_folder(const fs::path& folder, const Document& document) {
  std::string stamp;
  const auto json = [&] { return folder / fmt::format("opcheck_result_{}.json", stamp); };
  std::error_code ignored;
  for (std::time_t time = std::time(nullptr); stamp.empty() || fs::exists(json(), ignored); ++time) {
    std::tm local{};
    stamp = fmt::format("{:%Y%m%d%H%M%S}", *localtime_r(&time, &local));
  }
  std::vector<Output> outputs{output_of(document, ReportFormat::json, json())};
  for (MsprobeTables& tables : document.msprobe_tables()) {
    const auto add = [&](const char* kind, auto& write) {
      outputs.push_back({folder / tables.folder / fmt::format("accuracy_checking_{}_{}.csv", kind, stamp),
                         std::move(write)});
    };
    add("result", tables.result);
    add("details", tables.details);
  }
  return outputs;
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
  void write(std::vector<Output> outputs) {
    std::stable_partition(outputs.begin(), outputs.end(),
                          [](const Output& output) { return !is_stream(output.file); });
    for (const Output& output : outputs) run([&] { write_output(output); });
  }

  void finish() const {
    if (failure_ || closed_) std::rethrow_exception(failure_ ? failure_ : closed_);
  }

 private:
  std::exception_ptr failure_;
  std::exception_ptr closed_;
};

/// Tensors, indexes and code that the selected calls do not need are never read, so they are known by name.
bool is_named_as_input(const fs::path& target) {
  std::error_code ignored;
  const fs::path real = destination_of(target, ignored);
  const std::string name = real.filename().string();
  const bool is_atb_tensor = name.ends_with(".bin") && name.find("tensor") != std::string::npos;
  return name == "dump.json" || name == "opcheck.jsonl" || name == "stack.json" || name == "construct.json" ||
         name == "op_param.json" || is_atb_tensor || is_tensor_file(real) || name.ends_with(".py") ||
         name.ends_with(".so");
}

bool wants_colour(const Invocation& invocation) {
  const std::size_t when = choose(invocation.colour, {"auto", "always", "never"}, "--color value");
  return when == 1 || (when == 0 && is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty());
}

/// Prints text for people. It goes to standard error if a report has taken standard output.
void print_text(const Invocation& invocation, const std::string& text) {
  const bool taken = std::ranges::any_of(kFormatOptions, [&](const FormatOption& option) {
    return descriptor_named(invocation.*option.file) == STDOUT_FILENO;
  });
  if (taken) {
    write_all(STDERR_FILENO, text);
  } else {
    write_atomically("-", text);
  }
}

}  // namespace

void advise_resuming(const Options& options) {
  set_parting_advice(options.resume.empty()
                         ? "With --resume FILE, a run can go on from where it was stopped."
                         : fmt::format("Run the same command to go on from {}.", options.resume.string()));
}

void name_outputs_for_shard(Invocation& invocation) {
  const ShardChoice shard = choose_shard(invocation.options.shard);
  for (const FormatOption& option : kFormatOptions)
    invocation.*option.file = name_for_shard(invocation.*option.file, shard);
  for (fs::path* name : {&invocation.output, &invocation.options.resume})
    *name = name_for_shard(*name, shard);
}

Options with_progress_bar(Options options, const char* unit) {
  if (!is_terminal(STDERR_FILENO)) return options;
  options.progress = [bar = std::make_shared<ProgressBar>(), unit](std::int64_t done, std::int64_t total) {
    bar->update(done, total, unit);
  };
  return options;
}

Document fixed_document(const std::string& text, const OrderedJson& members) {
  return {.text = [text](const TerminalStyle& /*style*/) { return std::string(text); },
          .json = [members](JsonWriter& json) { json.members(members); }};
}

void require_safe_target(const fs::path& target) {
  if (is_named_as_input(target)) refuse_to_replace_input(target);
  require_writable(target);
}

void require_safe_targets(const Invocation& invocation) {
  wants_colour(invocation);
  const Options& options = invocation.options;
  std::vector<std::pair<std::string, fs::path>> targets;
  targets.reserve(kFormatOptions.size() + 1);
  for (const FormatOption& option : kFormatOptions)
    targets.emplace_back(option.name, invocation.*option.file);
  targets.emplace_back("--resume", options.resume);
  for (const auto& [option, target] : targets) declare_output(option, target);
  for (const fs::path& input : {options.input, options.thresholds, options.config, invocation.golden})
    note_input(input);
  for (const auto& [option, target] : targets) {
    if (!target.empty()) require_safe_target(target);
  }
  if (!invocation.output.empty()) require_writable(invocation.output / "opcheck_result.json");
}

int publish(const Invocation& invocation, const std::function<Document()>& make_document) {
  const TerminalStyle style{wants_colour(invocation), invocation.verbose};
  require_safe_targets(invocation);
  const Document document = make_document();
  require_steady_files();
  Attempts attempts;
  std::string written;
  if (!invocation.output.empty()) {
    attempts.run([&] {
      const FolderLock lock(invocation.output / "opcheck_result.json");
      const std::vector<Output> files = output_folder(invocation.output, document);
      attempts.write(files);
      if (!attempts.has_failed())
        written = fmt::format("Wrote {} and msProbe's tables.\n", printable(files[0].file.string()));
    });
  }
  std::vector<Output> outputs;
  for (const FormatOption& option : kFormatOptions) {
    if (const fs::path& file = invocation.*option.file; !file.empty())
      outputs.push_back(output_of(document, option.format, file));
  }
  attempts.write(std::move(outputs));
  attempts.run([&] { print_text(invocation, document.text(style) + written); });
  attempts.finish();
  if (!document.error.empty()) reject("{}", document.error);
  return document.exit_status;
}

}  // namespace opcheck::cli
