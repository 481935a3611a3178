#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/worker/process.hpp"
#include "backends/worker/protocol.hpp"

namespace opcheck::worker {

/// Memory that a worker maps too. It has no name, so nothing is left behind, and the worker cannot shrink it.
/// Once a call needs much of --max-memory, it becomes a temporary file, with another descriptor and no such
/// seal.
class SharedMemory {
 public:
  SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] int descriptor() const { return file_.get(); }

  /// At least `size` bytes, valid until the next call. The first `used` are sure to have memory behind them.
  std::byte* reserve(Index size, Index used);

 private:
  void unmap();
  void grow(Index size);

  Descriptor file_;
  bool on_disk_ = false;
  std::byte* data_ = nullptr;
  Index size_ = 0;
  Index backed_ = 0;
};

/// One call's tensors in shared memory, each between two guards.
class Arena {
 public:
  /// Of `outputs`, only dtypes and shapes are read. Without `strided`, inputs are made row-major.
  Arena(SharedMemory& memory, std::map<std::string, Tensor> inputs, std::vector<Placement> outputs,
        bool strided);

  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// Writes the inputs and the guards, and fills the output buffers with `poison`.
  void fill(std::byte poison);

  /// A phrase for each guard or input that has changed since.
  [[nodiscard]] std::vector<std::string> damage() const;

  /// A private copy, which the worker can no longer change.
  [[nodiscard]] Tensor copy_of(const Placement& output) const;

 private:
  std::map<std::string, Tensor> inputs_;
  Layout layout_;
  std::byte* data_;
};

}  // namespace opcheck::worker
