#include "base/memory.hpp"

#include <unistd.h>

#include <fstream>
#include <numeric>

#include "base/record_memory.hpp"
#include "base/thread_pool.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr std::size_t kMegabyte = 1 << 20;

class Memory : public ::testing::Test {
 protected:
  void SetUp() override { memory::set_limit(32 * kMegabyte); }
  void TearDown() override { memory::set_limit(memory::kNoLimit); }

  /// By the kernel's list of this process's mappings.
  static int spill_files() {
    std::ifstream maps("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(maps, line);) count += line.find("/.opcheck-") != std::string::npos;
    return count;
  }
};

TEST_F(Memory, BlocksAreSpilledOnlyWhileOthersFillTheLimit) {
  auto first = memory::zeros(12 * kMegabyte);
  EXPECT_EQ(spill_files(), 0);
  auto second = memory::zeros(12 * kMegabyte);
  EXPECT_EQ(spill_files(), 1);
  EXPECT_EQ(second[12 * kMegabyte - 1], std::byte{0});
  first.reset();
  second.reset();
  const auto third = memory::zeros(12 * kMegabyte);
  EXPECT_EQ(spill_files(), 0);
}

TEST_F(Memory, NothingIsSpilledWithoutALimit) {
  memory::set_limit(memory::kNoLimit);
  const Tensor large = Tensor::zeros(DType::int8, {64 * kMegabyte});
  EXPECT_EQ(spill_files(), 0);
}

TEST_F(Memory, AVectorKeepsItsElementsAsItGrowsIntoAFile) {
  memory::Vector<Index> numbers(100'000);
  std::iota(numbers.begin(), numbers.end(), 1);
  numbers.reserve(4 * kMegabyte);
  EXPECT_EQ(spill_files(), 1);
  EXPECT_EQ(std::accumulate(numbers.begin(), numbers.end(), Index{0}), Index{100'000} * 100'001 / 2);
}

TEST_F(Memory, ThreadsMayAllocateAtOnce) {
  ThreadPool pool(4);
  pool.for_each(40, [](Index i) {
    const auto block = memory::zeros(9 * kMegabyte);
    EXPECT_EQ(block[i], std::byte{0});
    std::fill_n(block.get(), 40, std::byte{1});
  });
  const auto last = memory::zeros(12 * kMegabyte);
  EXPECT_EQ(spill_files(), 0);
}

TEST_F(Memory, RecordsGoToFilesOnceAQuarterOfTheLimitIsInUse) {
  const auto text = std::string(100, 'x');
  EXPECT_EQ(*memory::make_record(memory::record_text(text)), text.c_str());
  EXPECT_EQ(spill_files(), 0);
  // In a process of its own, since the pool and the measurement stay.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto make_record_when_full = [&] {
    const std::vector<char> ballast(32 * kMegabyte, 1);
    const bool is_full = memory::is_exhausted();
    const auto record = memory::make_record(memory::record_text(text));
    _exit(is_full && spill_files() > 0 && *record == text.c_str() ? 0 : 1);
  };
  EXPECT_EXIT(make_record_when_full(), ::testing::ExitedWithCode(0), "");
}

TEST_F(Memory, WhatCannotBeSpilledIsRefused) {
  const Tensor large = Tensor::zeros(DType::int8, {8 * kMegabyte});
  EXPECT_THROW((void)large.values(), std::bad_alloc);
  EXPECT_THROW(memory::zeros(std::size_t{1} << 60U), std::bad_alloc);
}

}  // namespace
}  // namespace opcheck::test
