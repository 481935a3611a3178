#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// The name is empty for the only tensor of a file that has no names.
struct NamedTensor {
  std::string name;
  Tensor tensor;

  /// The file gives only the width of the elements. Two bytes are then bf16, and one byte stands as uint8
  /// until typed() settles it.
  bool untyped = false;

  /// The file holds complex numbers, whose real and imaginary parts the tensor has along a last axis.
  bool is_complex = false;
};

using NamedTensors = std::vector<NamedTensor>;

/// Whether the extension is that of a format which read_tensors() knows. A .pb file must also hold a tensor.
bool is_tensor_file(const std::filesystem::path& path);

/// Reads .npy, .npz, .pt, .safetensors or .pb, told apart by content. Errors name the file, the cause and the
/// remedy.
NamedTensors read_tensors(const std::filesystem::path& path);

/// By name, as --attr takes them: the numbers, texts and lists of numbers that a .pt file holds.
using PlainValues = std::map<std::string, std::string>;

/// What nested dicts, lists and tuples hold is named by its path, as in "inputs.0".
struct SavedContent {
  NamedTensors tensors;
  PlainValues values = {};
};

SavedContent read_content(const std::filesystem::path& path);

/// A file without a header, as untyped bytes.
NamedTensor read_raw_bytes(const std::filesystem::path& path);

/// The same as read_tensors(), for a file that must hold exactly one.
NamedTensor read_only_tensor(const std::filesystem::path& path);

/// The tensor to compute with. Untyped elements take the dtype that an index has `recorded`; without one,
/// untyped bytes are an Error. Complex numbers are Unsupported.
Tensor typed(const NamedTensor& stored, const std::filesystem::path& path,
             std::optional<DType> recorded = {});

inline Tensor read_tensor(const std::filesystem::path& path, std::optional<DType> recorded = {}) {
  return typed(read_only_tensor(path), path, recorded);
}

// The formats. Their errors give the cause alone.
NamedTensor parse_npy(const MappedFile& file);
NamedTensors parse_safetensors(const MappedFile& file);
SavedContent parse_archive(const MappedFile& file);  ///< What torch.save or numpy.savez wrote

}  // namespace opcheck
