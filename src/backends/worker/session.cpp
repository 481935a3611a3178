#include "backends/worker/session.hpp"

#include <cstdio>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck::worker {
namespace {

// Losses in a row are weighed by the time that they cost, but counted, so that every run gives up alike.
constexpr int kCrash = 1;
constexpr int kTimeout = 7;
constexpr int kFailedStart = 14;
constexpr int kMostForOperator = 20;
constexpr int kMostForWorker = 40;

constexpr std::size_t kMostShown = 1 << 16;

}  // namespace

Session::Session(Launch launch) : launch_(std::move(launch)) {
  try {
    greeting_ = start_process();
  } catch (const Error& error) {
    reject("--backend {}: {}", launch_.name, error.what());
  }
}

Reply Session::start_process() {
  memory_of_process_ = memory_.descriptor();
  busy_since_ = std::chrono::system_clock::now();
  process_.emplace(launch_, memory_of_process_);
  Reply reply;
  try {
    reply = exchange("", 0, launch_.start_limit);
  } catch (const Lost& lost) {
    reject("while starting, the worker ({}) {}", launch_.command[0], lost.what());
  }
  if (reply.status != Reply::Status::ready) reject("{}", reply.message);
  show_printed();
  return reply;
}

Reply Session::exchange(std::string_view request, Index memory_size, double seconds) {
  const std::string line = process_.value().exchange(request, seconds);
  file_list_.add(process_.value().take_paths(), busy_since_);
  try {
    Reply reply = parse_reply(line, memory_size);
    const bool greets = reply.status == Reply::Status::ready || reply.status == Reply::Status::unavailable;
    if (request.empty() ? !greets : reply.id != requests_) reject("it answers another request");
    return reply;
  } catch (const Error& error) {
    throw Lost(fmt::format("sent a bad reply: {}", error.what()), false);
  }
}

/// Authors debug by printing; a framework's chatter would only bury the report.
void Session::show_printed() {
  const std::string printed = process_.value().take_printed();
  if (!launch_.runs_users_code()) return;
  for (const std::string& line : split(trimmed(printed), '\n')) {
    if (shown_ > kMostShown) return;
    shown_ += line.size() + launch_.name.size();
    std::fprintf(stderr, "[%s] %s\n", printable(launch_.name).c_str(),
                 shown_ > kMostShown ? "(the rest of what it prints is not shown)" : printable(line).c_str());
  }
}

void Session::lose(const std::string& op, const std::string& message, int weight) {
  if (process_) file_list_.add(process_->take_paths(), busy_since_);
  process_.reset();
  for (Streak* streak : {&streak_, &streak_of_operator_[op]}) *streak = {streak->weight + weight, message};
  reject("{}: {}", launch_.name, message);
}

Reply Session::run(const Replay& replay, const Layout& layout) {
  const std::string& op = replay.op.name;
  Streak& own = streak_of_operator_[op];
  if (streak_.weight >= kMostForWorker || own.weight >= kMostForOperator) {
    const bool all = streak_.weight >= kMostForWorker;
    reject(
        "{}: not run, since the worker was lost on too many {} calls in a row; --id runs one alone. Last "
        "time, {}",
        launch_.name, all ? "of its" : op, (all ? streak_ : own).last);
  }
  try {
    if (!process_ || memory_of_process_ != memory_.descriptor()) start_process();
  } catch (const Error& error) {
    lose(op, error.what(), kFailedStart);
  }
  Reply reply;
  busy_since_ = std::chrono::system_clock::now();
  try {
    reply = exchange(request_line(++requests_, replay, layout), layout.size, launch_.call_limit);
  } catch (const Lost& lost) {
    lose(op, fmt::format("the worker {}", lost.what()), lost.timed_out ? kTimeout : kCrash);
  }
  show_printed();
  if (reply.status == Reply::Status::declined) decline("{}", reply.message);
  if (reply.status == Reply::Status::failed) {
    if (reply.restart) lose(op, reply.message, kCrash);
    reject("{}: {}", launch_.name, reply.message);
  }
  streak_ = own = {};
  return reply;
}

}  // namespace opcheck::worker
