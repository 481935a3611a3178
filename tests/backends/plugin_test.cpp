// Isolation, guards and --repeat, through a plugin that misbehaves on request.

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>
#include <thread>

#include "backends/faulty_plugin.h"
#include "base/text.hpp"
#include "dumps/native/writer.hpp"
#include "runner/check_call.hpp"
#include "runner/extract/extract.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

fs::path built(const std::string& name) { return fs::path(OPCHECK_PROGRAM).parent_path() / name; }

class Plugin : public ::testing::Test {
 protected:
  Plugin() {
    options.input = scratch.path() / "dump";
    options.backends = {built("faulty_plugin.so").string()};
  }

  /// A dump with a call of `neg` for each fault.
  void plan(const std::vector<Fault>& faults) const {
    fs::remove_all(options.input);
    fs::create_directory(options.input);
    native::Writer writer(options.input);
    for (std::size_t i = 0; i < faults.size(); ++i) {
      Call call;
      call.id = fmt::format("neg.{}", i);
      call.op_name = "neg";
      call.op = find_operator("neg");
      call.inputs["input"] =
          held(Tensor::of(DType::fp32, {2, 3}, {static_cast<int>(faults[i]) + 0.5, 1, 2, 3, 4, 5}), "input");
      writer.add(call);
    }
    writer.finish();
  }

  std::vector<Result> results_of(const std::vector<Fault>& faults) {
    plan(faults);
    return check(options).results;
  }

  /// In the scratch folder, where $opcheck checks the dump with the plugin.
  int shell(const std::string& command) {
    const std::string line = fmt::format(
        "cd {} && ln -sf {} . && ln -sf {} . && opcheck='./opcheck -i dump --backend faulty_plugin.so' && "
        "{{ {}; }} >out.txt 2>err.txt",
        shell_word(scratch.path().string()), shell_word(OPCHECK_PROGRAM), shell_word(options.backends[0]),
        command);
    const int status = exit_status_of(line);
    out = read_file(scratch.path() / "out.txt");
    err = read_file(scratch.path() / "err.txt");
    return status;
  }

  Scratch scratch;
  Options options;
  std::string out;
  std::string err;
};

TEST_F(Plugin, ALostWorkerCostsOneCall) {
  options.timeout = 2;
  const std::vector<std::pair<Fault, std::string>> cases = {
      {kCrash, "crashed with SIGSEGV (a bad memory access). It last printed: about to crash"},
      {kCrashWithChild, "crashed with SIGABRT"},
      {kExit, "exited with status 0"},
      {kHang, "no answer within 2 s"},
      {kBabble, "bad reply: it is not a JSON object"},
      {kPoisonDevice, "device lost"},
  };
  for (const auto& [fault, message] : cases) {
    const std::vector<Result> results = results_of({fault, kSound});
    EXPECT_TRUE(has_verdict(results[0], Verdict::error));
    EXPECT_TRUE(contains(results[0].message, message));
    EXPECT_TRUE(has_verdict(results[1], Verdict::pass));
  }
}

TEST_F(Plugin, GivesUpOnlyOnAnUnbrokenRunOfLosses) {
  std::vector<Fault> faults(41, kExit);
  faults[19] = kSound;
  const std::vector<Result> results = results_of(faults);
  EXPECT_TRUE(has_verdict(results[19], Verdict::pass));
  EXPECT_EQ(results[39].message.find("not run"), std::string::npos);
  EXPECT_TRUE(has_verdict(results[40], Verdict::error));
  EXPECT_TRUE(contains(results[40].message, "not run, since the worker was lost on too many neg calls"));
}

TEST_F(Plugin, NamesEachFaultInMemory) {
  const std::vector<std::pair<Fault, std::string>> cases = {
      {kOverrun, "wrote 3 elements past the end of output 0, as far as index 8"},
      {kUnderrun, "wrote 1 element before the start of output 0, as far as index -2"},
      {kUnwritten, "left 2 of 6 elements of output 0 unwritten (or only added to them), the first at [1, 1]"},
      {kChangeInput, "changed 1 element of the input 'input', from index 1"},
      {kWriteAfterInput, "wrote 1 element past the end of the input 'input'"},
  };
  for (const auto& [fault, message] : cases) {
    const std::vector<Result> results = results_of({fault, kShrinkMemory});
    EXPECT_TRUE(has_verdict(results[0], Verdict::fail));
    EXPECT_EQ(results[0].cause, "memory");
    EXPECT_TRUE(contains(results[0].message, message));
    EXPECT_TRUE(has_verdict(results[1], Verdict::pass));
  }
}

TEST_F(Plugin, PoisonIsNeitherMistakenForAResultNorPassesAsOne) {
  const auto clone = [&](DType dtype, const std::vector<double>& values) {
    return check_case("clone", {Tensor::of(dtype, {3}, values)}, std::nullopt, options);
  };
  EXPECT_TRUE(has_verdict(clone(DType::int8, {1, -1, 0x5a}), Verdict::pass));
  for (const double last : {-1, 0, 0x5a})
    EXPECT_TRUE(contains(clone(DType::int8, {0, -1, last}).message, "left 1 of 3 elements"));
  EXPECT_TRUE(contains(clone(DType::boolean, {0, 1, 1}).message, "left 1 of 3 elements"));
  EXPECT_EQ(clone(DType::boolean, {1, 0, 1}).implementation, "code 6");
}

TEST_F(Plugin, GetsAttributesAndBuffersAndMayDecline) {
  const Tensor x = random_tensor(DType::fp16, {4}, 1);
  options.attributes = {"k=2"};
  const Result topk = check_case("topk", {x}, std::nullopt, options);
  EXPECT_TRUE(has_verdict(topk, Verdict::skip));
  EXPECT_TRUE(contains(topk.message, "k=2 largest=1 min=-1 max=-1 outputs=2 of 64 bits"));
  options.attributes = {"min=-inf", "max=3"};
  EXPECT_TRUE(
      contains(check_case("clamp", {x}, std::nullopt, options).message, "min=-inf max=3 outputs=1 of 16"));
}

TEST_F(Plugin, RepeatJudgesTheWorstRun) {
  options.repeat = 3;
  const std::vector<Result> results = results_of({kSound, kLastBitVaries, kWrongEveryThird});
  EXPECT_TRUE(has_verdict(results[0], Verdict::pass));
  EXPECT_TRUE(has_verdict(results[1], Verdict::fail));  // `neg` must be exact
  EXPECT_TRUE(has_verdict(results[2], Verdict::fail));
  EXPECT_TRUE(
      contains(results[2].message, "1 of 3 runs differ from the first, in up to 1 element and by up to 1"));
  EXPECT_TRUE(contains(results[2].message, "fails in 1 of 3 runs"));
  EXPECT_TRUE(contains(results[2].rerun, "--repeat 3"));

  options.backends = {"onednn,eigen"};
  for (const Result& result : results_of({kSound})) EXPECT_TRUE(has_verdict(result, Verdict::pass));
}

TEST_F(Plugin, SeesCallsInOrderOnAnyNumberOfThreads) {
  options.threads = 8;
  options.backends.push_back(fmt::format("{}/./faulty_plugin.so", built("").string()));
  const std::vector<Result> results = results_of(std::vector<Fault>(60, kSound));
  ASSERT_EQ(results.size(), 120U);
  for (int i = 0; i < 120; ++i) EXPECT_EQ(results[i].implementation, fmt::format("run {}", i / 2 + 1));
}

TEST_F(Plugin, ExtractsWhatADumpCanHold) {
  plan({kUnwritten, kOverrun});
  const Extraction extraction = extract(options, scratch.path() / "found", false);
  ASSERT_EQ(extraction.written.size(), 1U);
  EXPECT_TRUE(has_verdict(check(with_input(scratch.path() / "found")).results.at(0), Verdict::fail));
  EXPECT_TRUE(contains(extraction.left_out.at(0).second, "its values are right"));
}

TEST_F(Plugin, ResumesOnlyWithTheSameCode) {
  const std::string code = read_file(options.backends[0]);
  options.backends = {scratch.write("copy.so", code).string()};
  options.resume = scratch.path() / "journal";
  plan({kSound});
  EXPECT_EQ(check(options).resumed, 0);
  const Report again = check(options);
  EXPECT_EQ(again.resumed, 1);
  EXPECT_EQ(again.backends.at(0).version, "faulty 1.0");
  scratch.write("copy.so", code + "rebuilt");
  EXPECT_TRUE(contains(error_of([&] { check(options); }), "another version of a backend's code"));
}

TEST_F(Plugin, WhatItPrintsStaysOutOfTheReport) {
  plan({kChatter, kChatter});
  EXPECT_EQ(shell("$opcheck --json -"), 0);
  EXPECT_EQ(Json::parse(out)["results"][1]["verdict"], "pass");
  EXPECT_TRUE(contains(err, "[faulty_plugin.so] {\"status\""));
  EXPECT_EQ(err.find('\x1b'), std::string::npos);
  EXPECT_LT(err.size(), 200000U);
}

TEST_F(Plugin, OneThatCannotRunGivesOneMessage) {
  plan({kSound, kSound});
  scratch.write("text.so", "not a library");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"FAULTY_PLUGIN='no device' $opcheck", "no device here"},
      {"FAULTY_PLUGIN='later version' $opcheck", "version 2 of the plugin interface"},
      {"FAULTY_PLUGIN='crash at start' $opcheck", "crashed with SIGABRT"},
      {"FAULTY_PLUGIN='hang at start' $opcheck --timeout 0.5", "no answer within 5.5 s"},
      {"OPCHECK_RUNTIME=dump $opcheck", "plugin-host is missing"},
      {"$opcheck,absent.so", "absent.so"},
      {"$opcheck,text.so", "-shared"},
      {"$opcheck,torch --python ./absent", "cannot run './absent'"},
      {"$opcheck,torhc:cpu", "torch:DEVICE"},
      {"$opcheck --repeat 0", "--repeat"},
      {"$opcheck --timeout=-1", "--timeout"},
  };
  for (const auto& [command, message] : cases) {
    EXPECT_EQ(shell(command), 2) << command;
    EXPECT_TRUE(contains(err, message));
    EXPECT_EQ(std::ranges::count(err, '\n'), 1) << err;
  }
}

TEST_F(Plugin, NeedsNeitherLaterMembersNorACleanExit) {
  plan({kSound});
  EXPECT_EQ(shell("FAULTY_PLUGIN='shorter struct' $opcheck"), 0);
  EXPECT_EQ(out.find("faulty 1.0"), std::string::npos);
  EXPECT_EQ(shell("FAULTY_PLUGIN='hang at exit' $opcheck"), 0);
}

TEST_F(Plugin, NoChildOutlivesAKilledChecker) {
  plan({kHangWithChild});
  shell("$opcheck --timeout 20 & while [ ! -s child.pid ] && kill -0 $!; do sleep 0.02; done; kill -9 $!");
  const std::string pid(trimmed(read_file(scratch.path() / "child.pid")));
  ASSERT_FALSE(pid.empty());
  const auto lives = [&] { return !read_file(fmt::format("/proc/{}/cmdline", pid)).empty(); };
  for (int i = 0; i < 500 && lives(); ++i) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_FALSE(lives());
}

TEST_F(Plugin, TheOpenClExampleIsSound) {
  options.backends = {built("opencl_plugin.so").string()};
  if (!fs::exists(options.backends[0])) GTEST_SKIP() << "OpenCL was not found";
  plan({kSound});
  const std::string problem = error_of([&] { check(options); });
  if (contains(problem, "no OpenCL device")) GTEST_SKIP() << problem;
  const auto x = [](const Shape& shape) { return random_tensor(DType::fp32, shape, shape[0], 3); };
  const std::vector<std::tuple<std::string, std::vector<Tensor>, std::vector<std::string>>> cases = {
      {"gelu", {with_element(x({500}), 0, -kInf)}, {}}, {"gelu", {x({500})}, {"approximate=tanh"}},
      {"softmax", {x({3, 40, 5})}, {"dim=1"}},          {"matmul", {x({2, 5, 70}), x({70, 9})}, {}},
      {"matmul", {x({3, 5, 70}), x({3, 70, 9})}, {}},
  };
  for (const auto& [op, inputs, attributes] : cases) {
    options.attributes = attributes;
    EXPECT_TRUE(has_verdict(check_case(op, inputs, std::nullopt, options), Verdict::pass)) << op;
  }
}

}  // namespace
}  // namespace opcheck::test
