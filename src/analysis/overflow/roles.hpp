#pragma once

// What an operator does with NaN and infinity, and which values are masks.

#include "analysis/overflow/network.hpp"

namespace opcheck::overflow {

/// "aten::add_.Tensor", "Tensor.__iadd__" and "Torch.add" are all "add".
std::string verb_of(const Call& call);

/// `verbs` lie between spaces. A final * matches any ending, and a first one any beginning.
bool is_one_of(const Node& node, std::string_view verbs);

bool sends(const Node& node);
bool receives(const Node& node);
bool is_cast(const Node& node);
bool is_product(const Node& node);

/// It only copies, chooses or moves elements.
bool selects(const Node& node);

/// It adds elements up, so that one infinity spoils results which no mask was meant for.
bool mixes(const Node& node);

/// It asks whether values are finite, and does nothing about it.
bool inspects(const Node& node);

/// It replaces this input without reading it.
bool is_destination(const Node& node, std::string_view input);

/// It writes a part of this input, whose other elements may never have been written.
bool fills_part_of(const Node& node, const Value& input);

/// The two operands of arithmetic, as tensors.
const Value* first_operand(const Node& node);
const Value* second_operand(const Node& node);
std::optional<double> second_number(const Node& node);

/// An infinite or NaN argument that is a value to write, and not an order or a limit.
std::optional<double> written_special(const Node& node);

/// It holds -inf, and besides at most zero.
bool looks_like_mask(const Value& value);

/// Its only infinities are -inf, made of a number that stands for -inf, such as finfo.min.
bool overflows_mask(const Node& node, const Value& output);

/// The input at which a call meets a pole, or leaves its function's domain, if it does.
const Value* outside_domain(const Node& node);

}  // namespace opcheck::overflow
