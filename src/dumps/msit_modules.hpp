#pragma once

// The PyTorch side of an msit dump: torch_tensors/{device}_{pid}/{token}/{module}/output.pth

#include <filesystem>
#include <string>
#include <vector>

#include "dumps/dump.hpp"

namespace opcheck {

/// A folder and the tensor files in it. The id is its place below the path that the user named.
struct ModuleFolder {
  std::string id;
  std::vector<std::filesystem::path> files;
};

/// Whether the files are those that msit saves for a module.
bool is_msit_module(const std::vector<std::filesystem::path>& files);

/// Adds a traced call for each folder. None can be checked, since msit saves no weights.
void read_msit_modules(const std::vector<ModuleFolder>& folders, DumpSink& dump);

}  // namespace opcheck
