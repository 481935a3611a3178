#pragma once

#include "dumps/dump.hpp"

namespace opcheck {

/// An Error for an --attr that no chosen operator has, since that is a typo.
void check_attribute_names(const DumpHints& hints);

}  // namespace opcheck
