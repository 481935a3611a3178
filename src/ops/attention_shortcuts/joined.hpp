#pragma once

#include <memory>
#include <vector>

#include "reference/expr.hpp"

namespace opcheck {

class Shortcut;

struct SequenceShortcut {
  Shape shape;                               ///< Of its formula, as [heads..., token, width]
  std::shared_ptr<const Shortcut> shortcut;  ///< May be null
};

/// Screens `formula`, which joins the sequences' tokens as [head, token, width]. Null if few have a screen.
std::shared_ptr<const Shortcut> joined_shortcut(const Expr& formula, std::vector<SequenceShortcut> sequences);

}  // namespace opcheck
