#include "base/stopping.hpp"

#include <fmt/core.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <random>
#include <set>
#include <system_error>
#include <thread>

#include "base/streams.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::atomic<int> stop_signal = 0;
sem_t stop_wanted;

struct Leavings {
  std::mutex mutex;
  std::set<fs::path> temporaries;
  std::string advice;
};

/// Never destroyed, since a signal may come while the program exits.
Leavings& leavings() {
  static Leavings& all = *new Leavings;
  return all;
}

/// What nohup or a shell has set to be ignored stays so.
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

/// In a thread of its own, since a handler may not walk a folder.
void await_stop() {
  while (sem_wait(&stop_wanted) != 0) continue;
  Leavings& left = leavings();
  left.mutex.lock();
  std::error_code ignored;
  for (const fs::path& path : left.temporaries) fs::remove_all(path, ignored);
  const int signal = stop_signal;
  write_all(STDERR_FILENO,
            fmt::format("{}opcheck: stopped by {} before the end.{}{}\n", isatty(STDERR_FILENO) ? "\n" : "",
                        signal == SIGINT    ? "Ctrl-C"
                        : signal == SIGTERM ? "SIGTERM"
                                            : "SIGHUP",
                        left.advice.empty() ? "" : " ", printable(left.advice)));
  end_by_signal(signal);
}

}  // namespace

void take_over_signals() {
  // Unlike SIG_IGN, a handler does not pass to the workers.
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, [](int) {});
  sem_init(&stop_wanted, 0, 0);
  try {
    std::thread(await_stop).detach();
  } catch (const std::system_error&) {
    return;  // The signals then end the program as a kill does, which loses no finished file
  }
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) handle(signal, request_stop);
}

void set_parting_advice(std::string advice) {
  const auto lock = hold_off_stop();
  leavings().advice = std::move(advice);
}

void end_by_signal(int signal) {
  std::signal(signal, SIG_DFL);
  raise(signal);
  _exit(128 + signal);  // A container's first process is spared the default action
}

std::unique_lock<std::mutex> hold_off_stop() {
  while (stop_signal != 0) pause();
  return std::unique_lock(leavings().mutex);
}

// Not the process's number, which containers that share a folder have in common.
Temporary::Temporary(const fs::path& folder)
    : Temporary(folder, fmt::format(".opcheck-{:08x}{:08x}.partial", std::random_device()(),
                                    std::random_device()())) {}

Temporary::Temporary(const fs::path& folder, const std::string& name) : path_(folder / name) {
  const auto lock = hold_off_stop();
  leavings().temporaries.insert(path_);
}

Temporary::~Temporary() {
  const auto lock = hold_off_stop();
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  leavings().temporaries.erase(path_);
}

}  // namespace opcheck
