#include "dumps/native/recorded_devices.hpp"

#include <array>

#include "base/text.hpp"

namespace opcheck::native {
namespace {

constexpr auto kDeviceMembers = std::to_array<std::pair<const char*, std::string RecordedDevice::*>>(
    {{"device", &RecordedDevice::type},
     {"device_name", &RecordedDevice::name},
     {"device_architecture", &RecordedDevice::architecture},
     {"cpu_features", &RecordedDevice::cpu_features}});

std::string setting_text(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : json_line(OrderedJson(value));
}

/// "cuda" of "cuda:0".
std::string type_of_device(const std::string& device) {
  return lowercase(device.substr(0, device.find(':')));
}

}  // namespace

void RecordedDevices::set(const Json& environment) {
  if (!environment.is_object()) return;
  by_type_.clear();
  for (const auto& [key, text] : kDeviceMembers) {
    if (environment.contains(key)) main_.*text = setting_text(environment[key]);
  }
  main_.type = type_of_device(main_.type);
  for (const char* group : {"switches", "variables"}) {
    for (const auto& item : member(environment, group).items())
      main_.switches[item.key()] = setting_text(item.value());
  }
}

std::shared_ptr<const RecordedDevice> RecordedDevices::of(const Json& record) {
  const std::string own = type_of_device(setting_text(member(record, "device")));
  std::shared_ptr<const RecordedDevice>& known = by_type_[own];
  if (known) return known;
  RecordedDevice device = main_;
  if (!own.empty()) device.type = own;
  if (!main_.type.empty() && device.type != main_.type) {
    device.name = device.architecture = "";
    device.is_host = device.type == "cpu";
  }
  return known = std::make_shared<RecordedDevice>(std::move(device));
}

OrderedJson environment_record(const RecordedDevice& before, const RecordedDevice& device) {
  OrderedJson record = {{"record", "environment"}};
  for (const auto& [key, text] : kDeviceMembers)
    record[key] = (device.*text).empty() ? OrderedJson() : OrderedJson(device.*text);
  OrderedJson& switches = record["switches"] = OrderedJson::object();
  for (const auto& [name, value] : before.switches) switches[name] = nullptr;
  for (const auto& [name, value] : device.switches) switches[name] = value;
  return record;
}

}  // namespace opcheck::native
