#include "devices/device.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "devices/profile.hpp"

namespace opcheck {
namespace {

const DeviceProfile* profile_of(const RecordedDevice& recorded) {
  if (recorded.type == "cpu") {
    const std::vector<std::string> features = split(recorded.cpu_features, ' ');
    for (const DeviceProfile& profile : built_in_profiles()) {
      if (std::ranges::find_first_of(profile.features, features) != profile.features.end()) return &profile;
    }
    return find_profile(recorded.type);
  }
  // A capture gives the type as the name where PyTorch has no other.
  for (const std::string& name :
       {recorded.name == recorded.type ? "" : recorded.name, recorded.architecture}) {
    const DeviceProfile* found = name.empty() ? nullptr : find_profile(name);
    if (found != nullptr && (recorded.type.empty() || recorded.type == found->type)) return found;
  }
  return nullptr;
}

/// In lower case. Empty if it is not recorded.
std::string value_of(const std::string& name, const RecordedDevice* recorded, const Arguments& arguments) {
  if (arguments.attributes.contains(name) && arguments.has(name))
    return fmt::format("{}", arguments.flag(name));
  if (recorded == nullptr) return "";
  const auto found = recorded->switches.find(name);
  return found != recorded->switches.end() ? lowercase(found->second) : "";
}

}  // namespace

std::string Device::type() const {
  if (profile != nullptr) return profile->type;
  return recorded ? recorded->type : "";
}

Device device_of(std::shared_ptr<const RecordedDevice> recorded, const DeviceProfile* chosen, bool backward) {
  const bool is_chosen = chosen != nullptr && !(recorded && recorded->is_host && chosen->type != "cpu");
  const DeviceProfile* profile = is_chosen ? chosen : recorded ? profile_of(*recorded) : nullptr;
  return {profile, std::move(recorded), backward};
}

std::vector<const DeviceProfile*> possible_profiles(const Device& device) {
  if (device.profile != nullptr) return {device.profile};
  std::vector<const DeviceProfile*> families;
  for (const DeviceProfile& profile : built_in_profiles()) {
    if (profile.is_family && profile.type == device.type()) return {&profile};
    if (profile.is_family) families.push_back(&profile);
  }
  return families;
}

ModeState state_of(const DeviceMode& mode, const DeviceProfile& profile, const Device& device,
                   const Arguments& arguments) {
  // A capture records CUDA's switches on every device.
  const bool may_be_own = device.type().empty() || device.type() == profile.type;
  for (const ModeSwitch& each : mode.switches) {
    const std::string value = value_of(each.name, may_be_own ? device.recorded.get() : nullptr, arguments);
    const bool is_on = std::ranges::count(each.on, value) > 0;
    if (is_on || std::ranges::count(each.off, value) > 0)
      return {is_on ? Permission::permitted : Permission::forbidden,
              fmt::format("{} is {}", each.name, value)};
  }
  if (device.profile == nullptr) return {Permission::unknown_device};
  const bool is_on = mode.by_default == DeviceMode::Default::on ||
                     (mode.by_default == DeviceMode::Default::backward && device.backward);
  return {is_on ? Permission::permitted : Permission::off_by_default};
}

bool applies_to(const DeviceMode& mode, const Operator& op, DType factors) {
  const Traits traits = forward_of(op).traits;
  const auto is_meant = [&](DeviceMode::Operators kind) {
    switch (kind) {
      case DeviceMode::Operators::convolution: return traits.has(Trait::convolution);
      case DeviceMode::Operators::attention: return traits.has(Trait::attention);
      case DeviceMode::Operators::recurrent: return traits.has(Trait::recurrent);
      case DeviceMode::Operators::matmul: break;
    }
    return traits.has(Trait::matmul) || !traits.has(Trait::convolution | Trait::attention);
  };
  return std::ranges::count(mode.factors, factors) > 0 && std::ranges::any_of(mode.operators, is_meant);
}

}  // namespace opcheck
