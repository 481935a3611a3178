#include "runner/check/packed_report.hpp"

#include <cstring>
#include <type_traits>

namespace opcheck {
namespace {

// A structured binding must name every member. So if this file stops compiling because a struct has a new
// member, add a name to that struct's list.
#define OPCHECK_TRANSFER_MEMBERS(Struct, ...) \
  void transfer_members(Struct& value) {      \
    auto& [__VA_ARGS__] = value;              \
    transfer_all(__VA_ARGS__);                \
  }

/// Writes values as bytes, or reads them back: both take the same steps.
class Packer {
 public:
  explicit Packer(memory::LongText& to) : to_(&to) {}
  explicit Packer(const char* from) : from_(from) {}

  template <class Value>
  void transfer(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      transfer_bytes(&value, sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      bool is_set = value.has_value();
      transfer(is_set);
      if (is_set) transfer(value ? *value : value.emplace());
    } else if constexpr (requires { value.resize(0); }) {
      std::size_t size = value.size();
      transfer(size);
      value.resize(size);
      if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
        if (size > 0) transfer_bytes(value.data(), size * sizeof(typename Value::value_type));
      } else {
        for (auto& item : value) transfer(item);
      }
    } else {
      transfer_members(value);
    }
  }

 private:
  using NamedValue = std::pair<std::string, double>;

  OPCHECK_TRANSFER_MEMBERS(NamedValue, key, number)
  OPCHECK_TRANSFER_MEMBERS(OutputDetails, dtype, shape, verdict, largest, largest_exact, cosine, max_abs,
                           within_1e2, within_1e3, within_1e4, within_msit, mismatch, beyond_ulp, special,
                           balance, small_wrong, rmse, max_rel, mean_rel)
  OPCHECK_TRANSFER_MEMBERS(WorstElement, output, index, inputs, got, exact, allowed, ulp)
  OPCHECK_TRANSFER_MEMBERS(Evidence, against, points, ulps, map_columns, map)
  OPCHECK_TRANSFER_MEMBERS(SourceLine, file, line, function, code)
  OPCHECK_TRANSFER_MEMBERS(Origin, module, source, step, rank)
  OPCHECK_TRANSFER_MEMBERS(Unchecked, remedy, concern)
  OPCHECK_TRANSFER_MEMBERS(ProductMode, name, error, turn_off)
  OPCHECK_TRANSFER_MEMBERS(Result, id, op, backward, backend, generated_inputs, verdict, cause, message,
                           variant, dtype, shape, implementation, reference, metrics, worst, evidence,
                           details, origin, work, unchecked, repeats, rerun, device, mode, stock, loss_effect,
                           loss_noise, sampled)

  void transfer_all(auto&... values) { (transfer(values), ...); }

  void transfer_bytes(void* data, std::size_t size) {
    if (to_ != nullptr) {
      to_->append(static_cast<const char*>(data), size);
    } else {
      std::memcpy(data, from_, size);
      from_ += size;
    }
  }

  memory::LongText* to_ = nullptr;
  const char* from_ = nullptr;
};

#undef OPCHECK_TRANSFER_MEMBERS

}  // namespace

void PackedResults::push_back(Result result) {
  const std::size_t start = bytes_.size();
  Packer(bytes_).transfer(result);
  entries_.push_back({start, result.verdict});
  totals_.add(result);
}

Result PackedResults::operator[](std::size_t position) const {
  Result result;
  Packer(bytes_.data() + entries_.at(position).start).transfer(result);
  return result;
}

PackedReport::PackedReport(const Report& report) : RunInfo(report) {
  for (const Result& result : report.results) results.push_back(result);
}

Report PackedReport::unpacked() const {
  Report report{*this, {}};
  report.results.reserve(results.size());
  for (Result result : results) report.results.push_back(std::move(result));
  return report;
}

}  // namespace opcheck
