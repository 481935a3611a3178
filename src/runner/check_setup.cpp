#include "runner/check_setup.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "devices/profile.hpp"
#include "reference/mpfr_arithmetic.hpp"

namespace opcheck {
namespace {

const std::vector<std::string>& all_standard_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all = standard_names();
    all.insert(all.end(), legacy_standard_names().begin(), legacy_standard_names().end());
    return all;
  }();
  return names;
}

std::optional<LegacyStandard> legacy_of(std::size_t standard) {
  if (standard < standard_names().size()) return std::nullopt;
  return static_cast<LegacyStandard>(standard - standard_names().size());
}

std::optional<DType> replay_dtype(const Options& options) {
  if (options.dtype.empty()) return std::nullopt;
  const std::optional<DType> dtype = parse_dtype(options.dtype);
  if (!dtype || !is_float(*dtype))
    reject("--dtype '{}' is not a floating-point dtype. Name one such as fp32, fp16 or bf16", options.dtype);
  if (is_scale_float(*dtype))
    reject("--dtype {} holds only scales. Name one for data, such as bf16", options.dtype);
  return dtype;
}

}  // namespace

int thread_count(const Options& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads)
    reject("--threads must be from 1 to {}, or 0 for all cores", kMostThreads);
  return options.threads;
}

DefaultFloatEnvironment::DefaultFloatEnvironment() {
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

CheckSetup::CheckSetup(const Options& options)
    : standard_(choose(options.standard, all_standard_names(), "standard")),
      thresholds_(options.thresholds, options.threshold_overrides),
      mpfr_(make_mpfr_arithmetic(options.mpfr_bits)),
      device_(options.device.empty() ? nullptr : open_profile(options.device)),
      context_{legacy_of(standard_) ? Standard::budget : static_cast<Standard>(standard_),
               static_cast<ReferenceMode>(choose(options.reference, reference_names(), "reference")),
               find_instruction_set(options.instruction_set), *mpfr_,
               ThreadPool::shared(thread_count(options))},
      procedure_{thresholds_,          context_,        {},
                 legacy_of(standard_), options.details, replay_dtype(options),
                 options.seed,         options.repeat,  !options.ops.empty(),
                 device_.get(),        options.sample} {
  if (options.repeat < 1) reject("--repeat must be 1 or more");
}

Procedure CheckSetup::procedure(std::vector<const Backend*> backends) const {
  Procedure chosen = procedure_;
  chosen.backends = std::move(backends);
  return chosen;
}

const std::string& CheckSetup::standard_name() const { return all_standard_names()[standard_]; }

}  // namespace opcheck
