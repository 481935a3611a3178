#pragma once

#include "judge/diagnosis/diagnosis.hpp"

namespace opcheck {

/// Winograd's algorithm or an FFT, if the errors of a convolution, or of its input's gradient, lie where that
/// algorithm puts them and have its size.
std::optional<Diagnosis> fast_convolution(const FaultyOutput& faulty);

}  // namespace opcheck
