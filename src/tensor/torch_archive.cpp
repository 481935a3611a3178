// What torch.save writes: a ZIP with a pickle that describes the tensors, and a member for each storage.

#include <algorithm>

#include "base/errors.hpp"
#include "tensor/packing.hpp"
#include "tensor/pickle.hpp"
#include "tensor/tensor_file.hpp"
#include "tensor/zip.hpp"

namespace opcheck {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

const Value& expect(const Value* value, Kind kind, std::size_t least_items = 0) {
  if (value->kind != kind || value->items.size() < least_items)
    reject("its pickle does not describe a tensor");
  return *value;
}

Shape integers(const Value* tuple) {
  Shape numbers;
  for (const Value* item : expect(tuple, Kind::sequence).items)
    numbers.push_back(expect(item, Kind::integer).integer);
  return numbers;
}

const std::string& name_of(const Value* key) {
  constexpr std::size_t kLongestKey = 1024;
  const std::string& name = expect(key, Kind::text).text;
  if (name.size() > kLongestKey) reject("a tensor's name is longer than {} bytes", kLongestKey);
  return name;
}

/// From a storage class such as torch.HalfStorage, or a dtype such as torch.float8_e5m2.
DType dtype_of(const Value* global) {
  const std::string& text = expect(global, Kind::global).text;
  const auto dtype = parse_dtype(text.substr(0, text.rfind("Storage")));
  if (text.starts_with("torch.Complex") || text.starts_with("torch.complex")) decline_complex_file();
  if (!dtype) decline("tensors of {} are not supported", text);
  return *dtype;
}

class TorchArchive {
 public:
  explicit TorchArchive(const MappedFile& file) : zip_(file) {
    constexpr std::string_view kPickle = "/data.pkl";
    const auto found = std::find_if(zip_.members().begin(), zip_.members().end(),
                                    [&](const auto& member) { return member.first.ends_with(kPickle); });
    if (found == zip_.members().end()) reject("it is a ZIP, but not one that torch.save wrote");
    folder_ = found->first.substr(0, found->first.size() - kPickle.size() + 1);
    if (zip_.members().contains(folder_ + "byteorder") &&
        zip_.read(folder_ + "byteorder").bytes != "little") {
      decline(".pt files from big-endian machines are not supported");
    }
  }

  NamedTensors tensors() {
    const MappedFile bytes = zip_.read(folder_ + "data.pkl");
    const Pickle pickle(bytes.bytes);
    const Value& root = pickle.root();
    const bool ordered_dict = root.kind == Kind::call && root.items[0]->text == "collections.OrderedDict";
    // A pickle can repeat one tensor, and one name, in two bytes.
    constexpr std::size_t kMostTensors = 1U << 16U;
    if (root.items.size() > (root.kind == Kind::sequence ? kMostTensors : 2 * kMostTensors + 2))
      reject("it holds more than {} tensors", kMostTensors);
    NamedTensors found;
    if (root.kind == Kind::dict || ordered_dict) {
      for (std::size_t i = ordered_dict ? 2 : 0; i + 1 < root.items.size(); i += 2) {
        found.push_back({name_of(root.items[i]), tensor(root.items[i + 1])});
      }
    } else if (root.kind == Kind::sequence) {
      for (std::size_t i = 0; i < root.items.size(); ++i) {
        if (root.items[i]->kind != Kind::none) found.push_back({std::to_string(i), tensor(root.items[i])});
      }
    } else {
      found.push_back({"", tensor(&root)});
    }
    return found;
  }

 private:
  Tensor tensor(const Value* value, bool wrapped = false) {
    const Value& call = expect(value, Kind::call, 2);
    const std::string& callable = expect(call.items[0], Kind::global).text;
    // The second is how PyTorch saves from a device whose memory it cannot address.
    if (!wrapped && (callable.starts_with("torch._utils._rebuild_parameter") ||
                     callable == "torch._utils._rebuild_device_tensor_from_cpu_tensor")) {
      return tensor(expect(call.items[1], Kind::sequence, 1).items[0], true);
    }
    const bool names_dtype = callable == "torch._utils._rebuild_tensor_v3";
    if (!names_dtype && callable != "torch._utils._rebuild_tensor_v2" &&
        callable != "torch_npu.utils.storage._rebuild_npu_tensor") {
      reject("its pickle calls {}, but opcheck reads only plain tensors and never runs code", callable);
    }
    // (storage, offset, shape, strides, requires_grad, hooks[, dtype or format][, metadata])
    const auto& arguments = expect(call.items[1], Kind::sequence, names_dtype ? 7 : 4).items;
    if (arguments.back()->kind == Kind::dict && !arguments.back()->items.empty()) {
      decline("tensors saved with a lazy negation or conjugation are not supported");
    }
    // ("storage", class, key, device, size)
    const auto& id = expect(expect(arguments[0], Kind::persistent, 1).items[0], Kind::sequence, 3).items;
    const bool holds_pairs = names_dtype && arguments[6]->text == "torch.float4_e2m1fn_x2";
    const DType dtype = holds_pairs ? DType::uint8 : dtype_of(names_dtype ? arguments[6] : id[1]);
    const std::string& key = expect(id[2], Kind::text).text;
    if (!storages_.contains(key)) storages_[key] = zip_.read(folder_ + "data/" + key);
    const MappedFile& storage = storages_[key];
    const Tensor stored = Tensor::over(storage.bytes, storage.owner, dtype, integers(arguments[2]),
                                       integers(arguments[3]), expect(arguments[1], Kind::integer).integer);
    return holds_pairs ? unpacked(stored, DType::fp4_e2m1, innermost_axis(stored)) : stored;
  }

  ZipArchive zip_;
  std::string folder_;
  std::map<std::string, MappedFile> storages_;
};

}  // namespace

NamedTensors parse_torch_archive(const MappedFile& file) { return TorchArchive(file).tensors(); }

}  // namespace opcheck
