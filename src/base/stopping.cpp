#include "base/stopping.hpp"

#include <fmt/core.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <random>
#include <set>
#include <system_error>
#include <thread>

#include "base/memory.hpp"
#include "base/streams.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::atomic<int> stop_signal = 0;
sem_t stop_wanted;

struct Cleanup {
  std::mutex mutex;
  std::set<fs::path> temporaries;
  std::string advice;
};

/// Never destroyed, since a signal may come while the program exits.
Cleanup& cleanup() {
  static Cleanup& all = *new Cleanup;
  return all;
}

/// A signal that nohup or the shell has set to be ignored stays ignored.
void handle(int signal, void (*handler)(int)) {
  struct sigaction action {};
  if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, nullptr);
}

void request_stop(int signal) {
  constexpr unsigned kSecondsToTidy = 5;  // A file server, or the reader of standard error, may be stuck
  if (int none = 0; !stop_signal.compare_exchange_strong(none, signal)) return;
  alarm(kSecondsToTidy);
  sem_post(&stop_wanted);
}

/// Waits a moment for a signal to stop, and says whether one came.
bool wait_for_signal() {
  using namespace std::chrono_literals;
  constexpr auto kBetweenMemoryChecks = 10ms;
  const std::chrono::nanoseconds until =
      (std::chrono::system_clock::now() + kBetweenMemoryChecks).time_since_epoch();
  const timespec deadline{until / 1s, (until % 1s).count()};
  return sem_timedwait(&stop_wanted, &deadline) == 0;
}

/// Keeps the lock, so that no other thread makes a file afterwards.
void remove_temporaries() {
  cleanup().mutex.lock();
  std::error_code ignored;
  for (const fs::path& path : cleanup().temporaries) fs::remove_all(path, ignored);
}

void write_last_message(const std::string& message) {
  write_all(STDERR_FILENO, fmt::format("{}opcheck: {}\n", isatty(STDERR_FILENO) ? "\n" : "", message));
}

/// Not an exception, which would be reported as the fault of whichever call met it.
[[noreturn]] void stop_for_lack_of_memory() {
  constexpr int kNoResult = 2;
  remove_temporaries();
  write_last_message(fmt::format(
      "this needs more memory than --max-memory {}M allows, so it has no result. Raise that limit, or give "
      "it fewer calls (one step or one rank of the dump) or fewer --threads",
      memory::limit() >> 20U));
  _exit(kNoResult);
}

/// Runs in a thread of its own, since a signal handler may not remove a folder.
void await_stop() {
  while (!wait_for_signal()) {
    if (memory::is_exhausted()) stop_for_lack_of_memory();
  }
  remove_temporaries();
  const int signal = stop_signal;
  const char* name = signal == SIGINT ? "Ctrl-C" : signal == SIGTERM ? "SIGTERM" : "SIGHUP";
  const std::string& advice = cleanup().advice;
  write_last_message(
      fmt::format("stopped by {} before the end.{}{}", name, advice.empty() ? "" : " ", printable(advice)));
  end_by_signal(signal);
}

}  // namespace

void install_stop_handlers() {
  // Unlike SIG_IGN, a handler is not inherited by the workers.
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, [](int) {});
  sem_init(&stop_wanted, 0, 0);
  try {
    std::thread(await_stop).detach();
  } catch (const std::system_error&) {
    return;  // The signals keep their default action, which loses no finished file
  }
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) handle(signal, request_stop);
}

void set_parting_advice(std::string advice) {
  const auto lock = hold_off_stop();
  cleanup().advice = std::move(advice);
}

void end_by_signal(int signal) {
  std::signal(signal, SIG_DFL);
  raise(signal);
  _exit(128 + signal);  // The default action does not apply to a container's first process
}

std::unique_lock<std::mutex> hold_off_stop() {
  while (stop_signal != 0) pause();
  return std::unique_lock(cleanup().mutex);
}

// The name is random, since containers that share a folder can have the same process id.
Temporary::Temporary(const fs::path& folder)
    : Temporary(folder, fmt::format(".opcheck-{:08x}{:08x}.partial", std::random_device()(),
                                    std::random_device()())) {}

Temporary::Temporary(const fs::path& folder, const std::string& name) : path_(folder / name) {
  const auto lock = hold_off_stop();
  cleanup().temporaries.insert(path_);
}

Temporary::~Temporary() {
  const auto lock = hold_off_stop();
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  cleanup().temporaries.erase(path_);
}

}  // namespace opcheck
