#pragma once

// What linear interpolation may give beside a NaN or infinite pixel.

#include <functional>
#include <map>
#include <vector>

#include "ops/operator.hpp"

namespace opcheck {

/// For each resized axis, where each element of the result lies in the input.
using SourcePlaces = std::map<int, std::vector<double>>;

/// A non-finite pixel of weight 0 is skipped by some kernels, and makes NaN in others. They also differ in
/// which pixels those are at an edge or at a whole position. So an element within one step of such a pixel
/// may be NaN or that pixel's infinity, or else what `resize` gives without the pixels of weight 0.
void allow_for_non_finite_pixels(Output& output, const Arguments& a, const SourcePlaces& places,
                                 const std::function<Expr(const Expr&)>& resize);

}  // namespace opcheck
