#include "dumps/atb/binding.hpp"

#include <stdexcept>

#include "base/errors.hpp"
#include "dumps/atb/tensors.hpp"
#include "tensor/room.hpp"

namespace opcheck::atb {

TensorSource viewed(const TensorSource& source, const View& view) {
  if (!view) return source;
  const auto load = [source, view] {
    const Tensor tensor = source.load();
    try {
      const Room room(stored_elements(tensor));
      return view(tensor);
    } catch (const Error& error) {
      reject("{}: {}. Check it against the operation's other files", source.file, error.what());
    }
  };
  return {source.file, load};
}

void name_call(Call& call, const std::string& op, const std::string& known_as) {
  call.op = find_operator(op);
  if (call.op == nullptr) throw std::logic_error("an ATB operation names the unknown operator " + op);
  call.op_name = find_operator(known_as) != nullptr ? known_as : op;
}

Binding::Binding(Folder folder, Parameters parameters, Call& call)
    : folder_(std::move(folder)),
      parameters_(std::move(parameters)),
      call_(call),
      inputs_(folder_.inputs()),
      outputs_(folder_.outputs()) {}

void Binding::use(const std::string& op, const std::string& known_as) { name_call(call_, op, known_as); }

void Binding::use(const Operator& op) {
  call_.op = &op;
  call_.op_name = op.name;
}

const fs::path& Binding::file(const Files& files, std::string_view kind, Index number) const {
  if (files.contains(number)) return files.at(number);
  if (inputs_.empty())
    nothing_to_check("its inputs were not saved. Capture again with the data of all tensors");
  reject(
      "{}: {}{}.bin is missing. Copy the whole dump again; empty tensors and those over 10 GiB are never "
      "saved",
      folder_.path().string(), kind, number);
}

AtbRecord Binding::input_record(Index number) const {
  return read_record(folder_, file(inputs_, "intensor", number));
}

AtbRecord Binding::output_record(Index number) const {
  return read_record(folder_, file(outputs_, "outtensor", number));
}

TensorSource Binding::source(const fs::path& file, Nz nz) const {
  const auto load = [folder = folder_, file, nz] {
    Tensor tensor = load_tensor(folder, file);
    if (file.filename().string().starts_with("outtensor")) require_intact_inputs(folder, tensor);
    if (nz == Nz::kept || !read_record(folder, file).shows_nz_storage()) return tensor;
    if (nz == Nz::declined)
      decline("the meaning of FRACTAL_NZ storage is not known for {}", file.filename().string());
    return from_nz(tensor);
  };
  return {file.string(), load};
}

TensorSource Binding::next(Nz nz) { return source(file(inputs_, "intensor", next_++), nz); }

void Binding::inputs(const std::vector<std::string>& names) {
  for (const std::string& name : names) input(name);
}

void Binding::optional_input(const std::string& name, const View& view) {
  has_next() ? input(name, view) : pass_over();
}

void Binding::outputs(Index count, const View& view, Nz nz) {
  if (outputs_.empty()) return;
  for (Index number = 0; number < count; ++number)
    call_.outputs.push_back(viewed(source(file(outputs_, "outtensor", number), nz), view));
}

void Binding::output_in_place(Index number) {
  if (!outputs_.empty()) return outputs(1);
  const Files after = tensor_files(folder_.path() / "after", "intensor");
  if (!folder_.has_inputs_from_before() || !after.contains(number))
    nothing_to_check(
        "it works in place, so it needs its inputs from both before and after. Capture with --save-time 2");
  call_.outputs.push_back(source(after.at(number), Nz::declined));
}

std::vector<Binding> Binding::ranks() const {
  const Index size = parameters_.integer("rankSize");
  if (size < 1) parameters_.invalid("rankSize", "positive");
  std::multimap<Index, Binding> found;
  for (const Folder& folder : folder_.on_all_devices()) {
    const Parameters theirs(folder);
    if (theirs.integer("rankSize") == size &&
        theirs.text("commDomain", "") == parameters_.text("commDomain", ""))
      found.emplace(theirs.integer("rank", folder.device()), Binding(folder, theirs, call_));
  }
  std::vector<Binding> all;
  for (Index rank = 0; rank < size; ++rank) {
    if (!found.contains(rank))
      nothing_to_check("rank {} of {} is not in the dump. Capture all ranks into one folder", rank, size);
    if (found.count(rank) > 1)
      decline("several processes in the dump have rank {}, so its group is not known", rank);
    all.push_back(found.find(rank)->second);
  }
  return all;
}

void Binding::finish() const {
  if (inputs_left() > 0) decline("it has {} inputs, and the known form has {}", input_count(), next_);
  if (output_count() > std::ssize(call_.outputs))
    decline("it has {} outputs, and the known form has {}", output_count(), call_.outputs.size());
}

}  // namespace opcheck::atb
