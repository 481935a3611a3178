#include <algorithm>

#include "analysis/monitor/history.hpp"
#include "report/regress/views.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

/// A batch whose case "a" is whole, and whose case "b" has no output.
class Batch {
 public:
  Batch() {
    for (const char* file :
         {"a/input_0.npy", "a/input_1.npy", "a/output_0.npy", "b/input_0.npy", "b/input_1.npy"})
      scratch.save(file, Tensor::of(DType::fp32, {1, 1}, {1}));
  }

  [[nodiscard]] Report report(const std::string& op = "linear") const {
    Options options = with_input(scratch.path());
    options.ops = {op};
    return check(options);
  }

  /// The messages of all the errors.
  [[nodiscard]] std::string error(const std::string& op = "linear") const {
    std::string messages;
    for (const Result& result : report(op).results) {
      if (result.verdict == Verdict::error) messages += result.message;
    }
    return messages;
  }

  Scratch scratch;
};

std::string lines_of_numbers() {
  std::string text = "value\n";
  for (int i = 0; i < 20; ++i) text += "-1.25e-03\n";
  return text;
}

TEST(UnreadFiles, DataInAnotherFormatIsAnErrorThatNamesIt) {
  for (const char* file :
       {"b/output_0.mat", "b/OUTPUT_0.BIN", "b/output_0.npy.gz", "b/output_0",        "b/output.pkl",
        "b/output_0.txt", "b/output_0.csv", "b/output_0.json",   "b/output_0.nyp",    "b/ouput_0.bin",
        "b/y.bin",        "b/y.csv",        "b/golden.txt",      "b/output_0.zarr/0", "a/output_1.h5",
        "a/bias.bin",     "a/bias.txt",     "a/input_2.mat",     "a/input_bias.raw",  "a/more.h5",
        "c/call.h5",      "c/input_0.bin",  "c/input_0.txt",     "c/x.bin",           "c.h5",
        "c.tar.gz"}) {
    const Batch batch;
    const fs::path path = batch.scratch.write(file, lines_of_numbers());
    const Report report = batch.report();
    EXPECT_EQ(report.count(Verdict::error), 1) << file;
    EXPECT_GE(report.count(Verdict::pass), 1) << file;
    const fs::path named = path.filename() == "0" ? path.parent_path() : path;
    EXPECT_TRUE(contains(batch.error(), named.string() + ": it looks like tensor data"));
  }
}

TEST(UnreadFiles, NotesLogsScriptsAndCopiesAreHarmless) {
  const Batch batch;
  for (const char* file : {"README.md",
                           "README",
                           "b/README.txt",
                           "b/make.py",
                           "b/run.sh",
                           "b/output.log",
                           "b/run.log.gz",
                           "b/output_0.png",
                           "b/slurm-12.out",
                           "b/Makefile",
                           "b/shape.txt",
                           "b/report.json",
                           "b/input_gen.py",
                           "b/output_log.txt",
                           "a/output_0.bin",
                           "a/output.txt",
                           "a/weight.h5",
                           "a/kernel.bin",
                           "a.zip",
                           "logs/output.txt",
                           "build/kernel.bin",
                           "__pycache__/make.pyc"})
    batch.scratch.write(file, "It ran 3 times\n");
  EXPECT_EQ(batch.error(), "");
  EXPECT_EQ(batch.report().count(Verdict::pass), 2);
}

TEST(UnreadFiles, NumbersHaveNoGapAndNoDouble) {
  const auto error_with = [](const char* file, const char* op) {
    const Batch batch;
    batch.scratch.save(file, Tensor::of(DType::fp32, {1, 1}, {1}));
    return batch.error(op);
  };
  EXPECT_TRUE(contains(error_with("b/output_1.npy", "linear"), "no output_0 before it"));
  EXPECT_TRUE(contains(error_with("a/output_00.NPY", "linear"), "the same tensor"));
  EXPECT_TRUE(contains(error_with("b/input_3.npy", "cat"), "input_3.npy: the input before it is missing"));
  EXPECT_TRUE(contains(error_with("c/ouput_0.npy", "linear"), "ouput_0.npy: it is no argument"));
}

TEST(UnreadFiles, ADanglingOutputIsNotReplayed) {
  const Batch batch;
  fs::create_symlink("gone", batch.scratch.path() / "b/output_0.npy");
  EXPECT_TRUE(contains(batch.error(), "output_0.npy: the file is missing"));
}

TEST(UnreadFiles, ANpyLongerThanItsHeaderSaysIsAnError) {
  const Batch batch;
  const std::string bytes = read_file(batch.scratch.path() / "a/output_0.npy");
  batch.scratch.write("a/output_0.npy", bytes + "more");
  EXPECT_TRUE(contains(batch.error(), "output_0.npy: it is 4 bytes longer than its header says"));
}

TEST(UnreadFiles, CasesBesideAnotherDumpAreChecked) {
  const Batch batch;
  fs::copy(source_path("cases/demo"), batch.scratch.path() / "demo", fs::copy_options::recursive);
  batch.scratch.save("a/output_0.npy", Tensor::of(DType::fp32, {1, 1}, {2}));
  const Report report = batch.report();
  const auto found = std::ranges::find(report.results, "a", &Result::id);
  ASSERT_NE(found, report.results.end());
  EXPECT_TRUE(has_verdict(*found, Verdict::fail));
}

TEST(UnreadFiles, WhatMacOsAddsIsIgnoredByEveryReader) {
  const Batch batch;
  const Scratch& scratch = batch.scratch;
  fs::copy(source_path("tests/fixtures/monitor-v1/monitor.jsonl"), scratch.path());
  const fs::path shard = scratch.write("1.json", "{}");
  for (const char* file :
       {"._1.json", "a/._output_0.npy", "__MACOSX/._1.json", "__MACOSX/a/input_0.npy", "__MACOSX/dump.json",
        "__MACOSX/monitor.jsonl", "__MACOSX/dump_tensor_data/._0.pt"})
    scratch.write(file, "Mac OS X");
  const Report report = batch.report();
  EXPECT_EQ(report.results.size(), 2U);
  EXPECT_EQ(report.count(Verdict::pass), 2);
  EXPECT_EQ(reports_in(scratch.path()), std::vector<fs::path>{shard});
  EXPECT_FALSE(monitor::read_history(scratch.path()).damaged);
}

}  // namespace
}  // namespace opcheck::test
