#include "dumps/msprobe/context.hpp"

#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace opcheck::msprobe {
namespace {

namespace fs = std::filesystem;

/// "File <path>, line <n>, in <function>, \n <source line>"
std::optional<SourceLine> parse_frame(const Json& frame) {
  if (!frame.is_string()) return std::nullopt;
  const std::string_view text = frame.get_ref<const std::string&>();
  const auto newline = std::min(text.find('\n'), text.size());
  const auto line = text.rfind(", line ", newline);
  const auto function = text.find(", in ", line);
  if (!text.starts_with("File ") || function >= newline) return std::nullopt;
  const auto between = [&](std::size_t from, std::size_t to) {
    return std::string(trimmed(text.substr(from, to - from)));
  };
  std::string name = between(function + 4, newline);
  if (name.ends_with(',')) name.pop_back();
  return SourceLine{between(4, line), number_after("line ", between(line + 1, function)).value_or(0), name,
                    between(newline, text.size())};
}

/// The innermost frame in the model's own code, rather than in the framework or in msProbe.
std::shared_ptr<const SourceLine> telling_frame(const Json& frames) {
  std::shared_ptr<const SourceLine> innermost;
  for (const Json& frame : frames) {
    const auto line = parse_frame(frame);
    if (!line) continue;
    bool in_library = false;
    for (const char* package : {"torch", "torch_npu", "msprobe", "mindspore"}) {
      in_library = in_library || line->file.find(fmt::format("-packages/{}/", package)) != std::string::npos;
    }
    if (!in_library) return std::make_shared<SourceLine>(*line);
    if (!innermost) innermost = std::make_shared<SourceLine>(*line);
  }
  return innermost;
}

Json read_object(const fs::path& file) {
  Json document = parse_json(read_text(file));
  if (!document.is_object()) reject("it is not a JSON object");
  return document;
}

}  // namespace

EntryName::EntryName(const std::string& name) : api(name), forward(name) {
  std::vector<std::string> parts = split(name, '.');
  // Older versions put no counter after it.
  if (name.ends_with(".parameters_grad")) parts.emplace_back("0");
  const std::size_t count = parts.size();
  if (count < 4) return;
  prefix = parts[0];
  is_module = prefix == "Module" || prefix == "Cell";
  std::string& side = parts[count - (is_module ? 2 : 1)];
  if (side != "forward" && side != "backward" && side != "parameters_grad") return;
  direction = side;
  // MindSpore's "Primitive.<attribute>.<Class>.0.forward" is known by its class, as a module is.
  api = is_module || prefix == "Primitive" ? parts[count - 3] : parts[1];
  if (is_module) path = join({parts.begin() + 1, parts.end() - 3}, ".");
  side = "forward";
  forward = join(parts, ".");
}

Origin place_of(const fs::path& folder) {
  std::error_code ignored;
  const fs::path whole = fs::weakly_canonical(fs::absolute(folder), ignored);
  Origin place;
  place.rank = number_after("rank", whole.filename().string());
  place.step = number_after("step", whole.parent_path().filename().string());
  return place;
}

Context::Context(const fs::path& folder, std::vector<std::string>& notes) : place_(place_of(folder)) {
  std::error_code ignored;
  for (const bool stacks : {false, true}) {
    const fs::path file = folder / (stacks ? "stack.json" : "construct.json");
    try {
      if (fs::exists(file, ignored)) stacks ? read_stacks(file) : read_modules(file);
    } catch (const Error& error) {
      notes.push_back(fmt::format("{}: {}. {} are not shown; copy the file again to see them", file.string(),
                                  error.what(), stacks ? "Source lines" : "Module paths"));
    }
  }
}

void Context::read_modules(const fs::path& file) {
  const Json document = read_object(file);
  for (const auto& item : document.items()) {
    // Under Megatron a parent comes with its micro-step.
    const Json& parent = item.value().is_array() && !item.value().empty() ? item.value()[0] : item.value();
    if (!parent.is_string()) continue;
    parents_[item.key()] = parent.get<std::string>();
    if (EntryName(item.key()).direction == "forward")
      children_[parent.get<std::string>()].push_back(item.key());
  }
}

void Context::read_stacks(const fs::path& file) {
  const Json document = read_object(file);
  for (const auto& item : document.items()) {
    const Json& value = item.value();
    if (value.is_array() && value.size() == 2 && value[0].is_array()) {
      const auto line = telling_frame(value[1]);
      for (const Json& name : value[0]) {
        if (name.is_string()) lines_[name.get<std::string>()] = line;
      }
    } else {
      lines_[item.key()] = telling_frame(value);
    }
  }
}

Origin Context::origin(const EntryName& name) const {
  Origin origin = place_;
  origin.module = name.path;
  if (const auto parent = parents_.find(name.forward); !name.is_module && parent != parents_.end()) {
    origin.module = EntryName(parent->second).path;
  }
  if (const auto line = lines_.find(name.forward); line != lines_.end() && line->second)
    origin.source = *line->second;
  return origin;
}

std::string Context::parent(const std::string& entry) const {
  const auto found = parents_.find(entry);
  return found == parents_.end() ? "" : found->second;
}

const std::vector<std::string>& Context::children(const std::string& module) const {
  static const std::vector<std::string> none;
  const auto found = children_.find(module);
  return found == children_.end() ? none : found->second;
}

}  // namespace opcheck::msprobe
