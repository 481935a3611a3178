#pragma once

// ATB's .bin tensor files: lines of key=value, then a copy of device memory.

#include <array>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "tensor/tensor.hpp"

namespace opcheck {

/// The first record of a file. Errors here give the cause alone.
struct AtbRecord {
  explicit AtbRecord(const MappedFile& file);

  /// Declines a dtype that opcheck lacks.
  [[nodiscard]] DType dtype() const;

  /// Whether `dims` are those of FRACTAL_NZ storage, [batch, columns / C0, rows, C0], and not the matrix's
  /// own.
  [[nodiscard]] bool shows_nz_storage() const;

  /// A tensor of shape `dims` over the payload of `holder`: this record, or the one that it refers to.
  [[nodiscard]] Tensor tensor(const AtbRecord& holder) const;

  Index format = 0;
  Index dtype_code = 0;
  Shape dims;
  bool has_payload = false;
  MappedFile payload;
  std::string reference;  ///< The name of the file that holds the bytes, if another does
  std::array<std::optional<double>, 4> figures;  ///< Least, greatest, mean and L2 norm, where recorded
};

/// The shape in which FRACTAL_NZ stores matrices of shape [..., rows, columns], in strips of `c0` columns.
Shape nz_storage_shape(const Shape& matrices, Index c0);

/// The usual width of a strip.
inline Index nz_strip(DType dtype) { return size_of(dtype) == 1 ? 32 : 16; }

/// FRACTAL_NZ storage as [batch, rows, columns], padding included.
Tensor from_nz(const Tensor& storage);

}  // namespace opcheck
