#pragma once

// The device that made a call's outputs, and which of its modes the call may use.

#include <map>
#include <memory>
#include <string>

#include "ops/operator.hpp"

namespace opcheck {

struct DeviceMode;
struct DeviceProfile;

/// What a dump says of it. Any member may be empty.
struct RecordedDevice {
  std::string type = {};  ///< Such as "cuda"
  std::string name = {};
  std::string architecture = {};
  std::string cpu_features = {};                     ///< Between spaces
  bool is_host = false;                              ///< The CPU, in a run on an accelerator
  std::map<std::string, std::string> switches = {};  ///< Environment variables too

  bool operator==(const RecordedDevice&) const = default;
};

struct Device {
  const DeviceProfile* profile = nullptr;  ///< Null if it is not known
  std::shared_ptr<const RecordedDevice> recorded = nullptr;
  bool backward = false;     ///< The call is part of a backward pass
  bool may_be_stock = true;  ///< The kernels may be those that come with a framework

  /// Empty if it is not known.
  [[nodiscard]] std::string type() const;
};

/// `chosen`, from --device, outranks what is recorded, except for calls that an accelerator left to the CPU.
Device device_of(std::shared_ptr<const RecordedDevice> recorded, const DeviceProfile* chosen, bool backward);

/// The profile of a device; for one that is not known, those of the families that it may belong to.
std::vector<const DeviceProfile*> possible_profiles(const Device& device);

enum class Permission : unsigned char { permitted, unknown_device, off_by_default, forbidden };

struct ModeState {
  Permission permission;
  std::string setting = {};  ///< The recorded switch that decided, such as "cudnn.allow_tf32 is false"
};

/// `mode` belongs to `profile`, which is one of possible_profiles().
ModeState state_of(const DeviceMode& mode, const DeviceProfile& profile, const Device& device,
                   const Arguments& arguments);

bool applies_to(const DeviceMode& mode, const Operator& op, DType factors);

}  // namespace opcheck
