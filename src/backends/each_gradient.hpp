#pragma once

#include "backends/backend.hpp"

namespace opcheck {

using GradientKernel = std::function<Computed(const Replay&, const std::string& argument)>;

/// The gradients that a call wants, from a kernel that computes one. Its replay has that argument's shape,
/// and names it as "wrt".
inline Computed each_gradient(const Replay& replay, const GradientKernel& kernel) {
  Computed all;
  for (const std::string& argument : wanted_gradients(replay.op, replay.arguments)) {
    const Shape shape = replay.arguments.tensor(argument).shape();
    const Computed one = kernel({replay.op, replay.arguments.with({{"wrt", argument}}), shape}, argument);
    all.outputs.push_back(one.outputs[0].reshaped(shape));
    if (all.implementation.empty()) all.implementation = one.implementation;
  }
  return all;
}

}  // namespace opcheck
