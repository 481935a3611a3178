#include "dumps/streamed_dump.hpp"

#include <algorithm>
#include <memory>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

/// How a later pass finds a chosen call, and knows it for the same one.
struct Bookmark {
  std::size_t position;
  std::uint64_t hash;
};

std::uint64_t hash_of_identity(const Call& call) { return stable_hash(call.op_name, stable_hash(call.id)); }

/// Calls that a running capture has added at the end since are left out.
void read_again(const std::filesystem::path& path, const DumpHints& hints,
                const memory::List<Bookmark>& bookmarks, const CallSequence::Visitor& visit) {
  const auto refuse = [&] {
    reject(
        "{}: its calls changed while it was being checked. Wait until the capture has ended, or add "
        "--max-memory 0, which reads them only once",
        path.string());
  };
  std::size_t position = 0;
  std::size_t found = 0;
  read_calls(path, hints, [&](const Call& call) {
    if (found == bookmarks.size() || bookmarks[found].position != position++) return;
    if (bookmarks[found].hash != hash_of_identity(call)) refuse();
    visit(found++, call);
  });
  if (found < bookmarks.size()) refuse();
}

}  // namespace

CallSequence CallSequence::only(std::vector<std::size_t> positions) const {
  const std::size_t count = positions.size();
  return {count, [all = for_each, wanted = std::move(positions)](const Visitor& visit) {
            std::size_t found = 0;
            all([&](std::size_t position, const Call& call) {
              if (found < wanted.size() && wanted[found] == position) visit(found++, call);
            });
          }};
}

std::size_t most_calls_held() {
  // A call takes about 4 KB, so they get a thirty-second of the limit.
  constexpr std::size_t kLimitForEachCall = 128 << 10;
  return std::max<std::size_t>(memory::limit() / kLimitForEachCall, 1);
}

StreamedDump::StreamedDump(const std::filesystem::path& path, const DumpHints& hints,
                           const std::function<bool(const Call&)>& choose) {
  const auto held = std::make_shared<std::vector<Call>>();
  const auto bookmarks = std::make_shared<memory::List<Bookmark>>();
  std::size_t count = 0;
  summary = read_calls(path, hints, [&](Call call) {
    const std::size_t position = count++;
    if (!choose(call)) return;
    bookmarks->push_back({position, hash_of_identity(call)});
    if (bookmarks->size() <= most_calls_held()) {
      held->push_back(std::move(call));
    } else {
      *held = std::vector<Call>();
    }
  });
  chosen = {bookmarks->size(), [=](const CallSequence::Visitor& visit) {
              if (held->size() < bookmarks->size()) return read_again(path, hints, *bookmarks, visit);
              for (std::size_t i = 0; i < held->size(); ++i) visit(i, (*held)[i]);
            }};
}

}  // namespace opcheck
