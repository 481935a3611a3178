#pragma once

// What an operator does with NaN and infinity, and which values are masks.

#include "analysis/overflow/network.hpp"

namespace opcheck::overflow {

/// It is known to be a sum of products, and not only named like one.
bool is_product(const CallNode& node);

/// It gives -inf the weight zero, so that a mask is harmless unless it hides a whole row.
bool takes_masks(const CallNode& node);

/// It adds elements up, so that one infinity spoils results which no mask was meant for.
bool mixes(const CallNode& node);

/// It replaces this input without reading it.
bool is_destination(const CallNode& node, std::string_view input);

/// It writes a part of this input, whose other elements may never have been written.
bool fills_part_of(const CallNode& node, const Value& input);

/// The two operands of arithmetic, as tensors.
const Value* first_operand(const CallNode& node);
const Value* second_operand(const CallNode& node);
std::optional<double> second_number(const CallNode& node);

/// An infinite or NaN argument that is a value to write, and not an order or a limit.
std::optional<double> written_special(const CallNode& node);

/// It holds -inf, and besides at most zero.
bool looks_like_mask(const Value& value);

/// Its only infinities are -inf, made of a number that stands for -inf, such as finfo.min.
bool overflows_mask(const CallNode& node, const Value& output);

/// The input at which a call meets a pole, or leaves its function's domain, if it does.
const Value* outside_domain(const CallNode& node);

}  // namespace opcheck::overflow
