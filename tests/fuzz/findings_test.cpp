// Every input that once broke opcheck under a fuzzer. Some break only the sanitizers' builds.

#include "../../fuzz/targets.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

TEST(Fuzzing, NoFindingBreaksItsTarget) {
  int replayed = 0;
  for (const auto& folder : fs::directory_iterator(source_path("fuzz/findings"))) {
    const fuzz::Target target = fuzz::targets().at(folder.path().filename().string());
    for (const auto& file : fs::directory_iterator(folder)) {
      EXPECT_NO_THROW(target(read_file(file.path()))) << file.path();
      ++replayed;
    }
  }
  EXPECT_GT(replayed, 0);
}

TEST(Fuzzing, NoSeedOfGraphsBreaksItsTarget) {
  int replayed = 0;
  for (const auto& file : fs::directory_iterator(source_path("fuzz/seeds/graphs"))) {
    EXPECT_NO_THROW(fuzz::graphs(read_file(file.path()))) << file.path();
    ++replayed;
  }
  EXPECT_GT(replayed, 0);
}

}  // namespace
}  // namespace opcheck::test
