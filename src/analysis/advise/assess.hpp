#pragma once

#include "analysis/advise/trial.hpp"

namespace opcheck::advise {

/// A call among the others.
struct Site {
  const Call* call = nullptr;
  std::vector<std::size_t> producers;  ///< Positions of the earlier sites that made its float inputs
  std::vector<bool> gradient_inputs;
  bool yields_gradients = false;
};

/// The calls in order, less the modules that hold others.
std::vector<Site> sites_of(const std::vector<const Call*>& calls);

/// The advice for one call by itself. Nothing if it has no floating-point tensor.
std::optional<CallAdvice> assess(const Site& site, const Target& target, Ranges& ranges, ThreadPool& pool);

/// Keeping a call in fp32 for the sake of its inputs' digits is of no use once these are lost. So this also
/// keeps the calls that make them, back to the nearest sum.
void protect_inputs(const std::vector<Site>& sites, std::vector<std::optional<CallAdvice>>& advice);

}  // namespace opcheck::advise
