// A kernel author's folder: input_0.npy, input_1.npy, ..., and perhaps output_0.npy.

#include "dumps/plain.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

/// The N of "input_N" or "inputN"; 0 for "input" alone.
std::optional<int> position(const std::string& stem, const std::string& word) {
  if (word == stem) return 0;
  const auto number = number_after(stem + "_", word);
  return number ? number : number_after(stem, word);
}

/// An output_0.npz must not be passed over, and the call replayed as if it had no output.
void refuse_other_formats(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder.empty() ? "." : folder)) {
    const fs::path& file = entry.path();
    const std::string stem = lowercase(file.stem().string());
    const bool has_twin =
        std::any_of(fs::directory_iterator(file.parent_path()), fs::directory_iterator(),
                    [&](const fs::directory_entry& other) {
                      return other.path().stem() == file.stem() && is_tensor_file(other.path());
                    });
    if ((position("input", stem) || position("output", stem)) && entry.is_regular_file() && !has_twin) {
      reject("{}: this is not a format that opcheck reads. Save it as .npy, .pt or .safetensors",
             file.string());
    }
  }
}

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
    if (place(file.stem().string(), {file.string(), [file] { return read_tensor(file); }})) return;
    if (file.extension() != ".npy" || alone) {
      const NamedTensors bundle = read_tensors(file);
      for (std::size_t i = 0; i < bundle.size(); ++i) {
        const std::string name = bundle[i].name.empty() && alone ? "input_0" : bundle[i].name;
        const TensorSource source{file.string(), [file, i] { return read_tensors(file).at(i).tensor; }};
        if (!place(name, source)) unplaced(file, name);
      }
      if (!bundle.empty()) return;
    }
    unplaced(file, "");
  }

  void add_tensor(const TensorSource& source) {
    if (!place(source.file, source)) unplaced(source.file, "");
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
    for (auto& [number, source] : outputs_) {
      if (number != static_cast<int>(call_.outputs.size()))
        reject("{}: there is no output_{} before it. Number the outputs from 0", source.file,
               call_.outputs.size());
      call_.outputs.push_back(std::move(source));
    }
  }

 private:
  bool place(const std::string& label, const TensorSource& source) {
    const std::string word = lowercase(label);
    const auto insert = [&](auto& map, const auto& key) {
      const auto [existing, added] = map.emplace(key, source);
      if (!added)
        reject("{}: it stands for the same tensor as {}. Remove one", source.file, existing->second.file);
      return true;
    };
    if (const auto number = position("output", word)) return insert(outputs_, *number);
    const Parameter* named = call_.op->signature.find(canonical_keyword(word));
    if (named != nullptr && named->kind != Parameter::Kind::attribute)
      return insert(call_.inputs, named->name);
    const auto number = position("input", word);
    if (!number) return false;
    const auto count = static_cast<int>(tensor_parameters_.size());
    if (count > 0 && *number >= count - 1 && tensor_parameters_.back()->kind == Parameter::Kind::tensors) {
      return insert(call_.inputs, fmt::format("{}.{}", tensor_parameters_.back()->name, *number - count + 1));
    }
    if (*number >= count) {
      reject("{}: {}({}) has no tensor input {}. Remove it, or check the operator", source.file,
             call_.op->name, call_.op->signature.text(), *number);
    }
    return insert(call_.inputs, tensor_parameters_[*number]->name);
  }

  [[noreturn]] void unplaced(const fs::path& file, const std::string& name) const {
    reject(
        "{}: {} is no argument of {}({}). Name it input_N, output_N or after its parameter, or move it away",
        file.string(), name.empty() ? "it" : "'" + name + "'", call_.op->name, call_.op->signature.text());
  }

  Call& call_;
  std::vector<const Parameter*> tensor_parameters_;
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

Call read_plain_case(const std::vector<fs::path>& files, std::string id, const DumpHints& hints) {
  const fs::path folder = files[0].parent_path();
  if (hints.operators.size() != 1) {
    std::vector<std::string> names;
    names.reserve(hints.operators.size());
    for (const Spelling* spelling : hints.operators) names.push_back(spelling->op->name);
    reject("{}: plain tensor files do not say which operator made them. Name {} with --op", folder.string(),
           names.empty() ? "it" : "one of " + join(names, ", "));
  }
  const Spelling& spelling = *hints.operators[0];
  Call call = blank_call(spelling, std::move(id), hints.attributes);
  call.obstacle = attempt([&] {
    Case plain(call, spelling);
    for (const fs::path& file : files) plain.add_file(file, files.size() == 1);
    if (files.size() > 1 || fs::path(call.id) != files[0].filename()) refuse_other_formats(folder);
    plain.finish(folder, ".npy");
  });
  return call;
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
