// The library inside another program, such as a Python interpreter.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <set>
#include <thread>

#include "opcheck/gtest.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

std::set<fs::path> running_threads() { return {fs::directory_iterator("/proc/self/task"), {}}; }

/// Large enough to be shared among threads. The size of the pool is one that no other test asks for.
Verdict verdict_on_squares(float claimed_square) {
  Options options;
  options.threads = 11;
  return check("square", {std::vector(150'000, 3.0F)}, {std::vector(150'000, claimed_square)}, {}, options)
      .verdict;
}

TEST(HostProcess, ChecksShareOneThreadPool) {
  const std::size_t before = running_threads().size();
  EXPECT_EQ(verdict_on_squares(9), Verdict::pass);
  const std::set<fs::path> after_first = running_threads();
  EXPECT_GE(after_first.size(), before + 10);
  EXPECT_EQ(verdict_on_squares(9), Verdict::pass);
  EXPECT_EQ(running_threads(), after_first);
}

TEST(HostProcess, SeveralThreadsMayCheckAtOnce) {
  std::vector<std::thread> callers;
  for (const float square : {9.0F, 8.0F, 9.0F, 10.0F}) {
    callers.emplace_back(
        [square] { EXPECT_EQ(verdict_on_squares(square), square == 9 ? Verdict::pass : Verdict::fail); });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(HostProcess, SignalHandlersAreLeftAlone) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int signal = 1; signal < NSIG; ++signal) {
      struct sigaction action {};
      sigaction(signal, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  EXPECT_GT(check(with_input(source_path("cases/demo"))).count(Verdict::pass), 0);
  EXPECT_EQ(handlers(), before);
}

TEST(HostProcess, AReplayKeepsTheNumberOfOpenMpThreads) {
  const auto set_threads = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  const auto threads = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  const int usual = threads();
  set_threads(3);
  Options options;
  options.backends = {"onednn"};
  EXPECT_TRUE(passes(check_case("relu", {random_tensor(DType::fp32, {8}, 1)}, std::nullopt, options)));
  EXPECT_EQ(threads(), 3);
  set_threads(usual);
}

TEST(HostProcess, ItsRoundingModeChangesNoResultAndIsKept) {
  const std::vector<double> x{0.1, 0.7, 1.3}, y{0.01, 0.49, 1.69};
  const double expected = check("square", {x}, {y}).metrics->rms;
  for (const int mode : {FE_UPWARD, FE_DOWNWARD}) {
    std::fesetround(mode);
    const Result result = check("square", {x}, {y});
    EXPECT_EQ(std::fegetround(), mode);
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(result.metrics->rms, expected);
  }
}

// A suite of its own, since the thread sanitizer does not support threads after a fork.
TEST(Fork, TheChildGetsANewThreadPool) {
  ASSERT_EQ(verdict_on_squares(9), Verdict::pass);
  const pid_t child = fork();
  if (child == 0) _exit(verdict_on_squares(9) == Verdict::pass && running_threads().size() == 11 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace opcheck::test
