#pragma once

// What goes wrong in quantizers, and in kernels that quantize unasked.

#include "judge/diagnosis/hypotheses.hpp"

namespace opcheck {

/// For a cast or a quantizer whose only errors are at midpoints between two values.
std::optional<Diagnosis> wrong_ties(const FaultyOutput& faulty, const Sample& sample);

/// fp8 operands that are decoded with the exponent's bias of the other kind, fn or fnuz.
Hypotheses misread_fp8(const FaultyOutput& faulty, const Graph& graph);

/// A product's input, rounded to int8 with a scale for each block of terms.
Hypotheses quantized_inputs(const FaultyOutput& faulty, const Graph& graph);

}  // namespace opcheck
