#pragma once

// A report whose results are packed as bytes, which are spilled, so that a run may have any number of them.

#include "base/memory.hpp"
#include "runner/check/totals.hpp"

namespace opcheck {

/// Each access unpacks a copy of the result.
class PackedResults {
 public:
  struct Iterator {
    const PackedResults* results;
    std::size_t position;

    Result operator*() const { return (*results)[position]; }
    void operator++() { ++position; }
    bool operator==(const Iterator&) const = default;
  };

  void push_back(Result result);

  [[nodiscard]] Result operator[](std::size_t position) const;
  [[nodiscard]] Verdict verdict(std::size_t position) const { return entries_[position].verdict; }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  [[nodiscard]] Iterator end() const { return {this, size()}; }
  [[nodiscard]] const Totals& totals() const { return totals_; }

 private:
  struct Entry {
    std::size_t start;
    Verdict verdict;
  };

  memory::LongText bytes_;
  memory::List<Entry> entries_;
  Totals totals_;
};

/// The member functions are those of Report.
struct PackedReport : RunInfo {
  PackedReport() = default;
  PackedReport(const Report& report);  // NOLINT(google-explicit-constructor): the views take either

  PackedResults results;

  [[nodiscard]] Report unpacked() const;

  [[nodiscard]] std::int64_t count(Verdict verdict) const { return results.totals().count(verdict); }
  [[nodiscard]] std::int64_t generated() const { return results.totals().generated(); }
  [[nodiscard]] std::int64_t sampled() const { return results.totals().sampled(); }
  [[nodiscard]] std::optional<double> work_checked() const { return results.totals().work_checked(); }
  [[nodiscard]] bool unchecked_work_matters() const { return results.totals().unchecked_work_matters(*this); }
  [[nodiscard]] int exit_status(const ExitPolicy& policy) const {
    return results.totals().exit_status(*this, policy);
  }
};

}  // namespace opcheck
