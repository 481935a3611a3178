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

  /// The order of the results' axes, in HeadLayout's letters. The logsumexp has a width of 1.
  std::string result_axes;
  std::string logsumexp_axes = "bnsd";
};

/// `arguments` are those of cached_attention.
Outputs attend_to_cache(Arguments arguments, const CacheForm& form);

}  // namespace opcheck
