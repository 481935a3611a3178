// The manual page and the completions, against --help and the program's own behaviour.

#include <cstdlib>
#include <sstream>

#include "base/text.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

using Words = std::vector<std::string>;

class Interface : public ::testing::Test {
 protected:
  std::string output_of(const std::string& arguments) {
    const fs::path file = scratch.path() / "out.txt";
    const std::string line = shell_word(OPCHECK_PROGRAM) + " " + arguments + " >" + shell_word(file.string());
    EXPECT_NE(exit_status_of(line + " 2>&1"), -1);
    return read_file(file);
  }

  Words offered(const std::string& words) {
    Words choices;
    for (const std::string& line : split(trimmed(output_of("__complete " + words)), '\n'))
      choices.push_back(line.substr(0, line.find('\t')));
    if (choices.at(0) == "words") choices.erase(choices.begin());
    return choices;
  }

  Scratch scratch;
};

TEST_F(Interface, EveryOptionInHelpIsCompletedAndInTheManual) {
  std::string manual = output_of("__manual");
  std::erase(manual, '\\');
  const Words commands = offered("''");
  EXPECT_GE(commands.size(), 15U);
  for (const std::string& command : commands) {
    EXPECT_TRUE(contains(manual, ".SS opcheck " + command));
    const std::string completed = join(offered(command + " -"), " ") + " ";
    EXPECT_TRUE(contains(completed, "--json "));
    std::istringstream help(output_of(command + " --help"));
    for (std::string line; std::getline(help, line);) {
      if (!trimmed(line).starts_with('-') || line.find('-') > 10) continue;
      const std::size_t start = line.find("--") == std::string::npos ? line.find('-') : line.find("--");
      const std::string option = line.substr(start, line.find(' ', start) - start);
      EXPECT_TRUE(contains(completed, option + " ")) << command;
      EXPECT_TRUE(contains(manual, "fB" + option + "fR")) << command;
    }
  }
  EXPECT_TRUE(contains(manual, ".SH EXIT STATUS\n0 no failure"));
}

TEST_F(Interface, EachOptionOffersItsOwnChoices) {
  EXPECT_EQ(offered("--reference ''"), Words({"auto", "fp32", "fp64", "mpfr"}));
  EXPECT_EQ(offered("sweep --reference ''"), Words({"auto", "fp64", "mpfr"}));
  EXPECT_EQ(offered("sweep --direction ''"), Words({"forward", "backward", "both"}));
  EXPECT_EQ(offered("sweep --dtype fp16,b"), Words({"fp16,bf16"}));
  EXPECT_EQ(offered("advise --dtype nv"), Words({"nvfp4"}));
  EXPECT_EQ(offered("advise --dtype fp8"), Words({"fp8_e4m3", "fp8_e5m2", "fp8_e4m3fnuz", "fp8_e5m2fnuz"}));
  EXPECT_EQ(offered("--fail-on="), Words({"--fail-on=fail", "--fail-on=warn", "--fail-on=skip"}));
  EXPECT_EQ(offered("--allow ''"), Words({"tf32", "flush-to-zero", "unchecked"}));
  EXPECT_EQ(offered("--backend ''"),
            Words({"captured", "onednn", "eigen", "emulate:", "torch:", "onnxruntime", "tvm", "python:"}));
  EXPECT_EQ(offered("--backend ./"), Words({"files"}));
  EXPECT_EQ(offered("--config ''"), Words({"files"}));
  for (const char* free_text : {"--shard", "--id", "--timeout", "--module", "--attr"})
    EXPECT_EQ(offered(std::string(free_text) + " ''"), Words()) << free_text;
}

TEST_F(Interface, EveryOfferedChoiceIsInTheHelpAndIsAccepted) {
  const std::string help = output_of("--help");
  EXPECT_FALSE(contains(help, "{choices}"));
  EXPECT_TRUE(contains(help, "auto, always or never"));
  const std::string check = "--op relu --input " + shell_word(source_path("cases/demo").string());
  for (const char* option : {"--reference", "--standard", "--direction", "--color", "--allow", "--fail-on"}) {
    const Words choices = offered(std::string(option) + " ''");
    EXPECT_GE(choices.size(), 3U) << option;
    for (const std::string& choice : choices) {
      EXPECT_TRUE(contains(help, choice));
      EXPECT_FALSE(contains(output_of(join({check, option, choice}, " ")), "The choices are")) << choice;
    }
  }
}

TEST_F(Interface, TheVersionNamesTheBackendsAndTheInstructionSet) {
  const std::string text = output_of("--version");
  EXPECT_TRUE(text.starts_with("opcheck " + std::string(version()) + " (MPFR "));
  Options options = with_input(source_path("cases/demo"));
  options.backends = {"onednn", "eigen"};
  const Report report = check(options);
  for (const BackendInfo& backend : report.backends)
    EXPECT_TRUE(contains(text, backend.name + " " + backend.version));
  EXPECT_TRUE(contains(text, ": " + report.instruction_set + "\n"));
}

}  // namespace
}  // namespace opcheck::test
