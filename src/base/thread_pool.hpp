#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace opcheck {

/// Runs loops that may nest. Threads take whole calls while there are any, then share the tiles of the
/// calls still running.
class ThreadPool {
 public:
  /// `threads` counts the caller; 0 means one for each core that this process may use. If the system refuses
  /// that many, the pool says so on standard error, and has fewer.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// The process's pool of that size. It starts at the first request and then stays, so that a short check
  /// need not start threads. Several threads may use it at once, and the child of a fork gets a new one.
  static ThreadPool& shared(int threads);

  /// Runs body(0) to body(count - 1), then rethrows the exception of the lowest index that threw.
  void for_each(std::int64_t count, const std::function<void(std::int64_t)>& body);

 private:
  struct Loop;

  /// Runs one iteration of the oldest open loop that is `within` or nested in it (any loop, if null).
  bool help(const Loop* within, std::unique_lock<std::mutex>& lock);

  void shrink_to(int workers);

  static thread_local const Loop* running_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Loop*> open_;
  std::vector<std::thread> workers_;
  int wanted_;  ///< The workers with this number or a higher one must end
};

}  // namespace opcheck
