#include "base/thread_pool.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <exception>
#include <map>
#include <memory>

namespace opcheck {
namespace {

int usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

struct SharedPools {
  pid_t process = getpid();
  std::mutex mutex;
  std::map<int, ThreadPool> by_size;
};

/// They are never destroyed. Threads may still use them at exit, and the child of a fork inherits pools whose
/// threads do not exist and whose locks may be held.
SharedPools& pools_of_this_process() {
  static std::atomic<SharedPools*> current = nullptr;
  SharedPools* pools = current;
  while (pools == nullptr || pools->process != getpid()) {
    auto fresh = std::make_unique<SharedPools>();
    if (current.compare_exchange_strong(pools, fresh.get())) return *fresh.release();
  }
  return *pools;
}

}  // namespace

struct ThreadPool::Loop {
  const std::function<void(std::int64_t)>& body;
  const Loop* parent;
  std::int64_t count;
  std::int64_t started = 0;
  std::int64_t finished = 0;
  std::int64_t failed_at = 0;
  std::exception_ptr failure = nullptr;
};

thread_local const ThreadPool::Loop* ThreadPool::running_ = nullptr;

ThreadPool::ThreadPool(int threads) : wanted_((threads > 0 ? threads : usable_cores()) - 1) {
  const int total = wanted_ + 1;
  try {
    for (int i = 0; i < total - 1; ++i) {
      workers_.emplace_back([this, i] {
        std::unique_lock lock(mutex_);
        while (i < wanted_) {
          if (!help(nullptr, lock)) changed_.wait(lock);
        }
      });
    }
  } catch (const std::exception& error) {
    // A limit on processes or memory was reached. Half of the threads end, to leave some for the work.
    shrink_to(static_cast<int>(workers_.size()) / 2);
    std::fprintf(stderr, "opcheck: the system refused to start %d threads (%s), so this run uses %d\n", total,
                 error.what(), wanted_ + 1);
  }
}

ThreadPool::~ThreadPool() { shrink_to(0); }

ThreadPool& ThreadPool::shared(int threads) {
  const int size = threads > 0 ? threads : usable_cores();
  SharedPools& pools = pools_of_this_process();
  const std::lock_guard lock(pools.mutex);
  return pools.by_size.try_emplace(size, size).first->second;
}

void ThreadPool::shrink_to(int workers) {
  {
    const std::lock_guard lock(mutex_);
    wanted_ = workers;
  }
  changed_.notify_all();
  for (; std::ssize(workers_) > workers; workers_.pop_back()) workers_.back().join();
}

void ThreadPool::for_each(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  if (count == 1) body(0);
  if (count <= 1) return;
  Loop loop{body, running_, count};
  std::unique_lock lock(mutex_);
  open_.push_back(&loop);
  changed_.notify_all();
  // A waiting caller takes only work below its own loop: anything else could need a lock that it holds.
  while (loop.finished < loop.count) {
    if (!help(&loop, lock)) changed_.wait(lock);
  }
  if (loop.failure) std::rethrow_exception(loop.failure);
}

bool ThreadPool::help(const Loop* within, std::unique_lock<std::mutex>& lock) {
  const auto found = std::find_if(open_.begin(), open_.end(), [within](const Loop* loop) {
    while (loop != nullptr && loop != within) loop = loop->parent;
    return loop == within;
  });
  if (found == open_.end()) return false;
  Loop& loop = **found;
  const std::int64_t index = loop.started++;
  if (loop.started == loop.count) open_.erase(found);

  lock.unlock();
  const Loop* outer = running_;
  running_ = &loop;
  std::exception_ptr failure;
  try {
    loop.body(index);
  } catch (...) {
    failure = std::current_exception();
  }
  running_ = outer;
  lock.lock();

  if (failure && (!loop.failure || index < loop.failed_at)) {
    loop.failure = failure;
    loop.failed_at = index;
  }
  if (failure && loop.started < loop.count) {
    loop.count = loop.started;
    std::erase(open_, &loop);
  }
  if (++loop.finished == loop.count) changed_.notify_all();
  return true;
}

}  // namespace opcheck
