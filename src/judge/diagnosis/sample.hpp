#pragma once

#include <functional>
#include <vector>

#include "judge/diagnosis/diagnosis.hpp"
#include "reference/emulation.hpp"

namespace opcheck {

/// A formula that may hold emulated steps.
using Model = std::function<Expr(Emulation&)>;

/// A few boxes that are cheap to compute: the one with the element `worst`, then others spread evenly.
std::vector<Box> choose_boxes(const Program& program, Index worst);

/// Whether an output is another value altogether, and not an imprecise one.
bool is_garbage(const Element& element);

/// A few boxes of an output, chosen by its shape and its worst element, which lies in the first.
class Sample {
 public:
  explicit Sample(const FaultyOutput& faulty);

  /// Box after box.
  [[nodiscard]] const std::vector<Element>& elements() const { return elements_; }
  [[nodiscard]] std::size_t worst() const { return worst_; }
  [[nodiscard]] std::size_t violations() const;
  [[nodiscard]] DType dtype() const { return faulty_.rule.dtype(); }

  /// Box i holds the elements from starts()[i] up to starts()[i + 1].
  [[nodiscard]] const std::vector<std::size_t>& starts() const { return starts_; }

  /// Told the values so far, before each further box.
  using GoOn = std::function<bool(const std::vector<double>&)>;

  /// A model's value at each element. Empty if `go_on` stops it.
  std::vector<double> predict(const Model& model, const GoOn& go_on = nullptr);

  /// Whether a narrow format overflowed in the first box of the latest prediction.
  [[nodiscard]] bool overflowed() const { return overflowed_; }

  /// Whether predictions have cost as much as a diagnosis may.
  [[nodiscard]] bool exhausted() const { return work_left_ < 0; }

 private:
  const FaultyOutput& faulty_;
  std::vector<Box> boxes_;
  std::vector<Element> elements_;
  std::vector<std::size_t> starts_{0};
  std::size_t worst_ = 0;
  Index work_left_;
  bool overflowed_ = false;
};

}  // namespace opcheck
