#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "backends/backend.hpp"

namespace opcheck {

/// Lets calls reach each backend that keeps state in the dump's order, whatever the number of threads. So a
/// random generator, or damage that one call leaves for the next, gives the same results in every run.
/// Calls must be begun in that order too.
class Turns {
 public:
  Turns(const std::vector<const Backend*>& backends, std::size_t calls) {
    for (const Backend* backend : backends) {
      if (backend != nullptr && backend->keeps_state()) queues_[backend].left.resize(calls);
    }
  }

 private:
  friend class Turn;

  struct Queue {
    std::vector<bool> left;
    std::size_t head = 0;
  };

  std::map<const Backend*, Queue> queues_;
  std::mutex mutex_;
  std::condition_variable moved_;
};

/// One call's place in every queue. It leaves them all when it ends.
class Turn {
 public:
  Turn(Turns& turns, std::size_t call) : turns_(turns), call_(call) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    for (const auto& [backend, queue] : turns_.queues_) leave(backend);
  }

  void await(const Backend* backend) {
    const auto found = turns_.queues_.find(backend);
    if (found == turns_.queues_.end()) return;
    std::unique_lock lock(turns_.mutex_);
    turns_.moved_.wait(lock, [&] { return found->second.head >= call_; });
  }

  void leave(const Backend* backend) {
    const auto found = turns_.queues_.find(backend);
    if (found == turns_.queues_.end()) return;
    const std::lock_guard lock(turns_.mutex_);
    Turns::Queue& queue = found->second;
    queue.left[call_] = true;
    while (queue.head < queue.left.size() && queue.left[queue.head]) ++queue.head;
    turns_.moved_.notify_all();
  }

 private:
  Turns& turns_;
  std::size_t call_;
};

}  // namespace opcheck
