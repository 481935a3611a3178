#pragma once

// Tensors whose elements are not in the host's memory, such as those on a GPU. A sample takes just the slices
// that it needs. Anything else that reads one fetches all of it, once.

#include <functional>
#include <mutex>
#include <optional>

#include "tensor/tensor.hpp"

namespace opcheck {

class RemoteStorage {
 public:
  /// A row-major tensor whose element (i, j, ...) is the stored one at offsets[0][i] + offsets[1][j] + ....
  using Gather = std::function<Tensor(const std::vector<Shape>& offsets)>;

  /// All the stored elements, in order.
  using Fetch = std::function<Tensor()>;

  RemoteStorage(Gather gather_slices, Fetch fetch_all)
      : gather_(std::move(gather_slices)), fetch_(std::move(fetch_all)) {}

  [[nodiscard]] Tensor gather(const std::vector<Shape>& offsets) const { return gather_(offsets); }
  [[nodiscard]] const Tensor& fetched() const;

 private:
  Gather gather_;
  Fetch fetch_;
  mutable std::mutex mutex_;
  mutable std::optional<Tensor> fetched_;
};

/// A row-major copy of some elements. Its element (i, j, ...) lies offsets[0][i] + offsets[1][j] + ...
/// elements after the first of `tensor`, which may be remote.
Tensor gather(const Tensor& tensor, const std::vector<Shape>& offsets);

/// How many elements after the first of `dense`, which is row-major, a view of it starts. Nothing for any
/// other tensor. It fetches neither.
std::optional<Index> offset_within(const Tensor& dense, const Tensor& view);

/// What `copy` makes of a remote tensor, without fetching it: a row-major tensor of `shape`. For each of its
/// positions, `origin` gives the row-major position in `source`, or -1 for a zero. If it is null, the
/// positions are the same.
Tensor remote_copy(const Tensor& source, const Shape& shape, std::function<Index(Index)> origin,
                   std::function<Tensor(const Tensor&)> copy);

}  // namespace opcheck
