#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opcheck {

/// docs/verdicts.md gives the meaning of each.
enum class Verdict { pass, warn, fail, skip, error };

std::string_view to_string(Verdict verdict);

/// Errors against the exact result, over the elements where both it and the output are finite.
struct Metrics {
  std::int64_t elements = 0;
  std::int64_t beyond = 0;      ///< Elements outside what the standard allows
  std::int64_t unprovable = 0;  ///< Elements whose exact value is NaN, or whose budget is unbounded
  double max_ulp = 0;
  double max_abs = 0;
  double max_rel = 0;
  double rms = 0;
  double cosine = 1;
  double budget_used = 0;     ///< Largest error over allowed error: above 1 is beyond the standard
  double relative_error = 0;  ///< The L2 norm of the errors, over that of the exact result
};

/// One output, in the measures of msProbe and msit. docs/migrating.md defines them.
struct OutputDetails {
  std::string dtype;
  std::vector<std::int64_t> shape;
  Verdict verdict = Verdict::pass;
  double largest = 0;  ///< In magnitude
  double largest_exact = 0;
  double cosine = 1;
  double max_abs = 0;
  double within_1e2 = 0;  ///< This and the next six are shares of the elements
  double within_1e3 = 0;
  double within_1e4 = 0;
  double within_msit = 0;
  double mismatch = 0;
  double beyond_ulp = 0;
  double special = 0;  ///< Unlike the exact result in being NaN or infinite
  double balance = 0;
  double small_wrong = 0;
  double rmse = 0;
  double max_rel = 0;
  double mean_rel = 0;
};

/// The element that best shows a result.
struct WorstElement {
  int output = 0;
  std::vector<std::int64_t> index;
  std::vector<std::pair<std::string, double>> inputs;  ///< The inputs that have an element at this place
  double got = 0;
  double exact = 0;
  double allowed = 0;
  double ulp = 0;
};

/// What the plots of a warning or a failure show. It comes from a sample, and from the worst element.
struct Evidence {
  struct Point {
    double x = 0;
    double error = 0;  ///< In magnitude
    double allowed = 0;
  };

  std::string against;  ///< The input that `x` is; empty where it is the exact result
  std::vector<Point> points;
  std::vector<std::int64_t> ulps;  ///< Sampled elements within 1/2 ULP, then within 1, 2, 4 and so on
  std::int64_t map_columns = 0;
  std::string map;  ///< A character for each cell, row by row: docs/report.md has the key
};

struct SourceLine {
  std::string file;
  int line = 0;
  std::string function;
  std::string code;
};

/// Where a call was made. Members that the dump does not record are empty.
struct Origin {
  std::string module;
  std::optional<SourceLine> source;
  std::optional<int> step;
  std::optional<int> rank;
};

/// Work that should have been checked, and was not. Result::message has the reason.
struct Unchecked {
  std::string remedy;
  std::string concern;  ///< Why it matters however small it is, such as "it made a new NaN"; often empty
};

/// A device's way of multiplying, such as TF32, which is permitted and explains the errors of a result.
struct ProductMode {
  std::string name;
  double error = 0;      ///< The RMS of the errors, over that of the exact values
  std::string turn_off;  ///< Empty if the device always works this way
};

/// The verdict on one call, as computed by one backend.
struct Result {
  std::string id;
  std::string op;
  bool backward = false;  ///< The call is the gradient of `op`
  std::string backend;
  bool generated_inputs = false;  ///< Made from recorded statistics, so they are not the model's own values
  Verdict verdict = Verdict::skip;
  std::string cause;    ///< Empty where there is no evidence for one
  std::string message;  ///< Why the verdict is not a plain pass
  std::string variant;  ///< What was assumed for attributes that the dump does not record
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string implementation;  ///< The kernel that the backend chose
  std::string reference;       ///< The arithmetic that had the last word: fp32, fp64 or mpfr
  std::optional<Metrics> metrics;
  std::optional<WorstElement> worst;
  std::optional<Evidence> evidence;
  std::vector<OutputDetails> details;  ///< Only on request, or under another tool's standard
  Origin origin;
  double work = 0;  ///< Multiply-adds for a product, elements otherwise; 0 where there is nothing to check
  std::optional<Unchecked> unchecked;  ///< Set for an `error`, and for a `skip` that had something to check
  std::string repeats;                 ///< The id of the call that was checked in place of this one
  std::string rerun;                   ///< A shell command that checks this call alone
  std::string device;  ///< The profile that it was judged by; empty if the device is not known
  std::optional<ProductMode> mode;
  std::string stock;  ///< For a warning or a failure: the stock library whose known loss reproduces it

  /// Where the dump has the backward pass: an estimate of how far a warning or a failure moves the loss.
  std::optional<double> loss_effect;
  std::optional<double> loss_noise;  ///< And how far the rounding of a pass is likely to, in either direction

  /// Set if only a sample of the outputs' elements was checked: its share of them.
  std::optional<double> sampled;
};

struct BackendInfo {
  std::string name;
  std::string version;
};

/// The part of a run that one machine did.
struct Shard {
  int index = 1;  ///< From 1
  int count = 1;
  std::string run;         ///< A digest of the whole run's calls and options, alike in all its shards
  std::int64_t calls = 0;  ///< In the whole run
  std::vector<std::int64_t> places;  ///< For each result, the place of its call among those
};

/// What the options --fail-on and --allow say of the exit status.
struct ExitPolicy {
  bool fail_on_warn = false;
  bool fail_on_skip = false;     ///< Any unchecked work gives 1
  bool allow_unchecked = false;  ///< Unchecked work gives 0
};

/// What a report says of the run as a whole.
struct RunInfo {
  std::string input;
  std::string standard;
  std::string reference;
  std::string instruction_set;
  std::string processor;
  std::string started;  ///< In UTC, as ISO 8601
  std::optional<Shard> shard;
  std::string dtype;  ///< That of the replay, where it is not the recorded one
  std::int64_t seed = 0;
  std::vector<BackendInfo> backends;
  std::vector<std::string> notes;  ///< Problems with the dump that belong to no single call
  std::int64_t calls = 0;
  std::int64_t not_selected = 0;
  std::int64_t resumed = 0;  ///< Calls whose results come from the journal
  double seconds = 0;
};

/// One result for each selected call and backend, in execution order.
struct Report : RunInfo {
  std::vector<Result> results;

  [[nodiscard]] std::int64_t count(Verdict verdict) const;

  /// The results that were made from generated inputs.
  [[nodiscard]] std::int64_t generated() const;

  /// From 0 to 1: the share of the work that got a pass, a warning or a failure. Nothing for a stored report
  /// that does not record its work.
  [[nodiscard]] std::optional<double> work_checked() const;

  /// Whether over 1% of the work is unchecked, or some unchecked call has a concern.
  [[nodiscard]] bool unchecked_work_matters() const;

  /// 0: no failure. 1: a failure. 2: there was nothing to check. 3: no failure, but the check is incomplete,
  /// through an error or through unchecked work that matters.
  [[nodiscard]] int exit_status(const ExitPolicy& policy) const;
  [[nodiscard]] int exit_status(bool fail_on_warn = false) const {
    return exit_status(ExitPolicy{.fail_on_warn = fail_on_warn});
  }
};

}  // namespace opcheck
