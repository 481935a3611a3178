#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr const char* kRound = "msit_dump_1/tensors/0_77/0/";
constexpr const char* kAdd = R"({"elewiseType":8})";

std::string header(const std::string& dims, const std::string& rest, int dtype = 0, int format = 2) {
  return "$Version=1.0\n$Object.Count=1\nformat=" + std::to_string(format) +
         "\ndtype=" + std::to_string(dtype) + "\ndims=" + dims + "\n" + rest + "$End=1\n";
}

std::string bin(const std::vector<float>& values, std::string dims = "", int format = 2) {
  if (dims.empty()) dims = std::to_string(values.size());
  const std::string bytes(reinterpret_cast<const char*>(values.data()), 4 * values.size());
  return header(dims, "$Object.data=0," + std::to_string(bytes.size()) + "\n", 0, format) + bytes;
}

std::string reference(const std::string& name) { return header("2", "data=" + name + "\n"); }

class AtbDump : public ::testing::Test {
 protected:
  fs::path put(const std::string& name, const std::string& bytes) {
    return scratch.write(kRound + name, bytes);
  }

  /// [1, 2] + [10, 20], done rightly.
  void add(const std::string& folder) {
    put(folder + "/op_param.json", kAdd);
    put(folder + "/before/intensor0.bin", bin({1, 2}));
    put(folder + "/before/intensor1.bin", bin({10, 20}));
    put(folder + "/after/outtensor0.bin", bin({11, 22}));
  }

  [[nodiscard]] fs::path at(const std::string& name) const { return scratch.path() / kRound / name; }

  void link(const std::string& name, const fs::path& target) const {
    fs::remove(at(name));
    fs::create_symlink(target, at(name));
  }

  [[nodiscard]] std::vector<Result> results() const { return check(with_input(scratch.path())).results; }

  [[nodiscard]] ::testing::AssertionResult last_is(Verdict verdict, const std::string& part = "") const {
    const Result result = results().back();
    return result.verdict == verdict ? contains(result.message, part) : has_verdict(result, verdict);
  }

  Scratch scratch;
};

TEST_F(AtbDump, BuiltInsAreCallsInNumericOrderFromAnyLevel) {
  add("1_Prefill_layer/10_ElewiseOperation");
  add("1_Prefill_layer/2_GraphOperation/0_ElewiseOperation");
  put("1_Prefill_layer/before/intensor0.bin", bin({1, 2}));
  put("1_Prefill_layer/10_ElewiseOperation/0_AddKernel/before/intensor0.bin", bin({1, 2}));
  const std::vector<Result> all = results();
  ASSERT_EQ(all.size(), 2U);
  EXPECT_EQ(all[0].id, std::string(kRound) + "1_Prefill_layer/2_GraphOperation/0_ElewiseOperation");
  EXPECT_EQ(all[1].op, "add");
  EXPECT_EQ(all[1].origin.module, "1_Prefill_layer");
  EXPECT_TRUE(has_verdict(all[1], Verdict::pass));
  for (const char* input : {"1_Prefill_layer", "1_Prefill_layer/", "1_Prefill_layer/10_ElewiseOperation/"})
    EXPECT_EQ(check(with_input(at(input))).results.back().id, "10_ElewiseOperation") << input;
  put("1_Prefill_layer/10_ElewiseOperation/after/outtensor0.bin", bin({11, 23}));
  EXPECT_TRUE(last_is(Verdict::fail));
}

TEST_F(AtbDump, AFaultIsFoundInItsOwnProcessAndTokenAlone) {
  std::vector<std::string> ids;
  for (const char* round : {"0_77/0/", "0_77/1/", "1_78/0/", "1_78/1/"}) {
    for (const char* operation : {"0_Layer/0_Mlp/0_ElewiseOperation", "0_Layer/1_ElewiseOperation"}) {
      add(std::string("../../") + round + operation);
      ids.push_back(std::string("msit_dump_1/tensors/") + round + operation);
    }
  }
  put("../../1_78/0/0_Layer/0_Mlp/0_ElewiseOperation/after/outtensor0.bin", bin({11, 23}));
  const std::vector<Result> all = results();
  ASSERT_EQ(all.size(), ids.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    EXPECT_EQ(all[i].id, ids[i]);
    EXPECT_TRUE(has_verdict(all[i], i == 4 ? Verdict::fail : Verdict::pass)) << ids[i];
  }
}

TEST_F(AtbDump, NamedFilesAppendedRecordsAndShortLengthsAreRead) {
  add("0_ElewiseOperation");
  fs::rename(at("0_ElewiseOperation/before/intensor1.bin"),
             at("0_ElewiseOperation/before/intensor1_res_in.bin"));
  put("0_ElewiseOperation/before/intensor0.bin", bin({1, 2}) + bin({5, 6}));
  put("0_ElewiseOperation/before/outtensor0.bin", bin({0, 0}));
  put("0_ElewiseOperation/before/host_tiling.bin", "?");
  std::string output = bin({11, 22});
  put("0_ElewiseOperation/after/outtensor0.bin", output.replace(output.find("0,8"), 3, "0,4"));
  EXPECT_TRUE(last_is(Verdict::pass));
}

TEST_F(AtbDump, AReferenceHasTheHoldersBytesAndItsOwnShape) {
  add("3_Layer/1_ElewiseOperation");
  put("3_Layer/before/intensor4_weight.bin", bin({10, 20}, "2,1"));
  const std::string file = "3_Layer/1_ElewiseOperation/before/intensor1.bin";
  put(file, reference("3_intensor4.bin"));
  EXPECT_TRUE(has_verdict(check(with_input(at("3_Layer/1_ElewiseOperation"))).results.at(0), Verdict::pass));
  put(file, reference("3_7_outtensor0.bin"));
  EXPECT_TRUE(last_is(Verdict::error, "3_7_outtensor0.bin, whose operation is missing"));
  put(file, reference("../../intensor0.bin"));
  EXPECT_TRUE(last_is(Verdict::error, "which is missing"));
  put(file, reference("3_1_intensor1.bin"));
  EXPECT_TRUE(last_is(Verdict::error, "holds no data"));
  put(file, reference("intensor1.bin"));
  EXPECT_TRUE(last_is(Verdict::skip, "dropped"));
}

TEST_F(AtbDump, AReferenceToABufferThatWasWrittenInPlaceIsNotTrusted) {
  put("0_Layer/before/intensor0.bin", bin({7, 7}));
  add("0_Layer/0_ElewiseOperation");
  add("0_Layer/1_ElewiseOperation");
  put("0_Layer/0_ElewiseOperation/after/outtensor0.bin", reference("0_intensor0.bin"));
  put("0_Layer/1_ElewiseOperation/before/intensor0.bin", reference("0_intensor0.bin"));
  EXPECT_TRUE(has_verdict(results().at(0), Verdict::skip));
  EXPECT_TRUE(last_is(Verdict::skip, "written in place"));
}

TEST_F(AtbDump, LinksFollowAMovedDumpAndNeverLeaveIt) {
  add("0_ElewiseOperation");
  add("1_ElewiseOperation");
  const std::string file = "1_ElewiseOperation/before/intensor0.bin";
  link(file, "/gone/msit_dump_2/tensors/0_77/0/0_ElewiseOperation/before/intensor0.bin");
  EXPECT_TRUE(last_is(Verdict::pass));
  const Scratch elsewhere;
  link(file, elsewhere.write("intensor0.bin", bin({1, 2})));
  EXPECT_TRUE(last_is(Verdict::error, "outside the dump"));
  link(file, "intensor0.bin");
  EXPECT_TRUE(last_is(Verdict::error, "intensor0.bin"));
}

TEST_F(AtbDump, InputsSavedAfterwardsServeUnlessOverwritten) {
  add("0_ElewiseOperation");
  fs::remove_all(at("0_ElewiseOperation/before"));
  put("0_ElewiseOperation/after/intensor0.bin", bin({1, 2}));
  put("0_ElewiseOperation/after/intensor1.bin", bin({10, 20}));
  EXPECT_TRUE(last_is(Verdict::pass));
  put("0_ElewiseOperation/after/intensor0.bin", bin({11, 22}));
  EXPECT_TRUE(last_is(Verdict::skip, "overwritten"));
}

TEST_F(AtbDump, ABrokenOrMissingFileSpoilsOnlyItsCall) {
  add("0_ElewiseOperation");
  const std::string whole = bin({1, 2});
  for (const auto& [name, bytes] : std::vector<std::pair<std::string, std::string>>{
           {"before/intensor0.bin", whole.substr(0, whole.size() - 1)},
           {"before/intensor0.bin", whole.substr(0, 30)},
           {"before/intensor0.bin", bin({1, 2}, "-2")},
           {"op_param.json", "{"},
           {"op_param.json", R"({"elewiseType":"add"})"},
           {"op_param.json", ""},
           {"before/intensor0.bin", ""},
           {"after/outtensor0.bin", ""}}) {
    add("1_ElewiseOperation");
    const fs::path file = put("1_ElewiseOperation/" + name, bytes);
    if (bytes.empty()) fs::remove(file);
    EXPECT_TRUE(has_verdict(results().at(0), Verdict::pass));
    EXPECT_TRUE(last_is(Verdict::error, file.filename().string())) << name << bytes;
  }
}

TEST_F(AtbDump, WhatCannotBeCheckedIsSkippedWithTheReason) {
  for (const auto& [name, bytes, reason] : std::vector<std::array<std::string, 3>>{
           {"op_param.json", R"({"elewiseType":99})", "elewiseType = 99"},
           {"before/intensor0.bin", header("2", "max=2\nmin=1\n"), "statistics"},
           {"before/intensor0.bin", header("2", "$Object.data=0,1\n", 29) + "x", "dtype 29"},
           {"before/intensor0.bin", bin({1, 2}, "2", 3), "format 3"},
           {"before/intensor2.bin", bin({1, 2}), "3 inputs"}}) {
    add("0_ElewiseOperation");
    put("0_ElewiseOperation/" + name, bytes);
    EXPECT_TRUE(last_is(Verdict::skip, reason));
  }
  add("1_MultinomialOperation");
  EXPECT_TRUE(last_is(Verdict::skip, "random"));
  add("2_NovelOperation");
  EXPECT_TRUE(last_is(Verdict::skip, "no reference"));
}

TEST_F(AtbDump, ADumpOfWholeLayersSaysHowToSaveTheirChildren) {
  put("0_Layer/before/intensor0.bin", bin({1}));
  EXPECT_TRUE(contains(error_of([&] { check(with_input(scratch.path())); }), "save_child"));
}

TEST_F(AtbDump, GeluMayBeInEitherModeUnlessTheUserSaysWhich) {
  put("0_ActivationOperation/op_param.json", R"({"activationType":2})");
  put("0_ActivationOperation/before/intensor0.bin", bin({1}));
  put("0_ActivationOperation/after/outtensor0.bin", bin({0.84134475F}));
  EXPECT_TRUE(last_is(Verdict::pass));
  EXPECT_EQ(results().at(0).variant, "approximate=erf");
  Options options = with_attributes({"approximate=tanh"});
  options.input = scratch.path();
  options.ops = {"gelu"};
  EXPECT_TRUE(has_verdict(check(options).results.at(0), Verdict::fail));
}

TEST_F(AtbDump, ACollectiveNeedsEachRankOnce) {
  const auto add_rank = [&](const std::string& device, int rank, float value) {
    const std::string folder = "atb_dump_data/data/" + device + "/0/0_AllReduceOperation/";
    scratch.write(folder + "op_param.json", R"({"rankSize":2,"rank":)" + std::to_string(rank) + "}");
    scratch.write(folder + "before/intensor0.bin", bin({value}));
    scratch.write(folder + "after/outtensor0.bin", bin({3}));
    return scratch.path() / folder;
  };
  const fs::path first = add_rank("4_10", 0, 1);
  EXPECT_TRUE(last_is(Verdict::skip, "rank 1 of 2"));
  add_rank("5_11", 1, 2);
  EXPECT_TRUE(has_verdict(check(with_input(first)).results.at(0), Verdict::pass));
  add_rank("7_13", 1, 2);
  EXPECT_TRUE(last_is(Verdict::skip, "several processes"));
}

}  // namespace
}  // namespace opcheck::test
