#include "dumps/native/ranks.hpp"

#include <algorithm>
#include <limits>

#include "base/errors.hpp"
#include "base/files.hpp"
#include "dumps/native/format.hpp"
#include "dumps/native/lines.hpp"

namespace opcheck::native {

GroupCall::GroupCall(const Json& record) {
  const Json& group = optional_member(record, "group", &Json::is_object);
  name = text_member(group, "name");
  const Attribute listed = attribute_of("ranks", member(group, "ranks"));
  if (const auto* list = std::get_if<Shape>(&listed)) ranks = *list;
  position = small_number(group, "position").value_or(-1);
  number = small_number(group, "number").value_or(-1);
  channel = text_member(group, "channel");
  start = optional_member(group, "start", &Json::is_number_unsigned);
  const auto is_rank = [](Index rank) { return rank >= 0 && rank <= std::numeric_limits<int>::max(); };
  if (position < 0 || position >= std::ssize(ranks) || number < 0 || !std::ranges::all_of(ranks, is_rank))
    reject("its 'group' needs 'ranks', a 'position' among them and a 'number'");
}

std::string GroupCall::key() const {
  return fmt::format("{} {} {} {}", number, to_string(ranks), channel, name);
}

const OtherRanks::Lines& OtherRanks::lines_of(int rank) {
  const auto [entry, is_new] = by_rank_.try_emplace(rank);
  Lines& lines = entry->second;
  if (!is_new || folder_.empty()) return lines;
  // What cannot be read is reported where that rank's own calls are.
  attempt([&] {
    const std::filesystem::path folder = folder_ / fmt::format("rank{}", rank);
    const memory::LongText index = read_long_text(folder / kIndexName);
    lines.folder = std::filesystem::canonical(folder);
    for_each_line_with(R"("group")", index, [&](std::string_view line) {
      attempt([&] {
        const Json record = parse_json(line);
        if (member(record, "group").is_null()) return;
        lines.by_key[GroupCall(record).key()] = lines.by_key.keep(line);
      });
    });
  });
  return lines;
}

RankRecord OtherRanks::partner(const GroupCall& call, Index position) {
  if (position < 0 || position >= std::ssize(call.ranks))
    reject("it names rank {} of a group of {}", position, call.ranks.size());
  const auto rank = static_cast<int>(call.ranks[position]);
  const Lines& lines = lines_of(rank);
  if (lines.folder.empty()) {
    nothing_to_check(
        "a collective whose other ranks are not all here. Give --input the folder that holds every rank's "
        "dump");
  }
  const std::string_view* line = lines.by_key.find(call.key());
  if (line == nullptr) nothing_to_check("a collective of which another rank's dump has no record");
  Json record = parse_json(*line);
  if (call.channel.empty() && GroupCall(record).start != call.start)
    nothing_to_check("a collective whose ranks began their captures at different calls of its group");
  return {rank, std::move(record),
          [folder = lines.folder](const Json& reference) { return source_of(reference, folder); }};
}

}  // namespace opcheck::native
