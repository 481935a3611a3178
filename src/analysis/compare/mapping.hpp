#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dumps/call.hpp"

namespace opcheck::compare {

/// What a user says of the names of two runs. Each rule leads from the device's name to the golden run's.
struct Mapping {
  /// An operator, a module's class or an ATB operation, and perhaps just one of its outputs.
  struct Type {
    std::string name;
    std::optional<std::size_t> output = {};

    [[nodiscard]] bool names(const Call& call) const;
  };

  std::vector<std::pair<std::string, std::string>> modules;
  std::vector<std::pair<Type, std::vector<Type>>> operators;
  std::vector<std::pair<std::string, std::string>> calls;
  std::vector<std::string> ignored;

  /// A module path of the device's, as the golden run spells it.
  [[nodiscard]] std::string golden_module(const std::string& path) const;

  [[nodiscard]] bool ignores(const Call& call) const;

  /// A sentence for each rule that no call of the runs fits.
  [[nodiscard]] std::vector<std::string> idle_rules(const memory::List<Call>& device,
                                                    const memory::List<Call>& golden) const;
};

/// opcheck's mapping file, or msit's op_mapping_file.json, or the folder of that.
Mapping read_mapping(const std::filesystem::path& path);

}  // namespace opcheck::compare
