#pragma once

// Where each output depends on one element of a step, the outputs tell what the kernel had there.

#include "judge/diagnosis/inference/search.hpp"

namespace opcheck::inference {

/// The runs of terms whose loss or repetition gives the values that the sums must have had, after the
/// mistakes of `base`.
void wrong_terms(Mistakes& mistakes, const Search& search, const Trial& base);

/// A statistic or a small argument that is wrong in some unknown way, while all else is right. The cause is
/// empty if rounding could make so small a change.
std::optional<Diagnosis> wrong_statistic(const EditableFormula& formula, const Search& search);

}  // namespace opcheck::inference
