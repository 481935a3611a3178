#include <sys/inotify.h>
#include <unistd.h>

#include <cmath>
#include <set>

#include "base/json.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

constexpr const char* kGelu = "Functional.gelu.0.forward";
constexpr const char* kSoftmax = "Torch.softmax.0.forward";

/// The demo dump, to be damaged.
class Msprobe : public ::testing::Test {
 protected:
  OrderedJson& entry(const std::string& name) { return index["data"][name]; }

  fs::path output_file(const std::string& name) {
    return folder / "dump_tensor_data" / entry(name)["output"][0]["data_name"].get<std::string>();
  }

  Report run() {
    scratch.write("step0/rank0/dump.json", index.dump());
    return check(with_input(scratch.path()));
  }

  /// The last call is an error that mentions `part`, and the others are judged as ever.
  void expect_only_softmax_broken(const std::string& part) {
    const Report report = run();
    EXPECT_TRUE(has_verdict(report.results.back(), Verdict::error));
    EXPECT_TRUE(contains(report.results.back().message, part));
    EXPECT_EQ(report.count(Verdict::pass), 4);
    EXPECT_EQ(report.count(Verdict::fail), 1);
  }

  Scratch scratch;
  fs::path folder = scratch.copy_demo();
  OrderedJson index = OrderedJson::parse(read_file(folder / "dump.json"));
};

TEST_F(Msprobe, IdsArePlacesBelowTheInput) {
  const auto third_id = [](const fs::path& input) { return check(with_input(input)).results.at(2).id; };
  EXPECT_EQ(third_id(scratch.path()), std::string("step0/rank0/") + kGelu);
  EXPECT_EQ(third_id(scratch.path() / "step0/"), std::string("rank0/") + kGelu);
  EXPECT_EQ(third_id(folder), kGelu);
  EXPECT_EQ(third_id(folder / "dump.json"), kGelu);
}

TEST_F(Msprobe, ChoosingAnOperatorOpensOnlyItsFiles) {
  const int watcher = inotify_init1(IN_NONBLOCK);
  ASSERT_GE(inotify_add_watch(watcher, (folder / "dump_tensor_data").c_str(), IN_OPEN), 0);
  Options options = with_input(scratch.path());
  options.ops = {"GELU"};
  const Report report = check(options);
  std::set<std::string> opened;
  alignas(inotify_event) std::array<char, 4096> events{};
  for (ssize_t at = 0, end = read(watcher, events.data(), events.size()); at < end;) {
    const auto* event = reinterpret_cast<const inotify_event*>(events.data() + at);
    if (event->len > 0) opened.insert(event->name);
    at += static_cast<ssize_t>(sizeof(inotify_event) + event->len);
  }
  close(watcher);
  EXPECT_EQ(opened, (std::set<std::string>{entry(kGelu)["input_args"][0]["data_name"].get<std::string>(),
                                           output_file(kGelu).filename().string()}));
  EXPECT_EQ(report.count(Verdict::fail), 1);
  EXPECT_EQ(report.not_selected, 5);
  EXPECT_EQ(report.notes, std::vector<std::string>());
}

TEST_F(Msprobe, AResultKnowsItsOrigin) {
  const Origin origin = run().results.at(2).origin;
  EXPECT_EQ(origin.module, "block.mlp");
  EXPECT_EQ(origin.source->file, "scripts/make_demo.py");
  EXPECT_TRUE(contains(origin.source->code, "Functional.gelu"));
  EXPECT_EQ(origin.step, 0);
  EXPECT_EQ(origin.rank, 0);
}

TEST_F(Msprobe, StepsComeInNumericalOrder) {
  for (const char* step : {"step10", "step2"})
    fs::copy(scratch.path() / "step0", scratch.path() / step, fs::copy_options::recursive);
  const Report report = run();
  EXPECT_EQ(report.results.at(6).origin.step, 2);
  EXPECT_EQ(report.results.at(12).origin.step, 10);
}

TEST_F(Msprobe, AMissingFileIsOneError) {
  fs::remove(output_file(kSoftmax));
  expect_only_softmax_broken(output_file(kSoftmax).string() + ": the file is missing");
}

TEST_F(Msprobe, ATruncatedFileIsOneError) {
  fs::resize_file(output_file(kSoftmax), 700);
  expect_only_softmax_broken(output_file(kSoftmax).string() + ": it is truncated");
}

TEST_F(Msprobe, AShapeThatContradictsTheIndexIsOneError) {
  entry(kSoftmax)["output"][0]["shape"] = {16, 8};
  expect_only_softmax_broken("it holds fp32 [8, 16], but dump.json says fp32 [16, 8]");
}

TEST_F(Msprobe, NoNameOrLinkLeadsOutOfTheDump) {
  const Scratch elsewhere;
  const fs::path outside = elsewhere.path() / "0.pt";
  fs::copy(output_file(kSoftmax), outside);
  fs::create_symlink(outside, folder / "dump_tensor_data" / "link.pt");
  for (const fs::path& name :
       {outside, fs::relative(outside, folder / "dump_tensor_data"), fs::path("link.pt")}) {
    entry(kSoftmax)["output"][0]["data_name"] = name.string();
    expect_only_softmax_broken("leads out of the dump");
  }
}

TEST_F(Msprobe, AMalformedEntryIsOneError) {
  entry(kSoftmax)["input_args"] = 3;
  expect_only_softmax_broken("dump.json");
  entry(kSoftmax) = "nonsense";
  expect_only_softmax_broken("dump.json");
}

TEST_F(Msprobe, UnknownOperatorsAndArgumentsAreSkipped) {
  index["data"]["Torch.frobnicate.0.forward"] = OrderedJson(entry(kSoftmax));
  entry(kGelu)["input_kwargs"]["flavour"] = {{"type", "str"}, {"value", "mild"}};
  const Report report = run();
  EXPECT_TRUE(contains(report.results.at(2).message, "'flavour' is not supported"));
  EXPECT_EQ(report.results.back().message, "unknown operator");
  EXPECT_EQ(report.count(Verdict::skip), 2);
}

TEST_F(Msprobe, AModuleTakesTheAttributesOfItsOneCall) {
  const std::string module = "Module.block.norm.LayerNorm.forward.0";
  OrderedJson copy = entry("Functional.layer_norm.0.forward");
  copy["parameters"] = {{"weight", copy["input_args"][2]}};
  copy["input_args"] = OrderedJson::array({copy["input_args"][0]});
  entry(module) = copy;
  EXPECT_EQ(run().results.back().variant, "eps=1e-05");
  scratch.write("step0/rank0/construct.json",
                OrderedJson({{"Functional.layer_norm.0.forward", module}}).dump());
  const Result result = run().results.back();
  EXPECT_TRUE(has_verdict(result, Verdict::pass));
  EXPECT_EQ(result.variant, "");
}

TEST_F(Msprobe, AnIndexCutAnywhereKeepsItsWholeEntriesAndIsNeverClean) {
  entry(kSoftmax)["output"][0]["Max"] = "bare";
  std::string text = index.dump();
  text.replace(text.find("\"bare\""), 6, "-Infinity");
  Options options = with_input(scratch.path());
  options.ops = {"layer_norm"};
  for (std::size_t size = text.find(kSoftmax); size < text.size(); ++size) {
    scratch.write("step0/rank0/dump.json", text.substr(0, size) + std::string(size % 2 * 9, '\0'));
    const Report report = check(options);
    ASSERT_EQ(report.count(Verdict::pass), 1) << size;
    ASSERT_EQ(report.exit_status(), 3) << size;
    ASSERT_EQ(report.results.back().id, "step0/rank0/dump.json");
    ASSERT_TRUE(contains(report.results.back().message, "cut short"));
  }
}

TEST_F(Msprobe, FilesThatTheIndexDoesNotListAreNoted) {
  EXPECT_TRUE(run().notes.empty());
  scratch.write("step0/rank0/dump_tensor_data/late.pt", "");
  EXPECT_TRUE(contains(run().notes.at(0), "does not list 1 of its files, such as late.pt"));
}

TEST_F(Msprobe, MindSporesBf16IsStoredWidened) {
  const Tensor x = random_tensor(DType::bf16, {64}, 1);
  const Tensor y = mapped(x, DType::bf16, [](double v) { return std::tanh(v); });
  const auto saved = [&](const std::string& file, const Tensor& tensor) {
    scratch.save("step0/rank0/dump_tensor_data/" + file, tensor.converted(DType::fp32));
    return OrderedJson::array(
        {{{"type", "mindspore.Tensor"}, {"dtype", "BFloat16"}, {"shape", {64}}, {"data_name", file}}});
  };
  entry("Tensor.tanh.0.forward") = {{"input_args", saved("x.npy", x)},
                                    {"input_kwargs", OrderedJson::object()},
                                    {"output", saved("y.npy", y)}};
  EXPECT_TRUE(has_verdict(run().results.back(), Verdict::pass));
  EXPECT_EQ(run().results.back().dtype, "bf16");
  saved("y.npy", mapped(x, DType::fp32, [](double v) { return std::tanh(v); }));
  EXPECT_TRUE(contains(run().results.back().message, "it holds fp32 [64], but dump.json says bf16"));
}

TEST_F(Msprobe, CallsWithoutFilesAreReplayedOnlyOnRequest) {
  const auto unsave = [&](const std::string& name) {
    for (const char* side : {"input_args", "output"}) {
      for (OrderedJson& value : entry(name)[side]) {
        if (value.is_object()) value.erase("data_name");
      }
    }
  };
  index["task"] = "statistics";
  unsave(kGelu);
  EXPECT_TRUE(contains(run().results.at(2).message, "--backend"));
  EXPECT_EQ(run().count(Verdict::pass), 5);

  Options options = with_input(scratch.path());
  options.backends = {"captured,eigen"};
  const Report report = check(options);
  EXPECT_EQ(report.generated(), 1);
  EXPECT_TRUE(has_verdict(report.results.at(4), Verdict::skip));
  EXPECT_TRUE(has_verdict(report.results.at(5), Verdict::pass));
  EXPECT_TRUE(report.results[5].generated_inputs);

  options.input = folder;
  options.ids = {kGelu};
  options.threads = 1;
  EXPECT_EQ(check(options).results.at(1).metrics->rms, report.results[5].metrics->rms);
  options.seed = 1;
  EXPECT_NE(check(options).results.at(1).metrics->rms, report.results[5].metrics->rms);

  for (const auto& item : index["data"].items()) unsave(item.key());
  for (const char* word : {"--backend", "compare"}) EXPECT_TRUE(contains(error_of([&] { run(); }), word));
}

TEST_F(Msprobe, ABrokenIndexIsRefusedAndABrokenStackIsNoted) {
  scratch.write("step0/rank0/stack.json", "{");
  EXPECT_TRUE(contains(run().notes.at(0), "stack.json"));
  for (const std::string& text :
       {index.dump().substr(0, 200), index.dump().insert(index.dump().find(kSoftmax) - 1, "?"),
        std::string("[]"), std::string(R"({"data": [1]})"), std::string()}) {
    scratch.write("step0/rank0/dump.json", text);
    EXPECT_TRUE(contains(error_of([&] { check(with_input(scratch.path())); }),
                         "Expected the dump.json that msProbe writes"));
  }
}

}  // namespace
}  // namespace opcheck::test
