// The flags of msProbe and msit, which have one dash before a whole word.

#include <array>

#include "base/errors.hpp"
#include "cli/commands.hpp"

namespace opcheck::cli {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

constexpr auto kSame = std::to_array<Pair>({{"-api_info", "--input"},
                                            {"--api_info_file", "--input"},
                                            {"--out_path", "--output"},
                                            {"--filter_api", "--unique"},
                                            {"-config", "--config"},
                                            {"--config_path", "--config"},
                                            {"-ids", "--operation-ids"},
                                            {"-opname", "--operation-name"},
                                            {"-tp", "--input"},
                                            {"-gp", "--golden"},
                                            {"-npu", "--input"},
                                            {"-gpu", "--golden"}});

constexpr std::string_view kNoDevice =
    "opcheck needs no device, since it checks the recorded outputs. Leave it out";
constexpr std::string_view kThreads = "all cores are used, and --threads N sets how many";

constexpr auto kDifferent = std::to_array<Pair>(
    {{"-d", kNoDevice},
     {"-device", kNoDevice},
     {"-j", kThreads},
     {"-n", kThreads},
     {"-csv_path", "to resume a run, give it --resume FILE from its start"},
     {"-save_error_data",
      "`opcheck extract` saves the failing calls, and each has a command that checks it again"},
     {"-metric", "--json and --csv always hold every metric. Leave it out"},
     {"-pmode", "--dtype fp16 or --dtype fp32 replays in another dtype"},
     {"-rerun", "--backend onednn or --backend eigen replays on this machine"}});

}  // namespace

std::string own_spelling(const std::string& argument) {
  const std::string flag = argument.substr(0, argument.find('='));
  for (const auto& [theirs, ours] : kSame) {
    if (flag == theirs) return std::string(ours) + argument.substr(flag.size());
  }
  for (const auto& [theirs, advice] : kDifferent) {
    if (flag == theirs) reject("{} is not an option here: {}", flag, advice);
  }
  return argument;
}

}  // namespace opcheck::cli
