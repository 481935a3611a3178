#pragma once

#include "base/json.hpp"
#include "opcheck/report.hpp"

namespace opcheck {

/// With no more digits than a plot can show. Null if there is no evidence.
OrderedJson evidence_json(const std::optional<Evidence>& evidence);

std::optional<Evidence> evidence_from_json(const Json& json);

}  // namespace opcheck
