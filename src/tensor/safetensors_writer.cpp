#include "tensor/safetensors_writer.hpp"

#include <fmt/core.h>

#include "base/json.hpp"

namespace opcheck {
namespace {

std::string safetensors_name(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::bf16) return "BF16";
  if (is_float(dtype) && size_of(dtype) == 1) return info(dtype).has_infinity ? "F8_E5M2" : "F8_E4M3";
  return fmt::format("{}{}", is_float(dtype) ? 'F' : info(dtype).is_signed ? 'I' : 'U', 8 * size_of(dtype));
}

}  // namespace

std::string safetensors_bytes(const std::string& key, const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const Index size = dense.size() * size_of(dense.dtype());
  OrderedJson entries;
  entries[key] = {
      {"dtype", safetensors_name(dense.dtype())}, {"shape", dense.shape()}, {"data_offsets", {0, size}}};
  std::string header = json_line(entries);
  // Padding aligns the elements of a mapped file.
  header.resize(divide_up(std::ssize(header), 8) * 8, ' ');
  const std::uint64_t length = header.size();
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  bytes += header;
  if (size > 0) bytes.append(reinterpret_cast<const char*>(dense.data()), size);
  return bytes;
}

}  // namespace opcheck
