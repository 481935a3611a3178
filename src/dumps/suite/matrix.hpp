#pragma once

#include <functional>
#include <vector>

#include "dumps/dump.hpp"
#include "dumps/suite/parts.hpp"

namespace opcheck::suite {

/// An object that may give a matrix its axes: a case, or the defaults behind it.
struct Scope {
  const StrictJson* object;
  const StrictJson* distributions;  ///< Those of its file, or null
};

/// The keys that defaults may have.
const std::vector<std::string>& axis_keys();

/// Refuses mistakes in the axes of an object, whether a case uses them or not.
void check_axes(const Scope& scope);

/// Gives `add` a call for each combination. `scopes` starts with the case; the first to have a key decides.
void expand(const std::vector<Scope>& scopes, const DumpHints& hints, const std::function<void(Call)>& add);

}  // namespace opcheck::suite
