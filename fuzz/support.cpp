#include "support.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "base/errors.hpp"
#include "dumps/call.hpp"
#include "dumps/dump.hpp"
#include "runner/check_setup.hpp"
#include "tensor/size_limit.hpp"

namespace opcheck::fuzz {
namespace {

namespace fs = std::filesystem;

class SmallSizeLimit {
 public:
  SmallSizeLimit() : usual_(std::exchange(SizeLimit::ceiling, {1 << 15, 1 << 17})) {}
  SmallSizeLimit(const SmallSizeLimit&) = delete;
  SmallSizeLimit& operator=(const SmallSizeLimit&) = delete;
  ~SmallSizeLimit() { SizeLimit::ceiling = usual_; }

 private:
  SizeLimit::Sizes usual_;
};

std::optional<Shape> small_integers(const Json& list) {
  const auto is_small = [](const Json& n) { return n.is_number_unsigned() && n <= kMostElements; };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_small)) return std::nullopt;
  return list.get<Shape>();
}

/// A suite or a table of statistics may rightly ask for a large tensor.
bool is_small(const TensorSource& source) {
  long double count = 1;
  if (source.statistics) {
    for (const Index extent : source.statistics->shape) count *= extent;
  }
  return count <= kMostElements || !source.file.ends_with(".json");
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(std::string(what));
}

bool tells_of_a_fault(std::string_view text) {
  return std::ranges::any_of(std::array{"a fault in opcheck (", "out of memory. "},
                             [text](const char* sign) { return text.find(sign) != std::string_view::npos; });
}

void require_no_fault(std::string_view message) { require(!tells_of_a_fault(message), message); }

void allowing_refusal(const std::function<void()>& work) {
  const SmallSizeLimit small;
  try {
    work();
  } catch (const Error& error) {
    require_no_fault(error.what());
  } catch (const Unsupported& reason) {
    require_no_fault(reason.what());
  }
}

void touch(const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const Shape steps = row_major_strides(tensor.shape());
  Index lowest = 0;
  Index highest = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis)
    (tensor.strides()[axis] < 0 ? lowest : highest) += (tensor.shape()[axis] - 1) * steps[axis];
  [[maybe_unused]] const volatile long double sum = tensor.at(lowest) + tensor.at(highest);
  if (tensor.size() <= kMostElements) require(std::ssize(tensor.values()) == tensor.size(), "lost elements");
}

std::optional<Tensor> described_tensor(const Json& description) {
  const Json& dtype_name = member(description, "dtype");
  const auto dtype = dtype_name.is_string() ? parse_dtype(dtype_name.get<std::string>()) : std::nullopt;
  const std::optional<Shape> shape = small_integers(member(description, "shape"));
  if (!dtype || !shape || rank_of(*shape) > kMaxRank) return std::nullopt;
  long double bound = 1;
  for (const Index extent : *shape) bound *= std::max<Index>(extent, 1);
  if (bound > kMostElements) return std::nullopt;

  const Json& listed = member(description, "values");
  Tensor tensor = Tensor::zeros(*dtype, *shape);
  for (Index i = 0, count = tensor.size(); i < count; ++i) {
    long double value = is_float(*dtype) ? static_cast<long double>(i * 37 % 61 - 24) / 16 : i % 2;
    if (listed.is_array() && !listed.empty()) {
      const Json& item = listed[i % listed.size()];
      value = item.is_number_integer() ? item.get<Index>()
                                       : static_cast<long double>(number_of(item).value_or(1));
    }
    write_element(*dtype, tensor.writable_data() + i * size_of(*dtype), value);
  }
  const std::optional<Shape> strides = small_integers(member(description, "strides"));
  if (!strides) return tensor;
  const std::string_view storage(reinterpret_cast<const char*>(tensor.data()),
                                 tensor.size() * size_of(*dtype));
  attempt(
      [&] { tensor = Tensor::over(storage, std::make_shared<Tensor>(tensor), *dtype, *shape, *strides); });
  return tensor;
}

Procedure procedure_with(const Backend* backend) {
  static const CheckSetup setup([] {
    Options options;
    options.threads = 1;
    return options;
  }());
  return setup.procedure({backend});
}

void exercise_dump(const fs::path& path) {
  constexpr std::size_t kMostCalls = 4;
  DumpHints hints;
  hints.traces = true;
  const Dump dump = read_dump(path, hints);
  for (const Call& call : dump.calls) require_no_fault(call.obstacle ? call.obstacle->message : "");
  for (const Call& call : std::span(dump.calls).first(std::min(dump.calls.size(), kMostCalls))) {
    if (call.is_traced) {
      for (const std::string& reason : call.unreadable) require_no_fault(reason);
      for (const auto* side : {&call.traced_inputs, &call.traced_outputs}) {
        for (const TracedTensor& tensor : *side) {
          if (is_small(tensor.source)) allowing_refusal([&] { touch(tensor.source.load()); });
        }
      }
    }
    if (!std::ranges::all_of(call.inputs, [](const auto& input) { return is_small(input.second); })) continue;
    for (const Result& result : check_call(call, procedure_with(nullptr))) require_no_fault(result.message);
  }
}

void Scratch::write(std::string_view name, std::string_view bytes) const {
  constexpr std::size_t kLongestName = 200;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '/' || c == '-';
  };
  if (name.empty() || name.size() > kLongestName || name[0] == '/' ||
      name.find("..") != std::string_view::npos || !std::ranges::all_of(name, is_plain))
    return;
  const fs::path file = path() / name;
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  std::ofstream(file, std::ios::binary) << bytes;
}

}  // namespace opcheck::fuzz
