#include "analysis/summary.hpp"

#include <cmath>

#include "dumps/dump.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

TEST(Summary, CountsSpecialValuesAndMeasuresTheRest) {
  const Summary s = summarize(Tensor::of(DType::fp16, {8}, {3, -4, 0, 0x1p-20, kNaN, kInf, kInf, -kInf}));
  EXPECT_EQ(std::tuple(s.nans, s.positive_infinities, s.negative_infinities), std::tuple(1, 2, 1));
  EXPECT_EQ(std::tuple(s.zeros, s.subnormals, s.smallest), std::tuple(1, 1, 0x1p-20));
  EXPECT_EQ(std::tuple(s.min, s.max, s.mean), std::tuple(-4, 3, (0x1p-20 - 1) / 4));
  EXPECT_NEAR(s.norm.value(), 5, 1e-12);
}

TEST(Summary, KeepsTheNormOfHugeAndTinyValues) {
  for (const double unit : {1e300, 1e-300})
    EXPECT_DOUBLE_EQ(summarize(Tensor::of(DType::fp64, {2}, {3 * unit, 4 * unit})).norm.value(), 5 * unit);
}

TEST(Summary, DoesNotTakeAnOverflowedNormForAnInfiniteElement) {
  const auto listed = [](double max, double norm) {
    const Statistics statistics{DType::fp16, {9}, -1, max, 0, norm};
    return summarize({"x", {"", nullptr, std::make_shared<Statistics>(statistics), false}});
  };
  EXPECT_TRUE(listed(60000, kInf).is_finite());
  EXPECT_TRUE(listed(kInf, kInf).has_positive_infinity);
  EXPECT_TRUE(listed(kNaN, kNaN).has_nan);
}

TEST(ValueReader, GivesAStridedTensorInRowMajorOrder) {
  const Tensor tensor = random_tensor(DType::bf16, {7, 33, 50}, 1).permuted({2, 0, 1}).sliced(2, 1, 16, 2);
  std::vector<double> values;
  ValueReader reader(tensor);
  for (auto chunk = reader.next(); !chunk.empty(); chunk = reader.next())
    values.insert(values.end(), chunk.begin(), chunk.end());
  EXPECT_EQ(values, tensor.values());
}

TEST(Trace, ListsTheTensorsOfAnEntryThatNoOperatorFits) {
  const Scratch scratch;
  const std::string t = R"({"dtype": "torch.float16", "shape": [2], "Max": Infinity, "Min": 0})";
  scratch.write("construct.json", R"({"Distributed.all_reduce.0.forward": "Module.a.b.Odd.forward.0"})");
  scratch.write("dump.json", R"({"data": {"Distributed.all_reduce.0.forward": {"input_args": [[)" + t +
                                 R"(], {"type": "int", "value": 3}], "output": [{"logits": )" + t + R"(}]},
      "Module.a.b.Odd.forward.0": {"parameters": {"weight": )" +
                                 t + R"(},
                                   "output": [{"dtype": "torch.complex64", "shape": [1]}]}}})");
  const Dump dump = read_dump(scratch.path(), {{}, {}, true});
  const Call& collective = dump.calls.at(0);
  EXPECT_EQ(collective.kind, Call::Kind::collective);
  EXPECT_EQ(collective.parent, dump.calls.at(1).id);
  EXPECT_EQ(collective.traced_inputs.at(0).name, "input.0.0");
  EXPECT_TRUE(collective.scalars.contains("input.1"));
  EXPECT_EQ(collective.traced_outputs.at(0).name, "output.0.logits");
  EXPECT_TRUE(summarize(collective.traced_outputs[0]).has_positive_infinity);
  const Call& module = dump.calls[1];
  EXPECT_EQ(module.traced_inputs.at(0).parameter, "a.b.weight");
  EXPECT_TRUE(contains(module.unreadable.at(0), "complex64"));
}

TEST(Trace, FollowsAnItemOfAListToItsConsumer) {
  const Scratch scratch;
  const std::string t = R"({"dtype": "fp32", "shape": [2], "min": 1, "max": 1)";
  scratch.write(
      "rank1/opcheck.jsonl",
      R"({"format": "opcheck-dump", "version": 1})"
      "\n"
      R"({"record": "call", "id": "step0/rank1/a", "op": "aten::_foreach_neg", "inputs": {"self.0": )" +
          t + R"(}, "self.1": )" + t + R"(, "parameter": "w"}}, "outputs": [)" + t + "}, " + t +
          R"(, "nan": 1}]})"
          "\n"
          R"({"record": "call", "id": "step0/rank1/b", "op": "c10d::allreduce_", "token": 4, "inputs": {"x": )" +
          t +
          R"(, "producer": {"id": "step0/rank1/a", "output": 1}}}})"
          "\n");
  const Dump dump = read_dump(scratch.path(), {{}, {}, true});
  const Call& item = dump.calls.at(1);
  ASSERT_EQ(std::pair(item.traced_inputs.size(), item.traced_outputs.size()), std::pair(1UL, 1UL));
  EXPECT_EQ(item.traced_inputs[0].parameter, "w");
  EXPECT_EQ(summarize(item.traced_outputs[0]).nans, 1);
  const Call& consumer = dump.calls.at(2);
  EXPECT_EQ(std::tuple(consumer.kind, consumer.token), std::tuple(Call::Kind::collective, 4));
  EXPECT_EQ(consumer.traced_inputs.at(0).producer, "step0/rank1/a[1]");
}

TEST(Trace, ComesFromAtbsTableOfStatistics) {
  const Scratch scratch;
  scratch.write(
      "data/1_7/3/statistic.csv",
      "Device and PID,Execution Count,Op Name,Op Type,Op "
      "Id,Input/Output,Index,Dtype,Format,Shape,Max,Min,Mean,Norm,Tensor Path\r\n"
      "1_7,3,My_layer,My_layer,2,input,0,bf16,nd,7x48,2,-1,0,9,N/A\r\n"
      "1_7,3,My_layer/LinearOperation,LinearOperation,2_0,output,0,bf16,nd,7x8,inf,-1,inf,inf,N/A\r\n"
      "1_7,3,My_layer,My_layer,2,output,0,bf16,nd,7x48,nan,nan,nan,nan,N/A\r\n"
      "1_7,3,My_layer,My_layer,2,output,1,bf");
  const Dump dump = read_dump(scratch.path(), {{}, {}, true});
  ASSERT_EQ(dump.calls.size(), 3);
  const Call& linear = dump.calls[0];
  EXPECT_EQ(linear.id, "data/1_7/3/2_My_layer/0_LinearOperation");
  EXPECT_EQ(std::tuple(linear.origin.rank, linear.origin.step, linear.parent),
            std::tuple(1, 3, dump.calls[1].id));
  const Summary output = summarize(linear.traced_outputs.at(0));
  EXPECT_EQ(std::tuple(output.shape, output.has_positive_infinity), std::tuple(Shape{7, 8}, true));
  EXPECT_TRUE(summarize(dump.calls[1].traced_outputs.at(0)).has_nan);
  EXPECT_TRUE(contains(dump.calls[2].obstacle.value().message, "statistic.csv, line 5"));
}

TEST(Trace, ListsAnAtbGraphAfterItsOperations) {
  const Scratch scratch;
  const std::string header = "$Version=1.0\nformat=2\ndtype=1\ndims=2\nmax=inf\nmin=-1\nmean=N/A\n$End=1\n";
  scratch.write("0_7/3/0_Mlp/0_OddOperation/after/outtensor0.bin", header);
  scratch.write("0_7/3/0_Mlp/before/intensor1.bin", header);
  const Dump dump = read_dump(scratch.path(), {{}, {}, true});
  ASSERT_EQ(dump.calls.size(), 2);
  EXPECT_EQ(dump.calls[0].parent, dump.calls[1].id);
  EXPECT_EQ(dump.calls[1].kind, Call::Kind::module);
  const Summary summary = summarize(dump.calls[1].traced_inputs.at(0));
  EXPECT_EQ(std::tuple(summary.min, summary.has_positive_infinity), std::tuple(-1, true));
}

}  // namespace
}  // namespace opcheck::test
