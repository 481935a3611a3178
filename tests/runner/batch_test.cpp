#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "runner/filters.hpp"
#include "runner/result_json.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

/// The demo's six calls, in two steps of two ranks.
class Batch : public ::testing::Test {
 protected:
  Batch() {
    fs::copy(folder, scratch.path() / "step0/rank1", fs::copy_options::recursive);
    fs::copy(scratch.path() / "step0", scratch.path() / "step3", fs::copy_options::recursive);
  }

  std::int64_t selected(std::vector<std::string> Options::*option, const std::string& value) {
    Options changed = options;
    changed.*option = {value};
    return check(changed).calls;
  }

  static OrderedJson results(const Report& report) {
    OrderedJson all;
    for (const Result& result : report.results) all.push_back(result_json(result));
    return all;
  }

  std::string refusal() {
    return error_of([&] { check(options); });
  }

  Scratch scratch;
  Scratch elsewhere;
  fs::path folder = scratch.copy_demo();
  Options options = with_input(scratch.path());
};

TEST_F(Batch, SelectsByPlaceModuleAndName) {
  EXPECT_EQ(selected(&Options::steps, "1-3"), 12);
  EXPECT_EQ(selected(&Options::ranks, "1,5"), 12);
  EXPECT_EQ(selected(&Options::modules, "block"), 20);
  EXPECT_EQ(selected(&Options::includes, "GELU, Torch.softmax"), 8);
  EXPECT_EQ(selected(&Options::excludes, "gelu,step3/*"), 10);
  EXPECT_EQ(selected(&Options::operation_names, "SOFT"), 4);
  EXPECT_TRUE(contains(error_of([&] { selected(&Options::modules, "bloc"); }), "--module leaves none"));
  EXPECT_TRUE(contains(error_of([&] { selected(&Options::steps, "3-"); }), "a number or a range"));
  options.excludes = {"gleu"};
  EXPECT_TRUE(contains(check(options).notes.at(0), "'gleu' in the deny list matches no call"));
}

TEST_F(Batch, SelectsByDirection) {
  scratch.write("step4/rank0/dump.json", R"({"data": {"Torch.frobnicate.0.backward": {}}})");
  options.direction = "forward";
  EXPECT_EQ(check(options).not_selected, 1);
  options.direction = "backward";
  EXPECT_EQ(results(check(options)).at(0)["direction"], "backward");
}

TEST(OperationIds, AreTheNumbersOfTheNestedFolders) {
  EXPECT_EQ(operation_id("/1_a/tensors/0_4711/3/2_Prefill_layer/0_Attention/1_LinearOperation"), "2_0_1");
  EXPECT_EQ(operation_id("step0/rank0/Torch.mm.0.forward"), "");
}

TEST_F(Batch, ReadsMsprobesLists) {
  options.config = elsewhere.write(
      "c.json", R"({"task": "run_ut", "run_ut": {"white_list": [], "black_list": ["gelu"]}})");
  EXPECT_EQ(check(options).calls, 20);
  for (const char* text :
       {"[]", "{}", R"({"black_list": [1]})", R"({"black_list": [], "whitelist": ["gelu"]})",
        R"({"black_list": ["gelu"], "black_list": []})"}) {
    elsewhere.write("c.json", text);
    EXPECT_TRUE(contains(refusal(), "c.json: ")) << text;
  }
}

TEST_F(Batch, ARepeatIsASkipThatNamesItsOriginal) {
  options.unique = true;
  const Report report = check(options);
  EXPECT_EQ(report.results.size(), 24U);
  EXPECT_EQ(report.count(Verdict::skip), 18);
  EXPECT_EQ(report.results.at(20).repeats, "step0/rank0/Functional.gelu.0.forward");
}

TEST_F(Batch, ReplaysInAnotherDtype) {
  options.ops = {"gelu"};
  options.dtype = "bfloat16";
  options.backends = {"captured,eigen"};
  const Report report = check(options);
  EXPECT_TRUE(has_verdict(report.results.at(0), Verdict::skip));
  EXPECT_EQ(report.results.at(1).dtype, "bf16");
  EXPECT_GT(report.results[1].metrics->max_abs, 1e-4);
  options.dtype = "int8";
  EXPECT_TRUE(contains(refusal(), "not a floating-point dtype"));
}

TEST_F(Batch, AJournalCutAnywhereResumesToTheSameResults) {
  options.details = true;
  const OrderedJson whole = results(check(options));
  options.resume = elsewhere.path() / "journal";
  check(options);
  const std::string journal = read_file(options.resume);
  for (std::size_t size = 0; size < journal.size(); size += size < 600 ? 199 : 2999) {
    const std::string left = journal.substr(0, size);
    elsewhere.write("journal", left);
    const Report report = check(options);
    ASSERT_EQ(results(report), whole) << size;
    ASSERT_GE(report.resumed, std::ranges::count(left, '\n') - 1);
    ASSERT_EQ(check(options).resumed, 24);
  }
}

TEST_F(Batch, AChangedFileIsCheckedAgain) {
  options.resume = elsewhere.path() / "journal";
  check(options);
  fs::resize_file(folder / "dump_tensor_data/0.pt", 10);
  EXPECT_TRUE(has_verdict(check(options).results.at(0), Verdict::error));
}

TEST_F(Batch, AJournalOfAnotherRunIsRefusedAndKept) {
  options.resume = elsewhere.path() / "journal";
  check(options);
  const std::string journal = read_file(options.resume);
  options.standard = "ulp";
  EXPECT_TRUE(contains(refusal(), "another --standard"));
  options.standard = "budget";
  fs::remove_all(scratch.path() / "step3");
  EXPECT_TRUE(contains(refusal(), "another dump"));
  EXPECT_EQ(read_file(options.resume), journal);
  options.resume = elsewhere.write("notes.txt", "mine");
  EXPECT_TRUE(contains(refusal(), "not a journal"));
  EXPECT_EQ(read_file(options.resume), "mine");
  const AppendedFile held(options.resume);
  EXPECT_TRUE(contains(refusal(), "another run is using it"));
}

TEST_F(Batch, ReadsAJournalOfVersion1) {
  options.input = folder;
  options.ops = {"gelu"};
  options.resume = elsewhere.path() / "journal";
  check(options);
  const auto line = [](const fs::path& file, int i) {
    return OrderedJson::parse(split(read_file(file), '\n').at(i));
  };
  const fs::path fixture = source_path("tests/fixtures/journal-1.jsonl");
  OrderedJson header = line(fixture, 0);
  OrderedJson call = line(fixture, 1);
  // These belong to the machine, the moment and the build.
  for (const char* key : {"--input", "version of opcheck", "dump or selection of calls"})
    header["run"][key] = line(options.resume, 0)["run"][key];
  call["files"] = line(options.resume, 1)["files"];
  elsewhere.write("journal", header.dump() + "\n" + call.dump() + "\n");
  const Report report = check(options);
  EXPECT_EQ(report.resumed, 1);
  EXPECT_EQ(results(report)[0]["worst"], call["results"][0]["worst"]);
}

}  // namespace
}  // namespace opcheck::test
