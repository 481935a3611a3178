#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "backends/worker/worker.hpp"

namespace opcheck::worker {

/// An open file descriptor, or -1.
class Descriptor {
 public:
  Descriptor() = default;

  /// Takes the result of a system call: an Error if that failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_ = -1;
};

/// A worker gave no answer, and has been ended. The message goes on from "it".
class Lost : public Error {
 public:
  Lost(const std::string& message, bool by_timeout) : Error(message), timed_out(by_timeout) {}

  bool timed_out;
};

/// A worker's process, and all that it starts. None of them outlives this object, or the checker.
class Process {
 public:
  Process(const Launch& launch, int shared_memory);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Sends `request`, which may be empty, and returns the next line. Throws Lost.
  std::string exchange(std::string_view request, double seconds);

  /// What it has printed since the last time, or the end of that.
  std::string take_printed() { return std::exchange(printed_, {}); }

  /// The paths that it has listed since the last time, each ended by a zero byte.
  std::string take_paths();

 private:
  using Clock = std::chrono::steady_clock;

  bool read_printed();
  bool read_paths();
  bool has_ended();
  void await_end(std::chrono::milliseconds patience);
  void end_all();
  [[noreturn]] void lose(const std::string& how, bool timed_out = false);

  Descriptor channel_;
  Descriptor output_;
  Descriptor file_list_;
  Descriptor lifeline_;
  pid_t watchdog_ = 0;
  pid_t worker_ = 0;
  std::optional<int> status_;
  std::string printed_;
  std::string paths_;
};

}  // namespace opcheck::worker
