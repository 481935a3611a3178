#pragma once

// A case's names, against its operator's signature.

#include <string>

#include "dumps/spellings.hpp"
#include "dumps/suite/parts.hpp"

namespace opcheck::suite {

/// The forward operator that `value` names, in any framework's spelling.
const Spelling& operator_in(const StrictJson& value);

/// The name under which the operator takes this member of "inputs".
std::string input_name(const Operator& op, const StrictJson& input);

/// `object` may be null.
Attributes attributes_in(const Spelling& spelling, const StrictJson* object, SizeReader& sizes);

/// ".name=value" for each, in characters that an id can hold.
std::string label_of(const Attributes& attributes);

}  // namespace opcheck::suite
