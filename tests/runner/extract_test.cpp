#include "runner/extract/extract.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "support.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck::test {
namespace {

class Extract : public ::testing::Test {
 protected:
  /// A plain case whose inputs are in `dump`.
  [[nodiscard]] Options case_of(const std::string& op, const Tensor& in, const Tensor& out) const {
    dump.save("input_0.npy", in);
    dump.save("output_0.npy", out);
    Options options = with_input(dump.path());
    options.ops = {op};
    return options;
  }

  [[nodiscard]] Json finding() const {
    const std::string index = read_file(folder / "opcheck.jsonl");
    const std::size_t start = index.find('\n') + 1;
    return Json::parse(index.substr(start, index.find('\n', start) - start))["finding"];
  }

  Scratch dump;
  Scratch elsewhere;
  fs::path folder = elsewhere.path() / "repro";
  Tensor x = random_tensor(DType::fp32, {64, 256}, 1);
  Tensor negated = mapped(x, DType::fp32, [](double v) { return -v; });
};

TEST_F(Extract, TheDemosFaultRepeatsInTheFolder) {
  const Extraction extraction = extract(with_input(source_path("cases/demo")), folder, false);
  const Report again = check(with_input(folder));
  ASSERT_EQ(std::ssize(again.results), extraction.report.count(Verdict::fail));
  for (const Result& was : extraction.report.results) {
    if (was.verdict != Verdict::fail) continue;
    const auto is = std::ranges::find(again.results, was.id, &Result::id);
    ASSERT_NE(is, again.results.end());
    EXPECT_TRUE(has_verdict(*is, Verdict::fail));
    EXPECT_EQ(is->cause, was.cause);
    EXPECT_EQ(is->origin.module, was.origin.module);
  }
  EXPECT_TRUE(contains(read_file(folder / "README.md"), "opcheck --input . --id step0/"));
}

TEST_F(Extract, KeepsTheFaultyRowAndItsExactAnswer) {
  extract(case_of("neg", x, with_element(negated, 40 * 256 + 7, 99)), folder, false);
  const Result result = check(with_input(folder)).results.at(0);
  EXPECT_TRUE(has_verdict(result, Verdict::fail));
  EXPECT_EQ(result.shape, (Shape{1, 256}));
  EXPECT_EQ(finding()["offset"], Json({40, 0}));
  EXPECT_EQ(read_tensor(folder / finding()["exact"][0]["file"].get<std::string>()).values(),
            negated.sliced(0, 40, 1).values());
}

TEST_F(Extract, DoesNotCutAnAxisThatTheResultDependsOn) {
  Options options = case_of("cumsum", x, with_element(x, 40 * 256, 1e6));
  options.attributes = {"dim=0"};
  EXPECT_EQ(extract(options, folder, false).written.at(0).result.shape, x.shape());
}

TEST_F(Extract, KeepsTheOutputOfTheBackendThatFailed) {
  Options options = case_of("exp", x, x);
  options.backends = {"eigen"};
  options.standard = "ulp";
  options.threshold_overrides = {"max_ulp=0.01"};
  const Result written = extract(options, folder, true).written.at(0).result;
  EXPECT_TRUE(written.id.ends_with("@eigen"));
  EXPECT_TRUE(contains(written.rerun, "--standard ulp --set max_ulp=0.01"));
  EXPECT_TRUE(has_verdict(check(with_input(folder)).results.at(0), Verdict::pass));
}

TEST_F(Extract, AnIdStaysTextInTheReadme) {
  const std::string id = "<img src=x> [a](b) `c` $(d)\n# e";
  dump.save(id + "/input_0.npy", x);
  dump.save(id + "/output_0.npy", x);
  Options options = with_input(dump.path());
  options.ops = {"neg"};
  extract(options, folder, false);
  const std::string readme = read_file(folder / "README.md");
  EXPECT_TRUE(contains(readme, "\n## `` <img src=x> [a](b) `c` $(d)"));
  EXPECT_TRUE(contains(readme, "\n    opcheck --input . --id $'<img src=x> [a](b) `c` $(d)"));
  EXPECT_FALSE(contains(readme, "\n# e"));
}

TEST_F(Extract, LeavesNothingBehindIfNothingFails) {
  EXPECT_TRUE(extract(case_of("neg", x, negated), folder, true).written.empty());
  EXPECT_TRUE(fs::is_empty(elsewhere.path()));
}

TEST_F(Extract, RefusesAFolderInUseOrInTheDump) {
  const Options options = case_of("neg", x, x);
  fs::create_directory_symlink(dump.path(), elsewhere.path() / "link");
  EXPECT_TRUE(contains(error_of([&] { extract(options, elsewhere.path(), false); }), "not an empty folder"));
  EXPECT_TRUE(contains(error_of([&] { extract(options, elsewhere.path() / "link/new", false); }),
                       "lies in the dump"));
}

}  // namespace
}  // namespace opcheck::test
