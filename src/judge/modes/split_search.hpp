#pragma once

#include "devices/products.hpp"
#include "devices/split_k.hpp"
#include "judge/diagnosis/sample.hpp"

namespace opcheck {

struct FoundSplit {
  Split split;
  bool from_addend = false;
};

/// The split of a formula's one product that gives most of some sampled outputs, if any does. No dump records
/// it: a library chooses it for each shape.
std::optional<FoundSplit> find_split(const FaultyOutput& faulty, const Products& products, Sample& sample);

}  // namespace opcheck
