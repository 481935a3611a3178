#pragma once

#include "dumps/native/ranks.hpp"

namespace opcheck::native {

/// Whether it is a collective's record that says which calls of other ranks belong to it.
bool names_its_group(const Json& record);

/// A call for each tensor that the collective gave this rank, whose operands are what the ranks sent. `call`
/// has its id and origin. If it throws, the error gives the cause alone.
std::vector<Call> bind_collective(const Json& record, const TensorReader& read_tensor, OtherRanks& others,
                                  const Call& call);

}  // namespace opcheck::native
