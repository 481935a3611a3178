#pragma once

#include "opcheck/report.hpp"

namespace opcheck {

/// Orders verdicts for finding the worst. A skip proves nothing, so it does not spoil a pass.
inline int gravity(Verdict verdict) { return verdict == Verdict::skip ? -1 : static_cast<int>(verdict); }

}  // namespace opcheck
