// What torch.save writes: a ZIP with a pickle that describes the tensors, and a member for each storage.
// numpy.savez writes a ZIP too, with a .npy file for each array.

#include <algorithm>
#include <array>
#include <bit>

#include "base/errors.hpp"
#include "tensor/packing.hpp"
#include "tensor/pickle.hpp"
#include "tensor/saved_device.hpp"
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
  if (!dtype) decline("tensors of {} are not supported", text);
  return *dtype;
}

/// The dtype of the real and imaginary parts, if this names complex numbers.
std::optional<DType> dtype_of_parts(const Value* global) {
  const std::string& text = expect(global, Kind::global).text;
  if (text == "torch.complex32") return DType::fp16;
  if (text == "torch.ComplexFloatStorage" || text == "torch.complex64") return DType::fp32;
  if (text == "torch.ComplexDoubleStorage" || text == "torch.complex128") return DType::fp64;
  return std::nullopt;
}

/// Protocol 2 writes bytes as a text with a character for each.
std::string bytes_of(const Value& value) {
  if (value.kind != Kind::call) return value.text;
  const std::string& text = expect(expect(value.items[1], Kind::sequence, 1).items[0], Kind::text).text;
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto first = static_cast<unsigned char>(text[i]);
    const bool is_pair = first >= 0x80U && i + 1 < text.size();
    bytes +=
        static_cast<char>(is_pair ? first << 6U | (static_cast<unsigned char>(text[++i]) & 0x3FU) : first);
  }
  return bytes;
}

/// Such as numpy.float64, whose pickle has its dtype and its bytes.
std::optional<std::string> numpy_number(const Value& call) {
  const auto& arguments = expect(call.items[1], Kind::sequence, 2).items;
  const std::string& code =
      expect(expect(arguments[0], Kind::call, 2).items[1], Kind::sequence, 1).items[0]->text;
  const std::string bytes = bytes_of(*arguments[1]);
  const std::optional<DType> dtype =
      code == "b1" ? DType::boolean : parse_dtype(fmt::format("{}{}", code.substr(0, 1), 8 * bytes.size()));
  if (!dtype || size_of(*dtype) != std::ssize(bytes)) return std::nullopt;
  const long double number = read_element(*dtype, reinterpret_cast<const std::byte*>(bytes.data()));
  return is_float(*dtype) ? fmt::format("{:#}", static_cast<double>(number)) : fmt::format("{:.0f}", number);
}

/// What to save in place of an object that this function would rebuild.
const char* substitute_for(const std::string& callable) {
  if (callable.starts_with("numpy")) return "Convert a NumPy array with torch.from_numpy";
  if (callable.ends_with("_rebuild_qtensor"))
    return "Keep a quantized tensor's int_repr() and its scales apart";
  if (callable.ends_with("_rebuild_sparse_tensor")) return "Convert a sparse tensor with to_dense()";
  return "Leave that object out, or make it a dict or a tuple";
}

/// A number, a text, a dtype, a device or a list of numbers, as --attr takes it. Empty for anything else.
std::optional<std::string> plain_text(const Value& value, bool is_item = false) {
  constexpr std::size_t kLongest = 1024;
  if (value.kind == Kind::integer) return std::to_string(value.integer);
  if (value.kind == Kind::real) {
    std::array<char, sizeof(double)> bytes{};
    std::ranges::reverse_copy(value.text, bytes.begin());  // A pickle's floats are big-endian
    return fmt::format("{:#}", std::bit_cast<double>(bytes));
  }
  const std::string_view callable = value.kind == Kind::call ? std::string_view(value.items[0]->text) : "";
  if (callable.starts_with("numpy") && callable.ends_with(".scalar")) return numpy_number(value);
  if (is_item || value.text.size() > kLongest || value.items.size() > kLongest) return std::nullopt;
  if (value.kind == Kind::text) return "'" + value.text + "'";
  if (value.kind == Kind::global && parse_dtype(value.text)) return value.text;
  if (callable == "torch.device")
    return "'" + name_of(expect(value.items[1], Kind::sequence, 1).items[0]) + "'";
  const bool is_size = callable == "torch.Size" && value.items[1]->items.size() == 1;
  const Value& list = is_size ? *value.items[1]->items[0] : value;
  if (list.kind != Kind::sequence || list.items.empty() || list.items.size() > kLongest) return std::nullopt;
  std::string text;
  for (const Value* item : list.items) {
    const std::optional<std::string> number = plain_text(*item, true);
    if (!number) return std::nullopt;
    text += *number + ",";
  }
  return text;
}

constexpr std::string_view kPickle = "/data.pkl";

class TorchArchive {
 public:
  TorchArchive(const ZipArchive& zip, const std::string& pickle)
      : zip_(zip), folder_(pickle.substr(0, pickle.size() - kPickle.size() + 1)) {
    if (zip_.members().contains(folder_ + "byteorder") &&
        zip_.read(folder_ + "byteorder").bytes != "little") {
      decline(".pt files from big-endian machines are not supported");
    }
  }

  SavedContent content() {
    const MappedFile bytes = zip_.read(folder_ + "data.pkl");
    const Pickle pickle(bytes.bytes);
    add(pickle.root(), "", 0);
    return std::move(content_);
  }

  std::string device() {
    const MappedFile bytes = zip_.read(folder_ + "data.pkl");
    const Pickle pickle(bytes.bytes);
    const Value& call = expect(&pickle.root(), Kind::call, 2);
    const auto& arguments = expect(call.items[1], Kind::sequence, 3).items;
    if (call.items[0]->text == kThroughCpu) return expect(arguments[2], Kind::text).text;
    const Value& id = expect(expect(arguments[0], Kind::persistent, 1).items[0], Kind::sequence, 4);
    return expect(id.items[3], Kind::text).text;
  }

 private:
  /// How PyTorch saves from a device whose memory it cannot address.
  static constexpr std::string_view kThroughCpu = "torch._utils._rebuild_device_tensor_from_cpu_tensor";

  void add(const Value& value, const std::string& path, int depth) {
    // A pickle can repeat one tensor, and one name, in two bytes, and a list can hold itself.
    constexpr std::size_t kMostItems = 1U << 16U;
    constexpr int kDeepest = 8;
    if (items_++ > kMostItems) reject("it holds more than {} tensors", kMostItems);
    if (depth > kDeepest) reject("its lists and dicts are nested more than {} deep", kDeepest);
    const auto inside = [&](const std::string& key) { return path.empty() ? key : path + "." + key; };
    const bool ordered_dict = value.kind == Kind::call && value.items[0]->text == "collections.OrderedDict";
    if (const std::optional<std::string> text = plain_text(value)) {
      content_.values[path] = *text;
    } else if (value.kind == Kind::dict || ordered_dict) {
      for (std::size_t i = ordered_dict ? 2 : 0; i + 1 < value.items.size(); i += 2) {
        const Value* key = value.items[i];
        add(*value.items[i + 1],
            inside(key->kind == Kind::integer ? std::to_string(key->integer) : name_of(key)), depth + 1);
      }
    } else if (value.kind == Kind::sequence) {
      for (std::size_t i = 0; i < value.items.size(); ++i)
        add(*value.items[i], inside(std::to_string(i)), depth + 1);
    } else if (value.kind == Kind::call && value.items[0]->text.starts_with("torch.return_types.")) {
      add(*expect(value.items[1], Kind::sequence, 1).items[0], path,
          depth + 1);  // Such as topk's two results
    } else if (value.kind != Kind::none) {
      content_.tensors.emplace_back(tensor(&value)).name = path;
    }
  }

  NamedTensor tensor(const Value* value, int wrappers = 0) {
    const Value& call = expect(value, Kind::call, 2);
    const std::string& callable = expect(call.items[0], Kind::global).text;
    constexpr int kMostWrappers = 2;
    const bool may_wrap = wrappers < kMostWrappers;
    if (may_wrap && callable == "torch._tensor._rebuild_from_type_v2") {
      // (function, class, the function's arguments, Python attributes)
      const auto& items = expect(call.items[1], Kind::sequence, 3).items;
      const Value inner{Kind::call, 0, "", {items[0], items[2]}};
      return tensor(&inner, wrappers + 1);
    }
    if (may_wrap && (callable.starts_with("torch._utils._rebuild_parameter") || callable == kThroughCpu)) {
      return tensor(expect(call.items[1], Kind::sequence, 1).items[0], wrappers + 1);
    }
    const bool names_dtype = callable == "torch._utils._rebuild_tensor_v3";
    if (!names_dtype && callable != "torch._utils._rebuild_tensor_v2" &&
        callable != "torch_npu.utils.storage._rebuild_npu_tensor") {
      reject("its pickle calls {}, but opcheck reads only plain tensors and never runs code. {}", callable,
             substitute_for(callable));
    }
    // (storage, offset, shape, strides, requires_grad, hooks[, dtype or format][, metadata])
    const auto& arguments = expect(call.items[1], Kind::sequence, names_dtype ? 7 : 4).items;
    if (arguments.back()->kind == Kind::dict && !arguments.back()->items.empty()) {
      throw Unsupported("tensors saved with a lazy negation or conjugation are not supported",
                        "Save x.resolve_conj().resolve_neg()");
    }
    // ("storage", class, key, device, size)
    const auto& id = expect(expect(arguments[0], Kind::persistent, 1).items[0], Kind::sequence, 3).items;
    const bool holds_pairs = names_dtype && arguments[6]->text == "torch.float4_e2m1fn_x2";
    const Value* type = names_dtype ? arguments[6] : id[1];
    const std::optional<DType> parts = dtype_of_parts(type);
    const DType dtype = holds_pairs ? DType::uint8 : parts ? *parts : dtype_of(type);
    const std::string& key = expect(id[2], Kind::text).text;
    if (!storages_.contains(key)) storages_[key] = zip_.read(folder_ + "data/" + key);
    const MappedFile& storage = storages_[key];
    Shape shape = integers(arguments[2]);
    Shape strides = integers(arguments[3]);
    Index offset = expect(arguments[1], Kind::integer).integer;
    if (parts) {
      add_axis_of_parts(shape, strides);
      offset = 2 * std::clamp<Index>(offset, -1, std::ssize(storage.bytes));
    }
    const Tensor stored = Tensor::over(storage.bytes, storage.owner, dtype, shape, strides, offset);
    return {"", holds_pairs ? unpacked(stored, DType::fp4_e2m1, innermost_axis(stored)) : stored, false,
            parts.has_value()};
  }

  const ZipArchive& zip_;
  std::string folder_;
  std::map<std::string, MappedFile> storages_;
  SavedContent content_;
  std::size_t items_ = 0;
};

}  // namespace

SavedContent parse_archive(const MappedFile& file) {
  const ZipArchive zip(file);
  for (const auto& [name, member] : zip.members()) {
    if (name.ends_with(kPickle)) return TorchArchive(zip, name).content();
  }
  constexpr std::string_view kArray = ".npy";
  SavedContent arrays;
  for (const auto& [name, member] : zip.members()) {
    if (!name.ends_with(kArray)) reject("it is a ZIP, but not one that torch.save or numpy.savez wrote");
    arrays.tensors.push_back(parse_npy(zip.read(name)));
    arrays.tensors.back().name = name.substr(0, name.size() - kArray.size());
  }
  return arrays;
}

std::string saved_device(const MappedFile& file) {
  const ZipArchive zip(file);
  for (const auto& [name, member] : zip.members()) {
    if (name.ends_with(kPickle)) return TorchArchive(zip, name).device();
  }
  return "";
}

}  // namespace opcheck
