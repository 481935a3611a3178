#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "dumps/dump.hpp"
#include "runner/extract/extract.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

fs::path fixture() { return source_path("tests/fixtures/suite-1.json"); }

std::string suite_of(const std::string& cases) {
  return fmt::format("{{\"format\": \"opcheck-suite\", \"version\": 1, \"cases\": [\n{}]}}", cases);
}

std::uint64_t digest_of(const Call& call) {
  std::uint64_t digest = stable_hash("");
  for (const auto& [name, source] : call.inputs) {
    const Tensor dense = source.load().contiguous();
    const auto bytes = static_cast<std::size_t>(dense.size() * size_of(dense.dtype()));
    digest = stable_hash({reinterpret_cast<const char*>(dense.data()), bytes}, digest);
  }
  return digest;
}

std::string digests(const fs::path& path, const DumpHints& hints = {}) {
  std::string lines;
  for (const Call& call : read_dump(path, hints).calls)
    lines += fmt::format("{} {:016x}\n", call.id, digest_of(call));
  return lines;
}

const Call& call_in(const Dump& dump, const std::string& id) {
  return dump.calls.at(std::ranges::find(dump.calls, id, &Call::id) - dump.calls.begin());
}

TEST(Suite, ValuesHaveThePinnedBits) {
  EXPECT_TRUE(contains(digests(fixture()), read_file(source_path("tests/fixtures/suite-1.digests"))));
  DumpHints reseeded;
  reseeded.seed = 1;
  EXPECT_NE(digests(fixture(), reseeded), digests(fixture()));
}

TEST(Suite, AMatrixGivesEveryCombination) {
  const Dump dump = read_dump(fixture(), {});
  EXPECT_EQ(std::ranges::count(dump.calls, "linear", &Call::op_name), 16);
  const Call& call = call_in(dump, "linear.matrix.bf16.k=3.m=2.shifted.broadcast.backward");
  EXPECT_EQ(call.op->name, "linear_backward");
  EXPECT_FALSE(call.has_unsaved_input());
  EXPECT_EQ(call.inputs.at("grad_output").statistics->shape, (Shape{2, 4}));
  EXPECT_EQ(call.inputs.at("input").load().strides(), (Shape{0, 1}));
  EXPECT_EQ(call.inputs.at("weight").load().strides(), (Shape{1, 4}));
  const Tensor sliced = call_in(dump, "clone.uniform.fp32.forward").inputs.at("input").load();
  EXPECT_EQ(sliced.strides(), (Shape{103, 2}));
  EXPECT_TRUE(std::isnan(read_element(DType::fp32, sliced.data() + 4)));
  EXPECT_EQ(call_in(dump, "clone.spiked.fp32.forward").inputs.at("input").load().strides(),
            (Shape{150, 1, 3}));
}

TEST(Suite, IdsAndValuesOutliveEdits) {
  const Scratch scratch;
  const std::string before = digests(scratch.write(
      "a.json",
      suite_of(R"({"name": "x", "op": "exp", "sizes": {"m": 2, "n": 5}, "inputs": {"input": ["m", "n"]}})")));
  const std::string after = digests(scratch.write("b.json", suite_of(R"(
      {"name": "first", "op": "exp", "inputs": {"input": [3]}},
      {"name": "x", "op": ["tanh", "exp"], "dtype": ["bf16", "fp32"], "sizes": {"n": [9, 5], "m": 2},
       "values": ["wide", "normal"], "layout": ["sliced", "dense"], "inputs": {"input": ["m", "n"]}})")));
  EXPECT_TRUE(before.starts_with("exp.x.fp32.m=2.n=5.forward "));
  EXPECT_TRUE(contains(after, before));
}

TEST(Suite, FilesReadTheSameHoweverTheyWereSaved) {
  const Scratch scratch;
  const std::string clean = read_file(fixture());
  std::string utf16 = "\xff\xfe";
  std::string shouted;
  for (const char c : clean) {
    utf16 += {c, '\0'};
    shouted += c == '\n' ? std::string("\r\n") : std::string(1, static_cast<char>(std::toupper(c)));
  }
  shouted.replace(shouted.find("TRUE"), 4, "true");
  for (const std::string& text : {"\xef\xbb\xbf" + clean, "// ours\n/* too */" + clean, utf16, shouted})
    EXPECT_EQ(digests(scratch.write("s.json", text).parent_path()), digests(fixture()));
}

TEST(Suite, MistakesAreRefusedWithTheirPlace) {
  const Scratch scratch;
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {R"("dtpye": "fp16")", "s.json:3: at cases > 0 > dtpye: unknown key 'dtpye'. Did you mean 'dtype'?"},
      {R"("dtype": ["fp32", "bf61"])",
       "at cases > 0 > dtype > 1: unknown dtype 'bf61'. Did you mean 'bf16'?"},
      {R"("dtype": ["fp32", "float32"])", "listed twice"},
      {R"("dtype": [])", "the list is empty"},
      {R"("Name": "y")", "stands twice"},
      {R"("seed": "1")", "expected a whole number, but found text in quotes. Leave out the quotes"},
      {R"("values": "outlier")", "Did you mean 'outliers'?"},
      {R"("sizes": {"n": 3})", "nothing uses the size 'n'"},
      {R"("attributes": {"dimm": 0})", "Did you mean 'dim'?"},
      {R"("attributes": {"dim": "last"})", "expected a number"},
      {R"("attributes": {"dim": 2})", "the case softmax.x.fp32.dim=2 is impossible"},
      {R"("attributes": [{}, {}])", "the id softmax.x.fp32.forward is made twice"},
      {R"("dtype": "fp16",)", "s.json:3: at cases > 0: it is not valid JSON"},
  };
  for (const auto& [member, message] : mistakes) {
    scratch.write("s.json", suite_of(fmt::format(
                                R"({{"name": "x", "op": "softmax", "inputs": {{"input": [2, 3]}},{}{}}})",
                                '\n', member)));
    EXPECT_TRUE(contains(error_of([&] { read_dump(scratch.path(), {}); }), message));
  }
  const fs::path later = scratch.write("s.json", R"({"format": "opcheck-suite", "version": 2, "new": 1})");
  EXPECT_TRUE(contains(error_of([&] { read_dump(later, {}); }), "reads version 1"));
}

TEST(Suite, ReproducersAndDumpsBesideItAreFoundToo) {
  const Scratch scratch;
  Options options =
      with_input(scratch.write("sums.json", suite_of(R"({"name": "long", "op": "sum", "dtype": "bf16",
      "values": "probability", "inputs": {"input": [20000]}})")));
  options.backends = {"eigen"};
  ASSERT_EQ(extract(options, scratch.path() / "found", true).written.size(), 1);
  fs::copy(source_path("cases/demo"), scratch.path() / "demo", fs::copy_options::recursive);
  scratch.write("limits.json", R"({"schema": 1})");
  options.input = scratch.path();
  const Report report = check(options);
  ASSERT_EQ(report.results.size(), 8);
  EXPECT_EQ(report.results[6].id, "found/sum.long.bf16.probability.forward@eigen");
  EXPECT_EQ(report.results[7].id, "sum.long.bf16.probability.forward");
  EXPECT_FALSE(report.results[7].generated_inputs);
  EXPECT_TRUE(contains(join(report.notes, " "), "limits.json"));
}

/// Reading a suite runs each case's formula, and refuses one that is malformed.
TEST(Suite, TheShippedOnesCoverEveryOperator) {
  for (const char* folder : {"cases/quick", "cases/full"}) {
    std::set<const Operator*> covered;
    for (const Call& call : read_dump(source_path(folder), {}).calls) {
      EXPECT_FALSE(call.obstacle) << call.id << ": " << call.obstacle->message;
      covered.insert(call.op);
    }
    for (const Operator& op : all_operators())
      EXPECT_TRUE(covered.contains(&op)) << op.name << " needs a case in " << folder;
  }
}

TEST(Suite, EveryQuickCaseSuitsItsFormula) {
  for (const Call& call : read_dump(source_path("cases/quick"), {}).calls) {
    Arguments arguments{&call.op->signature, {}, call.attributes, {}};
    for (const auto& [name, source] : call.inputs) arguments.tensors.emplace(name, source.load());
    arguments.dtype =
        call.outputs.empty() ? default_result_dtype(*call.op, arguments) : call.outputs[0].statistics->dtype;
    const std::optional<Obstacle> obstacle = attempt([&] { call.op->formula(arguments); });
    const bool awaits_output = call.op->reads_outputs && obstacle && obstacle->verdict == Verdict::skip;
    EXPECT_TRUE(!obstacle || awaits_output) << call.id << ": " << obstacle->message;
  }
}

}  // namespace
}  // namespace opcheck::test
