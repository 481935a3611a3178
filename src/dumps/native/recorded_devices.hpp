#pragma once

#include "base/json.hpp"
#include "devices/device.hpp"

namespace opcheck::native {

/// Follows the environment through an index, and says for each call what is then known of its device.
class RecordedDevices {
 public:
  /// The header's environment, or a record of changes to it.
  void set(const Json& environment);

  /// Calls share one until the environment changes.
  std::shared_ptr<const RecordedDevice> of(const Json& record);

 private:
  RecordedDevice main_;
  std::map<std::string, std::shared_ptr<const RecordedDevice>> by_type_;
};

/// The record that changes the environment from `before` to `device`.
OrderedJson environment_record(const RecordedDevice& before, const RecordedDevice& device);

}  // namespace opcheck::native
