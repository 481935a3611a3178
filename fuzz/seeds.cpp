// opcheck_fuzz_seeds OUTPUT FOLDER...: cuts whatever lies in the folders into small seeds, in
// OUTPUT/<target>/.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"
#include "dumps/dump.hpp"
#include "dumps/native/record.hpp"
#include "support.hpp"
#include "targets.hpp"
#include "tensor/zip.hpp"

namespace opcheck::fuzz {
namespace {

namespace fs = std::filesystem;

class Seeds {
 public:
  explicit Seeds(fs::path folder) : folder_(std::move(folder)) {}

  /// Only a few of one `kind` are kept.
  void add(const std::string& target, const std::string& kind, std::string_view bytes) {
    constexpr std::size_t kLongest = 8192;
    constexpr int kMostOfAKind = 2;
    if (bytes.size() > kLongest || ++counts_[target + kind] > kMostOfAKind) return;
    fs::create_directories(folder_ / target);
    std::ofstream(folder_ / target / fmt::format("{:016x}", stable_hash(bytes)), std::ios::binary) << bytes;
  }

 private:
  fs::path folder_;
  std::map<std::string, int> counts_;
};

/// Integers steer a formula, and so do single numbers.
void add_values(const Tensor& tensor, Json& description) {
  constexpr Index kMostValues = 24;
  if (is_float(tensor.dtype()) && tensor.size() > 8) return;
  for (Index i = 0; i < std::min(tensor.size(), kMostValues); ++i) {
    const long double value = tensor.at(i);
    description["values"].push_back(is_float(tensor.dtype()) ? Json(json_number(static_cast<double>(value)))
                                                             : Json(static_cast<Index>(value)));
  }
}

Json description_of(const TensorSource& source) {
  if (source.statistics && element_count(source.statistics->shape) > kMostElements) throw Error("too large");
  const Tensor tensor = source.load();
  if (tensor.size() > kMostElements) throw Error("too large");
  Json description = {{"dtype", name(tensor.dtype())}, {"shape", tensor.shape()}};
  add_values(tensor, description);
  return description;
}

void add_call(const Call& call, Seeds& seeds) {
  if (call.obstacle) return;
  Json record = {{"op", call.op->name}, {"judge", "exact"}};
  std::string kind = call.op->name;
  for (const auto& [key, value] : call.attributes) {
    std::visit(
        [&, &key = key]<class T>(const T& held) {
          if constexpr (!std::is_same_v<T, std::monostate>) record["attributes"][key] = held;
          if constexpr (std::is_same_v<T, std::string>) kind += held;
        },
        value);
    kind += key;
  }
  for (const auto& [key, source] : call.inputs) {
    record["inputs"][key] = description_of(source);
    kind += key;
  }
  for (const TensorSource& source : call.outputs) {
    if (source.saved) record["outputs"].push_back(description_of(source));
  }
  seeds.add("operators", kind, record.dump());
}

/// Points each tensor of a record at a file of its own, which the target will write.
void detach_tensors(Json& value, const fs::path& folder, int& count) {
  if (!value.is_structured()) return;
  for (Json& item : value) detach_tensors(item, folder, count);
  if (!value.contains("shape") || !value.contains("file")) return;
  Json kept = {{"dtype", value["dtype"]},
               {"shape", value["shape"]},
               {"file", fmt::format("t{}", count++)},
               {"key", "t"}};
  attempt([&] { add_values(native::source_of(value, folder).load(), kept); });
  if (value.contains("producer")) kept["producer"] = value["producer"];
  value = kept;
}

void add_records(const fs::path& file, Seeds& seeds) {
  for (const std::string& line : split(read_text(file), '\n')) {
    attempt([&] {
      Json record = parse_json(line);
      int count = 0;
      detach_tensors(record, fs::canonical(file.parent_path()), count);
      record.erase("source");
      seeds.add("indexes", member(record, "op").dump(),
                fmt::format("n{}\n{}\n{}\n", R"({"format":"opcheck-dump","version":1})", record.dump(),
                            R"({"record":"end"})"));
    });
  }
}

void add_msprobe_entries(const Json& entries, Seeds& seeds) {
  for (const auto& entry : entries.items()) {
    const std::string& key = entry.key();
    OrderedJson data = {{key, OrderedJson(entry.value())}};
    const std::size_t direction = key.find("forward");
    if (direction == std::string::npos) continue;
    const std::string backward = std::string(key).replace(direction, std::strlen("forward"), "backward");
    if (entries.contains(backward)) data[backward] = OrderedJson(entries[backward]);
    std::string kind = key;
    std::erase_if(kind, [](unsigned char c) { return std::isdigit(c) != 0; });
    seeds.add("indexes", kind, "m" + json_line({{"task", "tensor"}, {"data", data}}));
  }
}

void add_json(const fs::path& file, Seeds& seeds) {
  Json document = parse_json(read_text(file));
  const std::string name = file.filename().string();
  if (name == "dump.json") return add_msprobe_entries(member(document, "data"), seeds);
  if (member(document, "format") == "opcheck-suite") {
    for (const Json& entry : Json(member(document, "cases"))) {
      document["cases"] = Json::array({entry});
      if (document.contains("defaults")) document["defaults"]["dtype"] = "fp32";
      seeds.add("indexes", file.string(), "s" + document.dump());
    }
    return;
  }
  for (const auto& [start, reader] : std::map<std::string, std::string>{
           {"stack", "k"}, {"construct", "c"}, {"baseline", "b"}, {"thresholds", "t"}, {"mapping", "p"}}) {
    if (name.starts_with(start)) seeds.add("indexes", reader, reader + document.dump());
  }
  if (document.contains("results")) seeds.add("indexes", "r", "r" + document.dump());
}

void add_atb_operation(const fs::path& folder, Seeds& seeds) {
  const std::string name = folder.filename().string();
  const std::string kind = name.substr(name.find('_'));
  std::string bundle;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    bundle += fmt::format("{}0_1/0/0{}/{}\n{}", kNextFile, kind,
                          entry.path().lexically_relative(folder).string(), map_file(entry.path()).bytes);
  }
  const fs::path parameters = folder / "op_param.json";
  seeds.add("atb", kind + (exists(parameters) ? read_text(parameters) : ""), bundle);
}

void add_file(const fs::path& file, Seeds& seeds) {
  const std::string name = file.filename().string();
  const std::string extension = file.extension().string();
  const MappedFile mapped = map_file(file);
  const std::string kind = std::to_string(mapped.bytes.size() % 32);
  if (extension == ".npy" || extension == ".safetensors") seeds.add(extension.substr(1), kind, mapped.bytes);
  if (extension == ".bin") seeds.add("atb", kind, mapped.bytes);
  if (extension == ".json") add_json(file, seeds);
  if (name == "opcheck.jsonl") add_records(file, seeds);
  if (name == "monitor.jsonl") seeds.add("indexes", "h", fmt::format("h{}", mapped.bytes));
  if (extension != ".pt") return;
  seeds.add("pickle", kind, mapped.bytes);
  const ZipArchive archive(mapped);
  for (const auto& [member, place] : archive.members()) {
    if (member.ends_with("data.pkl")) seeds.add("pickle", "bare" + kind, archive.read(member).bytes);
  }
}

void add_folder(const fs::path& folder, Seeds& seeds) {
  attempt([&] {
    for (const Call& call : read_dump(folder, {}).calls) attempt([&] { add_call(call, seeds); });
  });
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    attempt([&] {
      if (entry.is_regular_file()) add_file(entry.path(), seeds);
      if (entry.path().string().ends_with("Operation")) add_atb_operation(entry.path(), seeds);
    });
  }
}

}  // namespace
}  // namespace opcheck::fuzz

int main(int count, char** arguments) {
  if (count < 3) {
    std::fputs("usage: opcheck_fuzz_seeds OUTPUT FOLDER...\n", stderr);
    return 2;
  }
  const auto failure = opcheck::attempt([&] {
    opcheck::fuzz::Seeds seeds(arguments[1]);
    for (const char* folder : std::span(arguments, count).subspan(2))
      opcheck::fuzz::add_folder(folder, seeds);
  });
  if (failure) std::fputs(failure->message.c_str(), stderr);
  return failure ? 1 : 0;
}
