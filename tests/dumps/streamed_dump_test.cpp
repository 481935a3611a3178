#include "dumps/streamed_dump.hpp"

#include "support.hpp"

namespace opcheck::test {
namespace {

/// The limit leaves room for two calls.
class Streamed : public ::testing::Test {
 protected:
  void SetUp() override { memory::set_limit(256 << 10); }
  void TearDown() override { memory::set_limit(memory::kNoLimit); }

  /// A call for each letter, which is its id.
  void write(std::string_view ids) const {
    std::string index = R"({"format": "opcheck-dump", "version": 1})";
    for (const char id : ids)
      index += std::string("\n") + R"({"record": "call", "op": "relu", "id": ")" + id + "\"}";
    scratch.write("opcheck.jsonl", index + "\n" + R"({"record": "end"})" + "\n");
  }

  [[nodiscard]] CallSequence all_but_b() const {
    return StreamedDump(scratch.path(), {}, [](const Call& call) { return call.id != "b"; }).chosen;
  }

  static std::string ids_of(const CallSequence& calls) {
    std::string ids;
    calls.for_each(
        [&](std::size_t position, const Call& call) { ids += std::to_string(position) + call.id; });
    return ids;
  }

  Scratch scratch;
};

TEST_F(Streamed, CallsThatFitAreReadOnce) {
  write("abc");
  const CallSequence calls = all_but_b();
  write("xyz");
  EXPECT_EQ(ids_of(calls), "0a1c");
}

TEST_F(Streamed, OtherCallsAreReadAgainAndMustNotHaveChanged) {
  write("abcde");
  const CallSequence calls = all_but_b();
  EXPECT_EQ(ids_of(calls), "0a1c2d3e");
  EXPECT_EQ(ids_of(calls.only({1, 3})), "0c1e");
  write("abcdefg");
  EXPECT_EQ(ids_of(calls), "0a1c2d3e");
  for (const char* changed : {"abcxe", "abcd"}) {
    write(changed);
    EXPECT_TRUE(contains(error_of([&] { ids_of(calls); }), "changed while it was being checked")) << changed;
  }
}

}  // namespace
}  // namespace opcheck::test
