#include "backends/worker/arena.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <system_error>

#include "base/counted.hpp"
#include "base/errors.hpp"
#include "base/memory.hpp"

namespace opcheck::worker {
namespace {

constexpr Index kGuardBytes = 1 << 16;
constexpr Index kAlignment = 256;  // What device allocators give, and kernels assume
constexpr Index kWidestElement = 8;

using Guard = std::vector<std::byte>;

/// NaN in every float, so that a read beyond an input spoils the result.
const Guard& input_guard() {
  static const Guard guard(kGuardBytes, std::byte{0xff});
  return guard;
}

/// Unlike the inputs' guard, which a loop that runs too far would copy here. In every float these are small
/// numbers, so that adding to them shows too.
const Guard& output_guard() {
  static const Guard guard = [] {
    Guard bytes(kGuardBytes);
    for (Index i = 0; i < kGuardBytes; ++i) bytes[i] = static_cast<std::byte>(0x91 + i % 13);
    return bytes;
  }();
  return guard;
}

Index aligned(Index offset) { return divide_up(offset, kAlignment) * kAlignment; }

/// The elements in which two stretches of memory differ.
struct Change {
  Index count = 0;
  Index first = 0;
  Index last = 0;
};

Change change_between(const std::byte* now, const std::byte* before, Index bytes, Index width) {
  Change change;
  if (std::memcmp(now, before, bytes) == 0) return change;
  for (Index i = 0; i < bytes / width; ++i) {
    if (std::memcmp(now + i * width, before + i * width, width) == 0) continue;
    if (change.count++ == 0) change.first = i;
    change.last = i;
  }
  return change;
}

/// A batch norm in training updates these in place.
bool may_change(const std::string& input) { return input == "running_mean" || input == "running_var"; }

[[noreturn]] void lack_room(Index bytes) {
  reject("no room for {} bytes of memory to share with the worker: {}. Free memory, or raise `ulimit -f`",
         bytes, std::generic_category().message(errno));
}

}  // namespace

SharedMemory::SharedMemory() : file_(memfd_create("opcheck", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL);
}

SharedMemory::~SharedMemory() { unmap(); }

void SharedMemory::unmap() {
  if (data_ != nullptr) munmap(data_, size_);
  if (!on_disk_) memory::count_shared(-size_);
  data_ = nullptr;
  size_ = 0;
}

void SharedMemory::grow(Index size) {
  unmap();
  if (on_disk_ || static_cast<std::size_t>(size) > memory::limit() / 4) {
    const int number = memory::open_scratch_file();
    if (number < 0) throw std::bad_alloc();
    Descriptor scratch(number);
    if (!memory::grow_scratch_file(scratch.get(), size)) throw std::bad_alloc();
    file_ = std::move(scratch);
    on_disk_ = true;
    backed_ = size;
  } else if (lseek(file_.get(), 0, SEEK_END) < size && ftruncate(file_.get(), size) != 0) {
    lack_room(size);
  }
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  if (!on_disk_) memory::count_shared(size);
  size_ = size;
  data_ = static_cast<std::byte*>(mapped);
}

std::byte* SharedMemory::reserve(Index size, Index used) {
  if (size > size_) grow(size);
  // Or the first touch of a page that the system cannot spare would be a SIGBUS.
  while (used > backed_ && fallocate(file_.get(), 0, backed_, used - backed_) != 0 && errno != EOPNOTSUPP) {
    if (errno != EINTR) lack_room(used);
  }
  backed_ = std::max(backed_, used);
  return data_;
}

Arena::Arena(SharedMemory& memory, std::map<std::string, Tensor> inputs, std::vector<Placement> outputs,
             bool strided)
    : inputs_(std::move(inputs)) {
  Index end = 0;
  const auto place = [&](Placement& placement) {
    placement.offset = aligned(end) + kGuardBytes;
    end = placement.offset + placement.bytes() + kGuardBytes;
  };
  for (auto& [name, tensor] : inputs_) {
    // PyTorch has no negative strides.
    if (!strided || std::ranges::any_of(tensor.strides(), [](Index stride) { return stride < 0; }))
      tensor = tensor.contiguous();
    const Shape strides = tensor.is_row_major() ? row_major_strides(tensor.shape()) : tensor.strides();
    place(layout_.inputs[name] = {tensor.dtype(), tensor.shape(), strides, 0});
  }
  Index room = kGuardBytes;
  for (Placement& output : outputs) {
    output.strides = row_major_strides(output.shape);
    place(output);
    room += aligned(element_count(output.shape) * kWidestElement);
  }
  layout_.outputs = std::move(outputs);
  layout_.spare = aligned(end);
  layout_.size = layout_.spare + room;  // Pages that nobody touches cost nothing
  data_ = memory.reserve(layout_.size, layout_.spare);
}

void Arena::fill(std::byte poison) {
  const auto surround = [&](const Placement& placement, const Guard& guard) {
    std::ranges::copy(guard, data_ + placement.offset - kGuardBytes);
    std::ranges::copy(guard, data_ + placement.offset + placement.bytes());
  };
  for (const auto& [name, input] : layout_.inputs) {
    std::copy_n(inputs_.at(name).data(), input.bytes(), data_ + input.offset);
    surround(input, input_guard());
  }
  for (const Placement& output : layout_.outputs) {
    std::fill_n(data_ + output.offset, output.bytes(), poison);
    surround(output, output_guard());
  }
}

std::vector<std::string> Arena::damage() const {
  std::vector<std::string> found;
  const auto inspect = [&](const Placement& placement, const Guard& guard, const std::string& what) {
    const Index width = size_of(placement.dtype);
    const std::byte* start = data_ + placement.offset;
    const Change before = change_between(start - kGuardBytes, guard.data(), kGuardBytes, width);
    const Change after = change_between(start + placement.bytes(), guard.data(), kGuardBytes, width);
    if (before.count > 0) {
      found.push_back(fmt::format("wrote {} before the start of {}, as far as index {}",
                                  counted(before.count, "element"), what,
                                  before.first - kGuardBytes / width));
    }
    if (after.count > 0) {
      found.push_back(fmt::format("wrote {} past the end of {}, as far as index {}",
                                  counted(after.count, "element"), what,
                                  placement.bytes() / width + after.last));
    }
  };
  for (std::size_t i = 0; i < layout_.outputs.size(); ++i)
    inspect(layout_.outputs[i], output_guard(), fmt::format("output {}", i));
  for (const auto& [name, input] : layout_.inputs) {
    inspect(input, input_guard(), fmt::format("the input '{}'", name));
    const Change change =
        change_between(data_ + input.offset, inputs_.at(name).data(), input.bytes(), size_of(input.dtype));
    if (change.count > 0 && !may_change(name)) {
      found.push_back(fmt::format("changed {} of the input '{}', from index {}",
                                  counted(change.count, "element"), name, change.first));
    }
  }
  return found;
}

Tensor Arena::copy_of(const Placement& output) const {
  Tensor copy = Tensor::zeros(output.dtype, output.shape);
  std::copy_n(data_ + output.offset, output.bytes(), copy.writable_data());
  return copy;
}

}  // namespace opcheck::worker
