#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/compare/alignment.hpp"
#include "dumps/native/writer.hpp"
#include "report/compare/views.hpp"
#include "runner/check_call.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

using namespace compare;  // NOLINT(google-build-using-namespace)
using compare::Layout;
using Keys = std::vector<std::uint64_t>;

std::vector<Match> aligned_keys(const Keys& a, const Keys& b, Index* asked = nullptr) {
  return align(a, b, [&](std::size_t i, std::size_t j) {
    if (asked != nullptr) ++*asked;
    return a[i] == b[j] ? 1 : 0;
  });
}

std::size_t longest_common_length(const Keys& a, const Keys& b) {
  std::vector<std::size_t> row(b.size() + 1), above;
  for (const std::uint64_t key : a) {
    above = row;
    for (std::size_t j = 0; j < b.size(); ++j)
      row[j + 1] = key == b[j] ? above[j] + 1 : std::max(row[j], above[j + 1]);
  }
  return row.back();
}

TEST(Alignment, ShortSequencesGetTheirLongestCommonSubsequence) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    Keys a(random() % 40), b(random() % 40);
    for (Keys* keys : {&a, &b}) std::ranges::generate(*keys, [&] { return random() % 4; });
    const std::vector<Match> matches = aligned_keys(a, b);
    EXPECT_EQ(matches.size(), longest_common_length(a, b));
    for (std::size_t k = 0; k < matches.size(); ++k) {
      EXPECT_EQ(a[matches[k].first], b[matches[k].second]);
      EXPECT_TRUE(k == 0 ||
                  (matches[k].first > matches[k - 1].first && matches[k].second > matches[k - 1].second));
    }
  }
}

TEST(Alignment, RepeatedLayersWithGapsTakeLinearWork) {
  for (const std::size_t period : {37, 5000}) {
    Keys whole(20000), gappy;
    for (std::size_t i = 0; i < whole.size(); ++i) {
      whole[i] = i % period;
      if (i % 101 != 7) gappy.push_back(whole[i]);
    }
    Index asked = 0;
    EXPECT_EQ(aligned_keys(whole, gappy, &asked).size(), gappy.size());
    EXPECT_LT(asked, 600 * std::ssize(whole));
  }
}

/// The positions in one long run that each of two dumps keeps.
struct Kept {
  Keys positions, keys;

  void add(std::size_t position, std::size_t period) {
    positions.push_back(position);
    keys.push_back(position % period);
  }
};

Index wrong_matches(const std::vector<Match>& matches, const Kept& a, const Kept& b) {
  return std::ranges::count_if(matches,
                               [&](Match m) { return a.positions[m.first] != b.positions[m.second]; });
}

TEST(Alignment, CountsThatAgreeByChanceDoNotShiftWholeLayers) {
  std::mt19937 random(1);
  for (const std::size_t period : {37, 300}) {
    Kept a, b;
    for (std::size_t i = 0; i < 6000; ++i) {
      if (random() % 50 != 0) a.add(i, period);
      if (random() % 50 != 0) b.add(i, period);
    }
    Keys common;
    std::ranges::set_intersection(a.positions, b.positions, std::back_inserter(common));
    const std::vector<Match> matches = aligned_keys(a.keys, b.keys);
    EXPECT_EQ(wrong_matches(matches, a, b), 0);
    EXPECT_EQ(matches.size(), common.size());
  }
}

TEST(Alignment, EqualValuesFindTheWayPastALongGap) {
  Kept a, b;
  for (std::size_t i = 0; i < 4000; ++i) {
    if (i < 1000 || i >= 2010) a.add(i, 50);
    b.add(i, 50);
  }
  const auto affinity = [&](std::size_t i, std::size_t j) {
    return a.keys[i] != b.keys[j] ? 0 : a.positions[i] == b.positions[j] ? 19 : 16;
  };
  const std::vector<Match> matches = align(a.keys, b.keys, affinity, a.positions, b.positions);
  EXPECT_EQ(wrong_matches(matches, a, b), 0);
  EXPECT_EQ(matches.size(), a.keys.size());
}

TracedTensor traced(const Tensor& tensor) { return {"x", held(tensor, "x.npy")}; }

TracedTensor listed(DType dtype, double min, double max, double norm, const std::string& checksum = "") {
  return {"x",
          {"", nullptr, std::make_shared<Statistics>(Statistics{dtype, {100}, min, max, 0, norm}), false},
          {},
          checksum};
}

TEST(Difference, MetricsLeaveOutMasksAndCountSpecialValues) {
  const Tensor golden = Tensor::of(DType::fp32, {5}, {3, 4, -3e38, kNaN, 1});
  const Tensor device = Tensor::of(DType::fp16, {5}, {4, 3, -kInf, kNaN, kInf});
  const Difference difference = difference_of(traced(device), traced(golden), Layout::alike);
  EXPECT_DOUBLE_EQ(difference.metrics->cosine, 24.0 / 25);
  EXPECT_DOUBLE_EQ(difference.metrics->relative_l2, std::sqrt(2.0) / 5);
  EXPECT_DOUBLE_EQ(difference.metrics->max_rel, 1.0 / 3);
  EXPECT_DOUBLE_EQ(difference.metrics->within_1e3, 0.4);
  EXPECT_EQ(difference.metrics->special_mismatches, 1);
  EXPECT_EQ(difference.distance, kInf);
}

TEST(Difference, FindsTransposedAndReshapedTwins) {
  const Tensor x = random_tensor(DType::fp32, {2, 3, 4}, 1), square = random_tensor(DType::fp32, {4, 4}, 2);
  EXPECT_TRUE(difference_of(traced(x), traced(x.permuted({2, 0, 1})), Layout::alike).identical);
  EXPECT_TRUE(difference_of(traced(x), traced(x.reshaped({6, 4})), Layout::alike).identical);
  EXPECT_TRUE(difference_of(traced(square), traced(square.transposed()), Layout::unknown).identical);
  EXPECT_FALSE(difference_of(traced(square), traced(square.transposed()), Layout::alike).identical);
  EXPECT_TRUE(difference_of(traced(x), traced(square), Layout::alike).sizes_differ);
}

TEST(Difference, StatisticsAllowForTheirRoundingAndChecksumsOverruleThem) {
  const auto between = [](const TracedTensor& a, const TracedTensor& b) {
    return difference_of(a, b, Layout::alike);
  };
  EXPECT_EQ(between(listed(DType::bf16, -2, 2, 10.0625), listed(DType::fp32, -2, 2, 10.04)).distance, 0);
  EXPECT_EQ(between(listed(DType::fp32, -1, 2, 10), listed(DType::fp32, -2, 2, 10)).distance, 0.5);
  EXPECT_EQ(between(listed(DType::fp16, -2, 2, kInf), listed(DType::fp32, -2, 2, 7e4)).distance, 0);
  EXPECT_TRUE(
      between(listed(DType::fp32, -2, 2, 10, "crc:1"), listed(DType::fp32, -2, 2, 10, "crc:2")).differs());
}

/// Two dumps in opcheck's format, written call by call.
class TwoRuns : public ::testing::Test {
 protected:
  static Tensor add(native::Writer& run, const std::string& id, const std::string& op,
                    const std::string& module, const Tensor& input,
                    const std::function<double(double)>& function) {
    Tensor output = mapped(input, input.dtype(), function);
    Call call;
    call.id = id;
    call.op_name = op;
    call.op = find_operator("relu");
    call.origin.module = module;
    call.inputs["input"] = held(input, "");
    call.outputs = {held(output, "")};
    run.add(call, {{"formula", nullptr}});
    return output;
  }

  std::shared_ptr<const Comparison> compared(const fs::path& mapping = {}) {
    device.finish();
    golden.finish();
    return compare_runs(with_input(ours.path()), theirs.path(), mapping);
  }

  static double gelu(double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }
  static double quick_gelu(double x) { return x / (1 + std::exp(-1.702 * x)); }
  static double tanh(double x) { return std::tanh(x); }
  static double twice(double x) { return 2 * x; }

  Scratch ours, theirs;
  native::Writer device{ours.path()}, golden{theirs.path()};
  Tensor x = random_tensor(DType::fp32, {8, 64}, 3);
};

TEST_F(TwoRuns, NamesTheSideThatIsWrongAndClearsTheCallsAfterIt) {
  add(device, "t", "tanh", "", add(device, "g", "gelu", "", x, gelu), tanh);
  add(golden, "t", "tanh", "", add(golden, "g", "gelu", "", x, quick_gelu), tanh);
  const auto comparison = compared();
  ASSERT_EQ(comparison->first_divergence(), comparison->pairs.data());
  EXPECT_TRUE(comparison->pairs[0].golden_is_wrong);
  EXPECT_TRUE(contains(comparison->pairs[0].rerun, theirs.path().string()));
  EXPECT_EQ(comparison->pairs[1].role, Role::inherits);
}

TEST_F(TwoRuns, AFaultThatBothHaveCreatesNoDifference) {
  add(device, "g", "gelu", "", x.converted(DType::bf16), quick_gelu);
  add(golden, "g", "gelu", "", x, quick_gelu);
  const auto comparison = compared();
  EXPECT_EQ(comparison->outcome, Outcome::explained);
  EXPECT_TRUE(comparison->pairs[0].is_imprecise());
}

TEST_F(TwoRuns, AnUnknownOperatorIsOnlyASuspect) {
  add(device, "a", "vendor::act", "", x, quick_gelu);
  add(golden, "a", "vendor::act", "", x, gelu);
  const auto comparison = compared();
  EXPECT_EQ(comparison->pairs[0].role, Role::creates);
  EXPECT_TRUE(contains(terminal_view(*comparison, {}), "weaker"));
}

TEST_F(TwoRuns, AnExtraCallIsTheFirstDivergenceButIsNotBlamed) {
  const Tensor y = add(golden, "g", "gelu", "", x, gelu);
  add(golden, "t", "tanh", "", y, tanh);
  add(device, "g", "gelu", "", x, gelu);
  add(device, "t", "tanh", "", add(device, "extra", "neg", "", y, std::negate()), tanh);
  const auto comparison = compared();
  EXPECT_EQ(comparison->first_divergence()->subject().id, "extra");
  EXPECT_EQ(comparison->count(Role::creates), 0);
}

TEST_F(TwoRuns, LittleInCommonIsNeverNoDifference) {
  add(device, "g", "gelu", "", x, gelu);
  add(golden, "g", "gelu", "", x, gelu);
  for (int i = 0; i < 4; ++i) add(golden, fmt::format("t{}", i), "tanh", "", x, tanh);
  const auto comparison = compared();
  EXPECT_EQ(comparison->exit_status(), 2);
  EXPECT_TRUE(contains(comparison->doubt, "only 1 of 5 calls"));
}

TEST_F(TwoRuns, NothingInCommonIsAnError) {
  add(device, "g", "gelu", "", x, gelu);
  add(golden, "t", "tanh", "", x, tanh);
  EXPECT_TRUE(contains(error_of([&] { compared(); }), "nothing in common"));
}

TEST_F(TwoRuns, ALostTensorIsNeverNoDifference) {
  for (native::Writer* run : {&device, &golden})
    add(*run, "t", "tanh", "", add(*run, "g", "gelu", "", x, gelu), tanh);
  fs::remove(ours.path() / device.store(x)["file"].get<std::string>());
  const auto comparison = compared();
  EXPECT_EQ(comparison->exit_status(), 3);
  EXPECT_TRUE(contains(headline(*comparison), "Incomplete"));
}

TEST_F(TwoRuns, EachRuleOfTheMappingFixtureApplies) {
  add(device, "debug.0", "neg", "", x, std::negate());
  add(device, "a", "tanh", "model.blocks.3.second", x, tanh);
  add(device, "b", "vendor::fast_gelu", "model.blocks.3.first", x, gelu);
  add(device, "scale", "vendor::twice", "", x, twice);
  add(golden, "rescale", "vendor::double", "", x, twice);
  add(golden, "other", "tanh", "model.layers.2.down", x, tanh);
  add(golden, "d", "gelu", "model.layers.3.up", x, gelu);
  add(golden, "c", "tanh", "model.layers.3.down", x, tanh);
  const auto comparison = compared(source_path("tests/fixtures/mapping-1.json"));
  std::string twins;
  for (const Pair& pair : comparison->pairs) twins += fmt::format("{}={} ", pair.device->id, pair.golden->id);
  EXPECT_EQ(twins, "a=c b=d scale=rescale ");
  EXPECT_TRUE(comparison->device.unpaired.empty());
  EXPECT_EQ(comparison->notes, std::vector<std::string>());
}

TEST_F(TwoRuns, NamesStayText) {
  add(device, "=<b>\x1b", "gelu", "<i>", x, quick_gelu);
  add(golden, "g", "gelu", "<i>", x, gelu);
  const Document document = document_of(compared());
  EXPECT_EQ(document.text({.everything = true}).find('\x1b'), std::string::npos);
  EXPECT_EQ(rendered(document, ReportFormat::html).find("<i>"), std::string::npos);
  EXPECT_EQ(rendered(document, ReportFormat::csv).find("\n="), std::string::npos);
}

TEST(MappingFile, MistakesAreRefusedWithTheirLine) {
  const Scratch scratch;
  const auto refusal = [&](const std::string& text) {
    return error_of([&] { read_mapping(scratch.write("m.json", text)); });
  };
  const std::string start = R"({"format": "opcheck-mapping", "version": 1,)";
  EXPECT_TRUE(contains(refusal(start + "\n\"module\": {}}"), "m.json:2"));
  EXPECT_TRUE(contains(refusal(start + R"("modules": {"a": "*"}})"), "more *"));
  EXPECT_TRUE(contains(refusal(R"({"format": "opcheck-mapping", "version": 2})"), "newer"));
  EXPECT_TRUE(contains(refusal(R"({"modules": {}})"), "format"));
}

}  // namespace
}  // namespace opcheck::test
