#pragma once

#include <atomic>
#include "judge/references.hpp"
#include "judge/tally.hpp"
#include "ops/operator.hpp"

namespace opcheck {

/// Holds every element of an output against its formula: screens all, looks again at the doubtful ones, and
/// has MPFR confirm those that decide the verdict.
class OutputCheck {
 public:
  OutputCheck(const Output& expected, const Tensor& got, const Rule& rule, std::optional<DType> operand_dtype,
              const JudgeContext& context);

  Tally run();

  /// The first block alone, unconfirmed: enough to tell rival formulas apart.
  Tally probe();

  /// The sample of what run() returned, judged and with positions.
  std::vector<Element> sampled(const Tally& tally);

  /// The row-major positions of that sample.
  [[nodiscard]] std::vector<Index> sampled_positions() const;

  Element element_at(Index position);

  /// The arithmetic that had the last word.
  [[nodiscard]] const std::string& reference() const { return reference_; }

  /// Whether the reference is more precise than a kernel. Otherwise the two may agree in an error.
  [[nodiscard]] bool outdoes_kernel() const;

 private:
  class Block;

  Tally all_blocks();

  /// Whether so much of the first block is wrong that the screen is believed of the others.
  bool first_block_fails();

  bool confirm(Tally& tally);

  const Rule& rule_;
  ThreadPool& pool_;
  References references_;
  std::optional<References> alternative_;
  Tensor got_;
  Shape strides_;
  std::shared_ptr<const Shortcut> shortcut_;
  Tiling tiling_;
  bool has_products_;
  enum class Answer : unsigned char { unknown, no, yes };
  std::atomic<Answer> first_block_ = Answer::unknown;
  bool confirm_each_ = false;
  std::string reference_;
};

}  // namespace opcheck
