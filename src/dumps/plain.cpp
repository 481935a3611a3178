// A kernel author's folder: input_0.npy, input_1.npy, ..., and perhaps output_0.npy.

#include "dumps/plain.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

class Case {
 public:
  Case(Call& call, const Spelling& spelling) : call_(call) {
    for (const auto& [keyword, name] : spelling.arguments) {
      const Parameter* parameter = call.op->signature.find(name);
      if (parameter != nullptr && parameter->kind != Parameter::Kind::attribute &&
          !call.attributes.contains(name)) {
        tensor_parameters_.push_back(parameter);
      }
    }
  }

  /// A file is one tensor named by its stem, or else a bundle of tensors with names of their own.
  void add_file(const fs::path& file, bool alone) {
    if (add_plain({file.string(), {file.stem().string()}, [file] { return read_only_tensor(file); }})) return;
    if (lowercase(file.extension().string()) != ".npy" || alone) {
      const NamedTensors bundle = read_tensors(file);
      for (std::size_t i = 0; i < bundle.size(); ++i) {
        const std::string name = bundle[i].name.empty() && alone ? "input_0" : bundle[i].name;
        if (!add_plain({file.string(), {name}, [file, i] { return read_tensors(file).at(i); }}))
          unplaced(file, name);
      }
      if (!bundle.empty()) return;
    }
    unplaced(file, "");
  }

  /// Gives the tensors of all the files their sources.
  void settle_dtypes(const FileDtypes& stated) {
    const std::vector<TensorSource> sources = stated.sources(plain_);
    for (std::size_t i = 0; i < sources.size(); ++i) put(plain_[i].names.back(), sources[i]);
  }

  void add_tensor(const TensorSource& source) {
    const std::optional<std::string> argument = claim(source.file, source.file);
    if (!argument) unplaced(source.file, "");
    put(*argument, source);
  }

  [[nodiscard]] TensorsRead tensors_read() const {
    const auto has = [this](const std::string& label) {
      std::optional<std::string> argument;
      attempt([&] { argument = argument_for(label, ""); });
      return argument && files_.contains(*argument);
    };
    return {has, !outputs_.empty()};
  }

  /// `suffix` ends the name of what the user should add.
  void finish(const fs::path& folder, std::string_view suffix) {
    for (const Parameter* parameter : tensor_parameters_) {
      if (parameter->default_value || call_.inputs.contains(parameter->name) ||
          call_.inputs.contains(parameter->name + ".0"))
        continue;
      const auto number = std::find(tensor_parameters_.begin(), tensor_parameters_.end(), parameter) -
                          tensor_parameters_.begin();
      reject("{}: {} needs its '{}'. Add input_{}{}{}", folder.string(), call_.op->name, parameter->name,
             number, suffix,
             parameter->kind == Parameter::Kind::operand
                 ? fmt::format(", or give --attr {}=NUMBER", parameter->name)
                 : "");
    }
    for (const auto& [argument, file] : files_) {
      const std::size_t dot = argument.find('.');
      if (dot != std::string::npos && files_.contains(argument.substr(0, dot)))
        reject("{}: it stands for the same list as {}. Remove one", file, files_.at(argument.substr(0, dot)));
      if (argument.starts_with("indices.")) continue;  // A gap among these is a colon
      const int item = dot == std::string::npos ? 0 : number_after("", argument.substr(dot + 1)).value_or(0);
      if (item > 0 && !files_.contains(fmt::format("{}.{}", argument.substr(0, dot), item - 1)))
        reject("{}: the input before it is missing. Number the tensors of a list without a gap", file);
    }
    for (auto& [number, source] : outputs_) {
      if (number != static_cast<int>(call_.outputs.size()))
        reject("{}: there is no output_{} before it. Number the outputs from 0", source.file,
               call_.outputs.size());
      call_.outputs.push_back(std::move(source));
    }
  }

 private:
  /// The argument, or the "output_N", that a file's or a tensor's name stands for.
  [[nodiscard]] std::optional<std::string> argument_for(const std::string& label,
                                                        const std::string& file) const {
    const std::string word = lowercase(label);
    if (const auto number = position_in_name("output", word)) return fmt::format("output_{}", *number);
    const Parameter* named = call_.op->signature.find(canonical_keyword(word));
    if (named != nullptr && named->kind != Parameter::Kind::attribute) return named->name;
    const auto number = position_in_name("input", word);
    if (!number) return std::nullopt;
    const auto count = static_cast<int>(tensor_parameters_.size());
    if (count > 0 && *number >= count - 1 && tensor_parameters_.back()->kind == Parameter::Kind::tensors)
      return fmt::format("{}.{}", tensor_parameters_.back()->name, *number - count + 1);
    if (*number >= count) {
      reject("{}: {}({}) has no tensor input {}. Remove it, or check the operator", file, call_.op->name,
             call_.op->signature.text(), *number);
    }
    return tensor_parameters_[*number]->name;
  }

  /// The same, which no other file may then stand for.
  std::optional<std::string> claim(const std::string& label, const std::string& file) {
    std::optional<std::string> argument = argument_for(label, file);
    if (!argument) return std::nullopt;
    if (const auto [existing, added] = files_.emplace(*argument, file); !added)
      reject("{}: it stands for the same tensor as {}. Remove one", file, existing->second);
    return argument;
  }

  bool add_plain(PlainTensor tensor) {
    const std::optional<std::string> argument = claim(tensor.names[0], tensor.file);
    if (!argument) return false;
    tensor.names.push_back(*argument);
    tensor.is_index_or_mask = is_index_or_mask(*call_.op, *argument);
    plain_.push_back(std::move(tensor));
    return true;
  }

  void put(const std::string& argument, const TensorSource& source) {
    const std::optional<int> output = number_after("output_", argument);
    (output ? outputs_[*output] : call_.inputs[argument]) = source;
  }

  [[noreturn]] void unplaced(const fs::path& file, const std::string& name) const {
    reject(
        "{}: {} is no argument of {}({}). Name it input_N, output_N or after its parameter, or move it away",
        file.string(), name.empty() ? "it" : "'" + name + "'", call_.op->name, call_.op->signature.text());
  }

  Call& call_;
  std::vector<const Parameter*> tensor_parameters_;
  std::map<std::string, std::string> files_;  ///< By the argument that each stands for
  std::vector<PlainTensor> plain_;            ///< The last of each one's names is that argument
  std::map<int, TensorSource> outputs_;
};

Call blank_call(const Spelling& spelling, std::string id, const Attributes& attributes) {
  Call call;
  call.id = std::move(id);
  call.op = spelling.op;
  call.op_name = spelling.op->name;
  call.attributes = attributes;
  call.attributes.insert(spelling.presets.begin(), spelling.presets.end());
  return call;
}

}  // namespace

Call read_plain_case(const PlainFolder& folder, std::string id, const DumpHints& hints) {
  const bool alone = folder.path.empty();
  const fs::path& place = alone ? folder.tensor_files.at(0) : folder.path;
  if (hints.operators.size() != 1) {
    std::vector<std::string> names;
    names.reserve(hints.operators.size());
    for (const Spelling* spelling : hints.operators) names.push_back(spelling->op->name);
    reject("{}: plain tensor files do not say which operator made them. Name {} with --op", place.string(),
           names.empty() ? "it" : "one of " + join(names, ", "));
  }
  const Spelling& spelling = *hints.operators[0];
  Call call = blank_call(spelling, std::move(id), hints.attributes);
  call.obstacle = attempt([&] {
    Case plain(call, spelling);
    for (const fs::path& file : folder.tensor_files) plain.add_file(file, alone);
    plain.settle_dtypes(hints.file_dtypes);
    if (const auto unread = find_unread_file(folder, call.op, plain.tensors_read())) reject("{}", *unread);
    plain.finish(place, ".npy");
  });
  if (call.obstacle) hints.file_dtypes.count_all_as_used();
  return call;
}

const Spelling& only_spelling(const std::string& typed) {
  const std::vector<const Spelling*> spellings = find_typed_name(typed);
  if (spellings.size() == 1) return *spellings[0];
  std::vector<std::string> names;
  names.reserve(spellings.size());
  for (const Spelling* spelling : spellings) names.push_back(spelling->op->name);
  reject("'{}' is not one operator. Name one of {}", typed, join(names, ", "));
}

Call plain_case_in_memory(const Spelling& spelling, const std::vector<TensorSource>& tensors,
                          const Attributes& attributes) {
  Call call = blank_call(spelling, spelling.op->name, attributes);
  call.obstacle = attempt([&] {
    Case plain(call, spelling);
    for (const TensorSource& source : tensors) plain.add_tensor(source);
    plain.finish("inputs", "");
  });
  return call;
}

}  // namespace opcheck
