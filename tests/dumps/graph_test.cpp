// Graphs of operators in opcheck's own dumps.

#include <array>

#include "support.hpp"

namespace opcheck::test {
namespace {

class GraphDump : public ::testing::Test {
 protected:
  GraphDump() { fs::copy(source_path("tests/fixtures/dump-v1-graph"), folder, fs::copy_options::recursive); }

  /// With the first `old` in the index replaced.
  [[nodiscard]] Report checked_with(const std::string& old, const std::string& replacement) const {
    scratch.write("dump/opcheck.jsonl", std::string(index).replace(index.find(old), old.size(), replacement));
    return check(with_input(folder));
  }

  Scratch scratch;
  fs::path folder = scratch.path() / "dump";
  std::string index = read_file(source_path("tests/fixtures/dump-v1-graph/opcheck.jsonl"));
};

TEST_F(GraphDump, ReadsVersion1UnderEveryReference) {
  for (const char* reference : {"auto", "fp32", "fp64", "mpfr"}) {
    Options options = with_input(folder);
    options.reference = reference;
    const Report report = check(options);
    ASSERT_EQ(report.results.size(), 3U);
    EXPECT_TRUE(has_verdict(report.results[0], Verdict::pass)) << reference;
    EXPECT_TRUE(has_verdict(report.results[1], Verdict::fail)) << reference;
    EXPECT_TRUE(has_verdict(report.results[2], Verdict::pass)) << reference;
  }
}

TEST_F(GraphDump, AFailureIsConfirmedAndItsCauseHasALine) {
  const Result result = check(with_input(folder)).results.at(1);
  EXPECT_EQ(result.op, "vendor::gated");
  EXPECT_EQ(result.reference, "mpfr");
  EXPECT_EQ(result.cause, "formula");
  EXPECT_TRUE(contains(result.message, "mlp.py:8"));
}

TEST_F(GraphDump, AStepThatIsLackingIsNamed) {
  const Report report = checked_with("aten::silu", "aten::special_airy_ai");
  EXPECT_TRUE(has_verdict(report.results.at(0), Verdict::skip));
  EXPECT_TRUE(contains(report.results[0].message, "aten::special_airy_ai at mlp.py:7"));
  EXPECT_EQ(report.exit_status(), 3);
  EXPECT_EQ(checked_with("aten::silu", "aten::rand_like").exit_status(), 3);
}

TEST_F(GraphDump, AMalformedGraphIsAnErrorOfItsCalls) {
  const std::vector<std::array<std::string, 3>> faults = {
      {R"("self": "gate")", R"("self": "t2")", "'t2' is read before any step gives it"},
      {R"("name": "t1")", R"("name": "t0")", "two values have the name 't0'"},
      {R"("outputs": ["t2"])", R"("outputs": [])", "it has no outputs"},
      {R"("outputs": ["t2"])", R"("outputs": [2])", "other than its name"},
      {R"("outputs": ["t2"])", R"("outputs": ["t2", "t1"])", "it has 1 output, but its graph gives 2"},
      {R"("name": "x")", R"("name": "x, y")", "must be an identifier"},
      {R"("op": "aten::silu", )", "", "lacks its 'op'"},
      {R"("graph": "g0")", R"("graph": "g1")", "no graph before it has the id 'g1'"},
      {R"("t0", "dtype": "bf16", "shape": [4, 8])", R"("t0", "dtype": "bf16", "shape": [8])",
       "the graph says [8]"},
      {R"("t0", "dtype": "bf16", "shape": [4, 8])", R"("t0", "dtype": "bf16", "shape": [4000000, 8000])",
       "the limit"},
      {R"("x", "dtype": "bf16")", R"("x", "dtype": "fp32")", "its graph takes fp32"},
      {R"("inputs": {"x": {)", R"("inputs": {"z": {)", "it lacks 'x'"},
      {R"("file": "tensors/a.safetensors")", R"("file": "../a.safetensors")", "line 2"},
  };
  for (const auto& [old, replacement, message] : faults) {
    const Result result = checked_with(old, replacement).results.at(0);
    EXPECT_TRUE(has_verdict(result, Verdict::error)) << replacement;
    EXPECT_TRUE(contains(result.message, message));
  }
}

TEST_F(GraphDump, ALargeOrDeepGraphIsDeclined) {
  const auto with_steps = [&](int count) {
    std::string steps = R"("steps": [)";
    for (int i = 0; i < count; ++i) {
      steps += R"({"op": "aten::neg", "inputs": {"self": ")" +
               (i == 0 ? "gate" : "n" + std::to_string(i - 1)) + R"("}, "outputs": [{"name": "n)" +
               std::to_string(i) + R"(", "dtype": "bf16", "shape": [4, 8]}]}, )";
    }
    const std::string first = R"({"op": "aten::silu", "inputs": {"self": ")";
    return checked_with(R"("steps": [)" + first + "gate", steps + first + "n" + std::to_string(count - 1))
        .results;
  };
  const std::vector<Result> deep = with_steps(3900);
  EXPECT_TRUE(has_verdict(deep.at(0), Verdict::pass));
  EXPECT_TRUE(has_verdict(deep.at(1), Verdict::fail));
  EXPECT_TRUE(contains(with_steps(4100).at(0).message, "more than 4000 elementary steps"));
  EXPECT_TRUE(contains(with_steps(20'000).at(0).message, "a graph may have 20000"));
}

TEST_F(GraphDump, AnAdvisoryMismatchIsOnlyARemark) {
  const Report report =
      checked_with(R"("id": "gated.1.forward")", R"("advisory": "on purpose", "id": "gated.1.forward")");
  EXPECT_TRUE(has_verdict(report.results.at(1), Verdict::skip));
  EXPECT_TRUE(contains(report.results[1].message, "on purpose"));
  EXPECT_EQ(report.exit_status(), 0);
}

TEST_F(GraphDump, WorkThatOtherCallsHoldCountsOnce) {
  const Report report =
      checked_with(R"("id": "gated.0.forward")", R"("overlaps": true, "id": "gated.0.forward")");
  EXPECT_EQ(report.results.at(0).work, 1);
  EXPECT_EQ(report.results.at(1).work, 32);
}

TEST_F(GraphDump, AGradientIsHeldAgainstThatOfTheGraph) {
  EXPECT_TRUE(has_verdict(checked_with("x,gate", "gate,x").results.at(2), Verdict::fail));
  EXPECT_TRUE(contains(checked_with("x,gate", "x,bias").results.at(2).message, "no floating-point input"));
}

}  // namespace
}  // namespace opcheck::test
