#include "tensor/tensor_file.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

NamedTensors parse(const MappedFile& file) {
  constexpr std::size_t kSafetensorsHeaderAt = 8;
  const std::string_view bytes = file.bytes;
  if (bytes.starts_with("\x93NUMPY")) return {{"", parse_npy(file)}};
  if (bytes.starts_with("PK\x03\x04")) return parse_torch_archive(file);
  if (bytes.size() > kSafetensorsHeaderAt && bytes[kSafetensorsHeaderAt] == '{')
    return parse_safetensors(file);
  if (bytes.starts_with("\x80")) reject("it is a bare pickle, not the ZIP that torch.save writes by default");
  reject("it is corrupt, or not a .npy, .pt or .safetensors file");
}

}  // namespace

bool is_tensor_file(const std::filesystem::path& path) {
  const std::string extension = lowercase(path.extension().string());
  return extension == ".npy" || extension == ".pt" || extension == ".pth" || extension == ".safetensors";
}

NamedTensors read_tensors(const std::filesystem::path& path) {
  try {
    return parse(map_file(path));
  } catch (const Error& error) {
    reject("{}: {}. Save or copy the tensor again", path.string(), error.what());
  }
}

Tensor read_tensor(const std::filesystem::path& path) {
  const NamedTensors tensors = read_tensors(path);
  if (tensors.size() != 1) {
    reject("{}: it holds {} tensors where one is expected. Save each in a file of its own", path.string(),
           tensors.size());
  }
  return tensors[0].tensor;
}

}  // namespace opcheck
