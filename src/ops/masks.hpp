#pragma once

// Models hide attention scores by adding a very low number: the lowest of some dtype, or a negative power of
// ten from -1e4 on. python/opcheck/pytorch/lowering.py has the same rule.

namespace opcheck {

/// Every mask value is below this, even with a score added.
constexpr double kHighestMaskValue = -9000;

/// No real data lies this low. Higher mask values could be data.
constexpr double kHugeMask = -0.99e9;

/// Whether `x` is a mask value, to which a score or a second mask may have been added. -inf is one.
/// The powers from -1e5 to -1e8 are not: they overflow fp16, and are too likely to be data.
bool is_mask_value(double x);

/// Whether `x` is a mask value to which nothing has been added.
bool is_plain_mask_value(double x);

/// Whether a mask value is too low to be data, beside other values that reach the magnitude `rest`.
bool stands_apart(double mask, double rest);

/// Whether a tensor with these ends holds a plain mask value. One that saturates does so at both ends.
bool holds_plain_mask(double min, double max);

/// For judging the size of an error, where any low number may serve as a mask, such as -100: the values below
/// this are masks in a row whose highest value is `highest`.
double lowest_data_beside(double highest);

}  // namespace opcheck
