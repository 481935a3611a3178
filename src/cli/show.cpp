#include <algorithm>

#include "base/errors.hpp"
#include "base/input_guard.hpp"
#include "base/mapping.hpp"
#include "base/text.hpp"
#include "base/transformed.hpp"
#include "cli/output.hpp"
#include "report/show/views.hpp"
#include "runner/extract/extract.hpp"
#include "runner/selection.hpp"
#include "tensor/atb_file.hpp"
#include "tensor/tensor_file.hpp"
#include "tensor/tensor_writer.hpp"

namespace opcheck::cli {
namespace {

namespace fs = std::filesystem;

class Show {
 public:
  Show(const Flags& flags, Invocation& invocation) : invocation_(invocation), options_(invocation.options) {
    flags.add("dump,-i,--input", &options_.input, "PATH", "A dump, or a tensor file");
    add_selection_options(flags, options_);
    add_file_dtype_option(flags, options_);
    flags.add("--tensor", &tensor_, "NAME", "One tensor of the chosen call or file, such as output.0");
    flags.add("--slice", &slice_, "INDEX", "Only this part of it, written as in NumPy: 0,:4,8:16");
    flags.add("--save", &save_, "FILE", "Write the tensor, or the slice, as .npy");
    add_report_options(flags, invocation);
  }

  int run() {
    if (options_.input.empty()) reject("name a dump or a tensor file, as in `opcheck show dump/`");
    if (!save_.empty()) {
      if (lies_in_dump(save_, options_.input))
        reject("{}: it lies in the dump, which opcheck never changes. Choose another place", save_.string());
      if (save_.extension() != ".npy")
        reject("{}: --save writes NumPy's format. End the name with .npy", save_.string());
      declare_output("--save", save_);
      require_writable(save_);
    }
    return publish(invocation_, [&] { return is_one_file() ? show_file() : show_dump(); });
  }

 private:
  [[nodiscard]] bool is_one_file() const {
    return is_tensor_file(options_.input) || options_.input.extension() == ".bin";
  }

  Document show_file() {
    const std::string file = options_.input.string();
    const FileDtypes stated(options_.file_dtypes);
    const NamedTensors tensors = stated.gives_shape_of(file)            ? NamedTensors{read_raw_bytes(file)}
                                 : options_.input.extension() == ".bin" ? read_bin_file()
                                                                        : read_tensors(options_.input);
    const std::vector<TensorSource> sources =
        stated.sources(transformed(tensors, [&](const NamedTensor& stored) {
          return PlainTensor{file, {stored.name}, [stored] { return stored; }};
        }));
    stated.require_all_used(file);
    Call& call = dump_.calls.emplace_back();
    call.is_traced = true;
    call.dump_name = "a file";
    for (std::size_t i = 0; i < tensors.size(); ++i)
      call.traced_outputs.push_back({tensors[i].name, sources[i]});
    if (tensors.size() == 1 && tensor_.empty()) {
      const char* parts =
          tensors[0].is_complex ? " (complex: the last axis has the real and imaginary parts)" : "";
      return show_tensor(file + parts, call.traced_outputs[0]);
    }
    call.id = file;
    call.op_name = "none";
    return show_call(call);
  }

  /// ATB's tensor files end in .bin, and so do some of PyTorch's.
  [[nodiscard]] NamedTensors read_bin_file() const {
    try {
      if (const MappedFile file = map_file(options_.input); file.bytes.starts_with("$Version")) {
        const AtbRecord record(file);
        if (!record.has_payload) reject("it holds a header alone");
        return {{"", record.tensor(record)}};
      }
    } catch (const Error& error) {
      reject("{}: {}. Name its dump, with --id and --tensor", options_.input.string(), error.what());
    }
    return read_tensors(options_.input);
  }

  Document show_dump() {
    DumpHints hints = hints_from(options_);
    hints.traces = true;
    dump_ = read_dump(options_.input, hints);
    const std::vector<const Call*> calls = select_calls(dump_, hints, options_);
    const auto is_whole = [](const Call* call) { return call->is_traced; };
    const auto count = std::ranges::count_if(calls, is_whole);
    if (count == 1) return show_call(**std::ranges::find_if(calls, is_whole));
    if (wants_tensor()) {
      reject("{}: {} calls are selected, and a tensor belongs to one. Choose it, as with --id {}",
             options_.input.string(), count, shell_word(calls[0]->id));
    }
    return calls_document(options_.input.string(), calls, dump_.notes);
  }

  [[nodiscard]] bool wants_tensor() const { return !tensor_.empty() || !slice_.empty() || !save_.empty(); }

  /// By the dump's name or the operator's. With no name, the call's only output.
  Document show_call(const Call& call) {
    if (!wants_tensor()) return call_document(call);
    std::vector<TracedTensor> tensors = call.traced_outputs;
    const bool means_output = tensors.size() == 1 && (tensor_.empty() || tensor_ == "output");
    if (tensor_.empty() && !means_output)
      reject("{} has no single output. Choose a tensor with --tensor", call.id);
    tensors.insert(tensors.end(), call.traced_inputs.begin(), call.traced_inputs.end());
    std::vector<std::string> names = transformed(tensors, &TracedTensor::name);
    for (const auto& [name, source] : call.inputs) {
      if (std::ranges::find(names, name) != names.end()) continue;
      names.push_back(name);
      tensors.push_back({name, source});
    }
    const TracedTensor& chosen = tensors[means_output ? 0 : choose(tensor_, names, "tensor")];
    return show_tensor(fmt::format("{} of {}", chosen.name, call.id), chosen);
  }

  [[nodiscard]] Document show_tensor(std::string title, const TracedTensor& chosen) const {
    if (!chosen.source.saved) {
      if (!slice_.empty() || !save_.empty())
        reject("{}: only its statistics were saved. Capture the call's tensors to have its values", title);
      return tensor_document(title, {listed_summary(chosen), {}, {}, {}}, std::nullopt, "");
    }
    Tensor tensor = chosen.source.load();
    if (!slice_.empty()) {
      tensor = sliced_as(tensor, slice_);
      title += fmt::format(", sliced {}", slice_);
    }
    std::string remark;
    if (!save_.empty()) {
      const auto bytes = npy_bytes(tensor);
      require_steady_files();
      write_atomically(save_, bytes);
      remark = fmt::format(
          "Wrote {}{}.", save_.string(),
          numpy_has(tensor.dtype()) ? "" : ", in fp32, which holds every value: NumPy lacks this dtype");
    }
    return tensor_document(title, inspect(tensor), tensor, remark);
  }

  Invocation& invocation_;
  Options& options_;
  std::string tensor_;
  std::string slice_;
  fs::path save_;
  Dump dump_;  ///< The documents refer to it
};

}  // namespace

Run show_command(const Flags& flags, Invocation& invocation) {
  return [show = std::make_shared<Show>(flags, invocation)] { return show->run(); };
}

}  // namespace opcheck::cli
