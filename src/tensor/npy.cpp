// NumPy's .npy: a magic string, a version, the length of a Python dict literal, that literal, the elements.

#include <algorithm>
#include <cstring>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "tensor/packing.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

/// What follows `key` and its colon in the header's dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const auto colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) reject("its header has no '{}'", key);
  return trimmed(header.substr(colon + 1));
}

std::string_view enclosed(std::string_view text, char open, char close) {
  const auto end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) reject("its header is corrupt");
  return text.substr(1, end - 1);
}

DType dtype_of(std::string_view code) {
  // NumPy has no bf16 or fp8: these are the codes that ml_dtypes' types are saved with. bf16 is its only type
  // of two bytes, but over a dozen share V1.
  if (code == "V2") return DType::bf16;
  if (code == "V1") return DType::uint8;
  if (code == "f1") return DType::fp8_e5m2;
  if (code == "b1") return DType::boolean;
  if (code == "c8" || code == "c16") return code == "c8" ? DType::fp32 : DType::fp64;
  if (code.size() == 2) {
    if (const auto dtype = parse_dtype(fmt::format("{}{}", code[0], 8 * (code[1] - '0')))) return *dtype;
  }
  if (code == "O")
    reject("its dtype 'O' stands for pickled Python objects. For a dict of arrays, use numpy.savez");
  reject("its dtype '{}' is not a float, an integer or bool", code);
}

Shape shape_of(std::string_view tuple) {
  Shape shape;
  for (const std::string& piece : split(tuple, ',')) {
    if (piece.empty()) continue;
    const auto extent = parse_integer(piece);
    if (!extent) reject("its shape ({}) is corrupt", tuple);
    shape.push_back(*extent);
  }
  element_count(shape);
  return shape;
}

Tensor byte_swapped(const Tensor& tensor) {
  Tensor copy = Tensor::zeros(tensor.dtype(), tensor.shape());
  const Index width = size_of(tensor.dtype());
  std::byte* bytes = copy.writable_data();
  copy_strided(bytes, tensor.data(), width, tensor.rank(), tensor.shape().data(), tensor.strides().data());
  for (Index i = 0, count = copy.size(); i < count; ++i)
    std::reverse(bytes + i * width, bytes + (i + 1) * width);
  return copy;
}

}  // namespace

NamedTensor parse_npy(const MappedFile& file) {
  constexpr std::size_t kVersionAt = 6;
  constexpr std::size_t kLengthAt = 8;
  const std::string_view bytes = file.bytes;
  if (bytes.size() < kLengthAt + 4) reject("it is truncated");
  const int version = static_cast<unsigned char>(bytes[kVersionAt]);
  if (version < 1 || version > 3) reject("it has .npy version {}, not 1, 2 or 3", version);
  const std::size_t header_at = kLengthAt + (version == 1 ? 2 : 4);
  std::size_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthAt, header_at - kLengthAt);
  if (length > bytes.size() - header_at) reject("it is truncated");
  constexpr std::size_t kLongestHeader = 1U << 16U;
  if (length > kLongestHeader) reject("its header is longer than 64 KiB");
  const std::string_view header = bytes.substr(header_at, length);

  const std::string_view described = value_of(header, "descr");
  if (described.starts_with('[')) reject("it holds a structured array, not plain numbers");
  const char quote = described.starts_with('"') ? '"' : '\'';
  const std::string_view descr = enclosed(described, quote, quote);
  const std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const DType dtype = dtype_of(code);
  Shape shape = shape_of(enclosed(value_of(header, "shape"), '(', ')'));
  Shape strides = row_major_strides(shape);
  if (value_of(header, "fortran_order").starts_with("True")) {
    strides = row_major_strides(Shape(shape.rbegin(), shape.rend()));
    std::reverse(strides.begin(), strides.end());
  }
  const bool is_complex = code.starts_with('c');
  if (is_complex) add_axis_of_parts(shape, strides);
  const std::string_view data = bytes.substr(header_at + length);
  const Tensor tensor = Tensor::over(data, file.owner, dtype, shape, strides);
  if (const Index extra = std::ssize(data) - tensor.size() * size_of(dtype); extra > 0) {
    reject(
        "it is {} bytes longer than its header says, so its shape {} or dtype '{}' is wrong, or several "
        "arrays "
        "were saved to one file",
        extra, to_string(shape), code);
  }
  return {"", descr.starts_with('>') ? byte_swapped(tensor) : tensor, code.starts_with('V'), is_complex};
}

}  // namespace opcheck
