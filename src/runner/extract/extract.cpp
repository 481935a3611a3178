#include "runner/extract/extract.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/errors.hpp"
#include "base/mapping.hpp"
#include "base/markdown.hpp"
#include "base/stopping.hpp"
#include "base/streams.hpp"
#include "base/text.hpp"
#include "devices/profile.hpp"
#include "dumps/native/writer.hpp"
#include "dumps/suite/suite.hpp"
#include "runner/extract/shrink.hpp"
#include "runner/extract/weights.hpp"
#include "runner/result_json.hpp"
#include "runner/selection.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// Without links, and without a final slash.
fs::path real_path(const fs::path& path) {
  std::error_code error;
  const fs::path real = destination_of(path, error);
  if (error) reject("{}: cannot reach it: {}. Check the path", path.string(), error.message());
  return real.has_filename() ? real : real.parent_path();
}

/// A hidden folder beside the target, which takes the target's place or is removed.
class Draft {
 public:
  explicit Draft(const fs::path& target) : target_(real_path(target)), draft_(target_.parent_path()) {
    std::error_code error;
    if (fs::exists(target_, error) && !(fs::is_directory(target_, error) && fs::is_empty(target_, error)))
      reject("{}: it exists, and is not an empty folder. Name a new folder with -o", target.string());
    if (fs::equivalent(target_, ".", error))
      reject("{}: the current folder cannot be replaced. Name a new folder with -o", target.string());
    struct statx status {};
    if (statx(AT_FDCWD, target_.c_str(), 0, 0, &status) == 0 &&
        (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
      reject("{}: a mounted folder cannot be replaced. Name a new folder inside it with -o", target.string());
    const auto lock = hold_off_stop();
    fs::create_directories(path(), error);
    if (error) cannot_write(target, error.value());
  }

  [[nodiscard]] const fs::path& path() const { return draft_.path(); }

  void publish() const {
    std::error_code error;
    const auto lock = hold_off_stop();
    fs::rename(path(), target_, error);
    if (error) cannot_write(target_, error.value());
  }

 private:
  fs::path target_;
  Temporary draft_;
};

/// The options that say how to judge. What the others did is in the records.
Options rerun_options(const Options& options) {
  Options rerun;
  rerun.input = ".";
  rerun.reference = options.reference;
  rerun.mpfr_bits = options.mpfr_bits;
  rerun.standard = options.standard;
  rerun.threshold_overrides = options.threshold_overrides;
  if (!options.thresholds.empty()) rerun.thresholds = "thresholds.json";
  rerun.device = is_profile_file(options.device) ? "device.json" : options.device;
  return rerun;
}

Reproducer reproduce(const Call& call, const Result& result, const Procedure& procedure,
                     std::vector<RemainingWeight>& weights) {
  Reproducer whole{as_recorded(call, result, procedure), {}, {}, {}};
  if (result.backend != kCaptured) whole.call.id += fmt::format("@{}", result.backend);
  Procedure recorded{
      procedure.thresholds, procedure.context, {nullptr}, procedure.legacy_standard, false, std::nullopt, 0};
  recorded.device = procedure.device;
  whole.result = check_call(whole.call, recorded)[0];
  if (whole.result.verdict != result.verdict)
    decline("its verdict did not repeat: the second time it was {}", to_string(whole.result.verdict));
  whole.exact = exact_answer(whole.call, whole.result, recorded);
  const Call original = whole.call;
  Reproducer part = shrunk(std::move(whole), recorded);
  weights = remaining_weights(part.call, original);
  return part;
}

OrderedJson finding_json(const Reproducer& reproducer, const Result& original, native::Writer& writer) {
  OrderedJson exact = OrderedJson::array();
  for (const Tensor& tensor : reproducer.exact) exact.push_back(writer.store(tensor));
  OrderedJson kept_rows = OrderedJson::array();
  for (const auto& [place, rows] : reproducer.kept_rows)
    kept_rows.push_back({{"input", place.first}, {"axis", place.second}, {"rows", rows}});
  const Result& result = reproducer.result;
  return {{"verdict", to_string(result.verdict)},
          {"cause", or_null(result.cause)},
          {"message", result.message},
          {"variant", or_null(result.variant)},
          {"backend", original.backend},
          {"implementation", or_null(original.implementation)},
          {"generated_inputs", original.generated_inputs},
          {"output", result.worst ? result.worst->output : 0},
          {"original_shape", original.shape},
          {"offset", reproducer.offset.empty() ? Shape(result.shape.size()) : reproducer.offset},
          {"original_cause", or_null(original.cause)},
          {"kept_rows", kept_rows},
          {"exact", exact},
          {"rerun", result.rerun}};
}

std::string readme(const std::vector<Extracted>& written) {
  std::string text = fmt::format(
      "# Operator calls with wrong results\n\n"
      "Written by opcheck {}. `opcheck.jsonl` has a line of JSON for each call, with its operator and\n"
      "attributes, and the safetensors files of its `inputs`, of the `outputs` that the kernel gave, and of\n"
      "the exact answer (`finding.exact`). Run the commands below in this folder.\n",
      version());
  for (const auto& [result, original_shape, weights, original_message] : written) {
    text += fmt::format(
        "\n## {}\n\n{}: {} ({}), {} {}{}.\n\n{}\n\n    {}\n", code_span(result.id), to_string(result.verdict),
        code_span(result.op), direction_of(result), result.dtype, to_string(result.shape),
        result.shape == original_shape ? "" : fmt::format(", cut from {}", to_string(original_shape)),
        code_span(result.message), printable(result.rerun));
    if (!original_message.empty()) {
      text += fmt::format("\nThe whole call gave more evidence, so rely on its diagnosis: {}\n",
                          code_span(original_message));
    }
    if (!weights.empty()) text += "\nIt holds these inputs, which may be weights:\n\n";
    for (const RemainingWeight& weight : weights)
      text += fmt::format("- {}: {}\n", code_span(weight.argument), weight.extent());
  }
  return text;
}

}  // namespace

std::string RemainingWeight::extent() const {
  const auto size = static_cast<double>(bytes);
  return fmt::format("{} {}{}, {}", dtype, to_string(shape),
                     shape == original_shape ? ", whole" : " of " + to_string(original_shape),
                     size < 1e3   ? fmt::format("{} bytes", bytes)
                     : size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3)
                                  : fmt::format("{:.1f} MB", size / 1e6));
}

bool lies_in_dump(const fs::path& path, const fs::path& input) {
  std::error_code ignored;
  const bool is_index =
      fs::is_regular_file(input, ignored) && !is_tensor_file(input) && !suite::is_suite(input);
  return is_within(real_path(path), real_path(is_index ? fs::absolute(input).parent_path() : input));
}

Extraction extract(const Options& options, const fs::path& folder, bool warnings_too) {
  if (lies_in_dump(folder, options.input))
    reject("{}: it lies in the dump, which opcheck never changes. Name a folder outside it", folder.string());
  return extract(options, folder, warnings_too,
                 [&](const ResultVisitor& visit) { return check_and_visit(options, visit); });
}

Extraction extract(const Options& options, const fs::path& folder, bool warnings_too,
                   const std::function<PackedReport(const ResultVisitor&)>& check_all) {
  const Draft draft(folder);
  const Options rerun = rerun_options(options);
  native::Writer writer(draft.path());
  Extraction extraction;
  extraction.report = check_all([&](const Call& call, const Result& result, const Procedure& procedure) {
    if (result.verdict != Verdict::fail && !(warnings_too && result.verdict == Verdict::warn)) return;
    const FileWatch watch;
    Reproducer reproducer;
    std::vector<RemainingWeight> weights;
    if (const auto obstacle = attempt([&] { reproducer = reproduce(call, result, procedure, weights); })) {
      extraction.left_out.emplace_back(result.id, watch.change().value_or(obstacle->message));
      return;
    }
    reproducer.result.rerun = rerun_command(rerun, reproducer.result);
    if (result.verdict == Verdict::warn) reproducer.result.rerun += " --fail-on warn";
    writer.add(reproducer.call, {{"finding", finding_json(reproducer, result, writer)}});
    if (const auto change = watch.change()) throw Error(*change);
    extraction.written.push_back({reproducer.result, result.shape, std::move(weights),
                                  reproducer.result.cause == result.cause ? "" : result.message});
  });
  if (extraction.written.empty()) return extraction;
  writer.finish();
  if (!options.thresholds.empty())
    write_atomically(draft.path() / rerun.thresholds, read_text(options.thresholds));
  if (is_profile_file(options.device))
    write_atomically(draft.path() / rerun.device, read_text(options.device));
  write_atomically(draft.path() / "README.md", readme(extraction.written));
  draft.publish();
  return extraction;
}

}  // namespace opcheck
