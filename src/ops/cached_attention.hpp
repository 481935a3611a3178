#pragma once

#include <optional>
#include <string>

#include "ops/attention_shortcuts/shortcuts.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// What a library's form needs beyond the arguments of cached_attention.
struct CacheForm {
  std::optional<Band> band;    ///< In place of the window
  bool aligns_ends = true;     ///< The last query stands at the last key, and not the first at the first
  DType scores = DType::fp32;  ///< What the kernel stores them in

  /// Each row of the tokens' scales belongs to a sequence, even if the cache is paged.
  bool has_scales_by_sequence = false;

  /// The order of the results' axes, in HeadLayout's letters. The logsumexp has a width of 1.
  std::string result_axes;
  std::string logsumexp_axes = "bnsd";
};

constexpr const char* kCacheRounding = "cache_rounding";

/// Some kernels multiply the scores and the result by a quantized cache's scales. Others multiply each key
/// and value in fp32, and round it to 16 bits. A budget that allowed for both would hide a scale that is 3%
/// off.
std::vector<Guess> cache_rounding_guess(const Arguments& arguments, bool is_quantized);

/// `arguments` are those of cached_attention.
Outputs attend_to_cache(Arguments arguments, const CacheForm& form);

}  // namespace opcheck
