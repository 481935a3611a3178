#include <atomic>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

TEST(Text, NumbersSortByValue) {
  EXPECT_TRUE(natural_less("step2/rank10", "step10/rank2"));
  EXPECT_FALSE(natural_less("case10", "case9"));
  EXPECT_FALSE(natural_less("same", "same"));
}

TEST(Text, ControlCharactersCannotReachATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b\xff"), "\\xc2\\x9b\\xff");
  EXPECT_EQ(printable("算子"), "算子");
}

TEST(Text, AZeroByteDoesNotCutAMessageShort) {
  EXPECT_EQ(error_of([] { reject("'{}' is unknown", std::string("a\0b", 3)); }), "'a\\x00b' is unknown");
}

TEST(Text, ShellWordsAreQuoted) {
  EXPECT_EQ(shell_word("dump/step0"), "dump/step0");
  EXPECT_EQ(shell_word("it's $(here)"), "'it'\\''s $(here)'");
  EXPECT_EQ(shell_word("\xcb'算\n1"), "$'\\313\\047算\\0121'");
}

TEST(Json, PythonsNonFiniteNumbersAreReadButNotInsideStrings) {
  const Json parsed = parse_json(R"({"a": -Infinity, "b": "NaN \" Infinity", /* NaN" */ "c": [NaN, -1]})");
  EXPECT_EQ(parsed.dump(), R"({"a":"-Infinity","b":"NaN \" Infinity","c":["NaN",-1]})");
}

TEST(Json, EndlessNestingIsRefused) {
  EXPECT_TRUE(contains(error_of([] { parse_json(std::string(100000, '[')); }), "nested"));
}

TEST(Files, AnAtomicWriteKeepsLinksAndLeavesNothingElse) {
  const Scratch scratch;
  fs::create_symlink(scratch.write("real.json", "old"), scratch.path() / "link.json");
  write_atomically(scratch.path() / "link.json", "new");
  EXPECT_EQ(read_file(scratch.path() / "real.json"), "new");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 2);
}

TEST(ThreadPool, NestedLoopsRunEachIterationOnce) {
  ThreadPool pool(4);
  std::vector<std::atomic<int>> runs(900);
  pool.for_each(30, [&](Index i) { pool.for_each(30, [&](Index j) { ++runs[i * 30 + j]; }); });
  for (const auto& count : runs) ASSERT_EQ(count, 1);
}

TEST(ThreadPool, TheFirstIterationsErrorIsRethrown) {
  ThreadPool pool(3);
  const auto fail_from_five = [](Index i) {
    if (i >= 5) throw Error(std::to_string(i));
  };
  EXPECT_EQ(error_of([&] { pool.for_each(50, fail_from_five); }), "5");
}

TEST(ThreadPool, NothingNewStartsAfterAnError) {
  ThreadPool pool(1);
  int started = 0;
  EXPECT_EQ(error_of([&] { pool.for_each(50, [&](Index) { throw Error(std::to_string(++started)); }); }),
            "1");
  EXPECT_EQ(started, 1);
}

}  // namespace
}  // namespace opcheck::test
