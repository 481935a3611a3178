// msProbe's dump.json, read entry by entry.

#include "base/errors.hpp"
#include "base/files.hpp"
#include "dumps/msprobe/entries.hpp"

namespace opcheck {

void read_msprobe_index(const std::filesystem::path& index, const std::string& prefix, const DumpHints& hints,
                        Dump& dump) {
  const auto reader = msprobe::make_entry_reader(index, hints, dump);
  std::string section;
  std::string key;
  // Entries are taken as they end, which keeps their order and never holds more than one.
  const auto visit = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using Event = Json::parse_event_t;
    if (event == Event::key && depth <= 2) (depth == 1 ? section : key) = parsed.get<std::string>();
    const bool ends_value = event == Event::object_end || event == Event::array_end || event == Event::value;
    if (depth != 2 || section != "data" || !ends_value) return true;
    reader->add(prefix, key, parsed);
    return false;
  };
  try {
    const Json header = parse_json(read_text(index), visit);
    if (!member(header, "data").is_object()) reject("it has no \"data\" object");
    dump.statistics_only = dump.statistics_only || member(header, "task") == "statistics";
  } catch (const Error& error) {
    reject("{}: {}. Expected the dump.json that msProbe writes: copy or capture it again", index.string(),
           error.what());
  }
}

}  // namespace opcheck
