#include "tensor/tensor_writer.hpp"

#include <fmt/core.h>

#include "base/json.hpp"

namespace opcheck {
namespace {

std::string safetensors_name(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::bf16) return "BF16";
  const Format& format = format_of(dtype);
  if (is_sub_byte(dtype)) return "U8";
  if (is_quantized_float(dtype)) {
    return fmt::format("F8_E{}M{}{}", format.exponent_bits, format.fraction_bits,
                       format.specials == Specials::fnuz ? "FNUZ" : "");
  }
  return fmt::format("{}{}", is_float(dtype) ? 'F' : format.is_signed ? 'I' : 'U', format.bits);
}

}  // namespace

memory::String safetensors_bytes(const std::string& key, const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const Index size = dense.size() * size_of(dense.dtype());
  OrderedJson entries;
  entries[key] = {
      {"dtype", safetensors_name(dense.dtype())}, {"shape", dense.shape()}, {"data_offsets", {0, size}}};
  std::string header = json_line(entries);
  // Padding aligns the elements of a mapped file.
  header.resize(divide_up(std::ssize(header), 8) * 8, ' ');
  const std::uint64_t length = header.size();
  memory::String bytes(reinterpret_cast<const char*>(&length), sizeof length);
  bytes += header;
  if (size > 0) bytes.append(reinterpret_cast<const char*>(dense.data()), size);
  return bytes;
}

bool numpy_has(DType dtype) {
  return dtype != DType::bf16 && !is_quantized_float(dtype) && !is_sub_byte(dtype);
}

memory::String npy_bytes(const Tensor& tensor) {
  const DType dtype = numpy_has(tensor.dtype())  ? tensor.dtype()
                      : is_float(tensor.dtype()) ? DType::fp32
                                                 : DType::int8;
  const Tensor dense = tensor.converted(dtype).contiguous();
  const char kind = is_float(dtype)              ? 'f'
                    : dtype == DType::boolean    ? 'b'
                    : format_of(dtype).is_signed ? 'i'
                                                 : 'u';
  std::string extents;
  for (const Index extent : dense.shape()) extents += fmt::format("{}, ", extent);
  std::string header = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}), }}", kind,
                                   size_of(dtype), extents);
  // With the 10 bytes before it and its final newline, the header is a multiple of 64 bytes.
  header.resize(divide_up(std::ssize(header) + 11, 64) * 64 - 11, ' ');
  const auto length = static_cast<std::uint16_t>(header.size() + 1);
  memory::String bytes("\x93NUMPY\x01\x00", 8);
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length).append(header).push_back('\n');
  if (dense.size() > 0)
    bytes.append(reinterpret_cast<const char*>(dense.data()), dense.size() * size_of(dtype));
  return bytes;
}

}  // namespace opcheck
