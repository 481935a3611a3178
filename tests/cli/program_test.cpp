#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>

#include "base/json.hpp"
#include "base/text.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

/// The real program, run in a folder that holds the demo dump.
class Program : public ::testing::Test {
 protected:
  int shell(const std::string& command) {
    const std::string line =
        "cd " + shell_word(scratch.path().string()) + " && " + command + " >out.txt 2>err.txt";
    const int status = exit_status_of(line);
    out = read_file(scratch.path() / "out.txt");
    err = read_file(scratch.path() / "err.txt");
    return status;
  }

  int run(const std::string& arguments) { return shell(shell_word(OPCHECK_PROGRAM) + " " + arguments); }

  Scratch scratch;
  fs::path folder = scratch.copy_demo();
  std::string out;
  std::string err;
};

TEST_F(Program, FindsTheDemosFaultAndItsRerunCommandRepeatsIt) {
  EXPECT_EQ(run("--op GELU --input . --json r.json --csv r.csv"), 1);
  for (const char* part :
       {"FAIL gelu: 1 call", "block.mlp", "make_demo.py:", "input ", "got ", "exact ", "allowed "})
    EXPECT_TRUE(contains(out, part));
  EXPECT_EQ(out.find('\x1b'), std::string::npos);
  EXPECT_EQ(err, "");
  EXPECT_TRUE(contains(read_file(scratch.path() / "r.csv"),
                       "step0/rank0/Functional.gelu.0.forward,gelu,captured,fail,"));
  const Json first = Json::parse(read_file(scratch.path() / "r.json"))["results"];
  EXPECT_EQ(shell(first[0]["rerun"].get<std::string>() + " --json -"), 1);
  EXPECT_EQ(Json::parse(out)["results"][0]["worst"], first[0]["worst"]);
}

TEST_F(Program, ExitStatusesFollowTheContract) {
  EXPECT_EQ(run("--input . --op linear,LayerNorm"), 0);
  EXPECT_EQ(run("check -i . --op gelu --standard tolerance --set atol=0.1"), 0);
  for (const char* usage :
       {"", "--input nowhere", "--input . --op gleu", "--input . --op conv2d", "--input . --backend cuda",
        "--input . --threads x", "--input . --mpfr-bits 8", "--input . --id gelu",
        "--input . --json step0/rank0/dump.json", "--input . --json step0"}) {
    EXPECT_EQ(run(usage), 2) << usage;
    EXPECT_TRUE(contains(err, "opcheck: ")) << usage;
  }
  fs::remove(folder / "dump_tensor_data" / "0.pt");
  EXPECT_EQ(run("--input ."), 1);
  EXPECT_EQ(run("--input . --op linear,LayerNorm"), 3);
}

TEST_F(Program, WarningsFailOnlyOnRequestAndSkipsAloneAreNoSuccess) {
  const Scratch plain;
  plain.save("input_0.npy", Tensor::scalar(DType::fp16, 12));
  plain.save("output_0.npy", Tensor::scalar(DType::fp16, kInf));
  const std::string arguments = "--op exp --input " + shell_word(plain.path().string());
  EXPECT_EQ(run(arguments), 0);
  EXPECT_EQ(run(arguments + " --fail-on warn"), 1);
  for (const char* file : {"input_0.npy", "output_0.npy"})
    plain.save(file, Tensor::scalar(DType::fp16, kNaN));
  EXPECT_EQ(run(arguments), 3);
  EXPECT_EQ(run(arguments + " --allow unchecked"), 2);
}

TEST_F(Program, BackendsStandSideBySide) {
  EXPECT_EQ(run("--input . --backend captured,onednn --backend eigen --json -"), 1);
  EXPECT_EQ(Json::parse(out)["results"].size(), 18U);
  EXPECT_TRUE(contains(err, "| onednn pass"));
}

TEST_F(Program, PrintedThresholdsCanBeReadBack) {
  EXPECT_EQ(run("thresholds --json a.json --thresholds " +
                shell_word(source_path("tests/fixtures/thresholds-schema-1.json").string())),
            0);
  EXPECT_TRUE(contains(out, "gelu: final_ulp"));
  EXPECT_EQ(run("thresholds --thresholds a.json --json -"), 0);
  EXPECT_EQ(out, read_file(scratch.path() / "a.json"));
}

TEST_F(Program, TakesMsprobesFlagsAndWritesItsTables) {
  scratch.write("lists.json", R"({"white_list": ["gelu", "linear"], "black_list": ["linear"]})");
  EXPECT_EQ(run("-api_info step0/rank0/dump.json -o out -f -config lists.json --standard msprobe"), 1);
  std::string table;
  for (const auto& file : fs::directory_iterator(scratch.path() / "out")) {
    if (file.path().filename().string().starts_with("accuracy_checking_result_")) table = read_file(file);
  }
  EXPECT_TRUE(contains(table, "Message\r\nFunctional.gelu.0,error, ,"));
  EXPECT_EQ(std::ranges::count(table, '\n'), 2);
  EXPECT_EQ(run("-i . -csv_path old.csv"), 2);
  EXPECT_TRUE(contains(err, "--resume"));
}

TEST_F(Program, JudgesOneDeviceAgainstAnother) {
  run("-i . --details --json device.json");
  run("-i . --json plain.json");
  fs::rename(folder, scratch.path() / "step0/proc77");
  run("-i . --details --backend eigen --json golden.json");
  EXPECT_EQ(run("versus -npu device.json -gpu golden.json --json -"), 1);
  const Json report = Json::parse(out);
  EXPECT_EQ(report["schema"], 1);
  EXPECT_EQ(report["summary"]["pass"], 5);
  EXPECT_EQ(report["results"][2]["verdict"], "fail");
  EXPECT_EQ(run("versus --input golden.json --golden device.json"), 0);
  EXPECT_EQ(run("versus --input device.json --golden device.json"), 0);
  EXPECT_TRUE(contains(out, "it fails in its own report"));
  for (const char* rest : {"plain.json", "step0/proc77/dump.json", "golden.json --json golden.json"})
    EXPECT_EQ(run(std::string("versus --input device.json --golden ") + rest), 2) << rest;
}

TEST_F(Program, SweepsHelpOffersOnlyWhatItTakes) {
  EXPECT_EQ(run("sweep --help"), 0);
  EXPECT_TRUE(contains(out, "--timeout"));
  for (const char* refused : {"--repeat", "captured", "msprobe", "auto, fp32"})
    EXPECT_FALSE(contains(out, refused)) << refused;
}

TEST_F(Program, ListsOperators) {
  EXPECT_EQ(run("ops --json -"), 0);
  EXPECT_EQ(Json::parse(out)["operators"][0]["backends"], Json({"captured", "onednn", "eigen"}));
}

}  // namespace
}  // namespace opcheck::test
