#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// The name is empty for the only tensor of a file that has no names.
struct NamedTensor {
  std::string name;
  Tensor tensor;
};

using NamedTensors = std::vector<NamedTensor>;

/// Whether the extension is that of a format which read_tensors() knows.
bool is_tensor_file(const std::filesystem::path& path);

/// Reads .npy, .pt or .safetensors, told apart by content. Errors name the file, the cause and the remedy.
NamedTensors read_tensors(const std::filesystem::path& path);

/// The same, for a file that must hold exactly one.
Tensor read_tensor(const std::filesystem::path& path);

// The formats. Their errors give the cause alone.
Tensor parse_npy(const MappedFile& file);
NamedTensors parse_safetensors(const MappedFile& file);
NamedTensors parse_torch_archive(const MappedFile& file);

}  // namespace opcheck
