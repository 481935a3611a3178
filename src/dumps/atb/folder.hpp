#pragma once

// Where things lie in an ATB dump: {device}_{pid}/{round}/{index}_{Name}/.../{before,after}/intensor{N}.bin

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensor/shape.hpp"

namespace opcheck::atb {

namespace fs = std::filesystem;

/// Tensor files by their number, which may have gaps.
using Files = std::map<Index, fs::path>;

/// The index of a folder that is named {index}_{Name}.
std::optional<Index> operation_index(const fs::path& folder);

/// The Name of the same.
std::string operation_name(const fs::path& folder);

/// The folders of that form in `folder`, by index. Links to folders are among them.
std::vector<fs::path> child_operations(const fs::path& folder);

/// The files `kind`N.bin or `kind`N_name.bin in `folder`, if that exists.
Files tensor_files(const fs::path& folder, const std::string& kind);

/// An operation's folder, and the dump around it.
class Folder {
 public:
  /// Both paths are canonical. `input` is the folder that the user named.
  Folder(fs::path path, const fs::path& input);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const fs::path& round() const { return round_; }
  [[nodiscard]] std::optional<int> round_number() const;
  [[nodiscard]] std::optional<int> device() const;

  /// The inputs as saved before the operation ran, or else after it.
  [[nodiscard]] Files inputs() const;
  [[nodiscard]] bool has_inputs_from_before() const;
  [[nodiscard]] Files outputs() const { return tensor_files(path_ / "after", "outtensor"); }

  /// The same operation on each device that has it, this one included.
  [[nodiscard]] std::vector<Folder> on_all_devices() const;

  /// The file that `file` stands for, through links made before the dump was moved. An Error, with the cause
  /// alone, if that lies outside the dump.
  [[nodiscard]] fs::path resolved(fs::path file) const;

 private:
  fs::path path_;
  fs::path round_;
  fs::path devices_;   ///< The folder of the device folders, if there is one
  fs::path boundary_;  ///< Nothing outside it is read
};

}  // namespace opcheck::atb
