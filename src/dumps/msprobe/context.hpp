#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/name_table.hpp"
#include "opcheck/report.hpp"

namespace opcheck::msprobe {

/// The parts of an entry's name, such as "Functional.gelu.0.forward" or "Module.mlp.act.GELU.forward.0".
struct EntryName {
  explicit EntryName(const std::string& name);

  bool is_module = false;
  std::string prefix;     ///< "Functional", "Tensor", "Module", ...
  std::string api;        ///< The function, or the module's class
  std::string path;       ///< A module's attribute path
  std::string direction;  ///< "forward", "backward" or "parameters_grad"; empty if the name is not msProbe's
  std::string forward;    ///< The name of the forward entry that it belongs to
};

inline bool is_collective(const EntryName& name) { return name.prefix.ends_with("Distributed"); }

/// The step and rank that the folder of a dump.json is named for.
Origin place_of(const std::filesystem::path& folder);

/// What construct.json, stack.json and the folders' names say of the entries of one dump.json.
class Context {
 public:
  /// Both files are optional. One that is broken adds a note.
  Context(const std::filesystem::path& folder, std::vector<std::string>& notes);

  [[nodiscard]] Origin origin(const EntryName& name) const;

  /// The module's entry that holds an entry; empty if none does.
  [[nodiscard]] std::string parent(const std::string& entry) const;

  /// The forward entries made directly inside a module's.
  [[nodiscard]] std::span<const std::string_view> children(const std::string& module) const;

 private:
  void read_modules(const std::filesystem::path& file);
  void read_stacks(const std::filesystem::path& file);

  memory::NameTable<std::string_view> parents_;
  memory::NameTable<std::pmr::vector<std::string_view>> children_;
  memory::NameTable<std::string_view> frames_;  ///< The line of each entry's stack that is shown
  Origin place_;
};

}  // namespace opcheck::msprobe
