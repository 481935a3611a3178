#pragma once

// Where a device's kernels take or give other tensors than PyTorch's own do. docs/device-forms.md has the
// sources.

#include <string>
#include <string_view>

#include "dumps/call.hpp"

namespace opcheck {

/// The default is that of a device that is not known, which is excused nothing.
struct DeviceForms {
  bool is_ascend = false;
  bool saves_variance = false;     ///< A batch norm does, in place of the reciprocal standard deviation
  bool ignores_gelu_form = false;  ///< GELU's kernels are not told "approximate"
  std::string fused_gelu = {};     ///< The form of the GELU after a product; empty if either is right
};

/// `recorded` may be null. `chosen_type`, from --device, outranks it, except for calls that an accelerator
/// left to the CPU.
DeviceForms forms_of(const RecordedDevice* recorded, const std::string& chosen_type);

/// Tells the formula of a bound call what its kernel does beyond its arguments. `function` is the framework's
/// name for the call.
void add_device_notes(Call& call, std::string_view function, const DeviceForms& forms);

/// Whether this is the name of one of torch_npu's own operators.
bool is_npu_function(std::string_view function);

/// None, false, 0, or empty. That is how torch_npu's new arguments leave an operator as it was.
bool is_unset(const Attribute& value);

}  // namespace opcheck
