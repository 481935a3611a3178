#pragma once

#include "dumps/device_forms.hpp"

namespace opcheck::aten {

/// Takes out of a kernel's traced tensors what holds no values of the computation: padding, workspaces, masks
/// in a device's own layout, the state of random generators, and outputs that were not asked for. These may
/// hold anything, so they are neither the origin of a NaN nor a difference between two runs.
void remove_opaque_tensors(Call& call, const DeviceForms& forms);

}  // namespace opcheck::aten
