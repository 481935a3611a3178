#pragma once

// Holding hypotheses against a sample.

#include "judge/diagnosis/hypotheses.hpp"

namespace opcheck {

/// The hypothesis that reproduces the outputs element by element, and best.
std::optional<Diagnosis> match_values(Sample& sample, const Hypotheses& hypotheses);

/// Among those with some latitude, the one whose error is most like the outputs' in size, box by box.
std::optional<Diagnosis> match_sizes(Sample& sample, const Hypotheses& hypotheses);

}  // namespace opcheck
