#pragma once

#include "dumps/spelling_table.hpp"

namespace opcheck::aten {

SpellingRows<> recurrent_rows();

}  // namespace opcheck::aten
