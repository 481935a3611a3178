#pragma once

// What the outputs show without any model of the kernel.

#include "judge/diagnosis/inference/editable_formula.hpp"

namespace opcheck::inference {

/// The worst of a few violations is the exact result with one bit changed.
std::optional<Diagnosis> flipped_bit(const FaultyOutput& faulty);

/// The outputs are the exact results in some other order.
std::optional<Diagnosis> permuted_results(const EditableFormula& formula);

/// The exact results around the worst element are found at another place of the output.
std::optional<Diagnosis> moved_results(const EditableFormula& formula);

/// The outputs follow what a kernel would give that ignores the gaps in an argument's strides.
std::optional<Diagnosis> ignored_gaps(const EditableFormula& formula);

/// The violations come at regular intervals along one axis, as those of one lane or one edge of each tile do.
std::optional<Diagnosis> periodic_region(const EditableFormula& formula);

/// Whole sentences, without the last full stop. Empty if there is nothing to say.
std::string certain_facts(const FaultyOutput& faulty, const Sample& sample);

}  // namespace opcheck::inference
