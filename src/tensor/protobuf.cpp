#include "tensor/protobuf.hpp"

#include "base/errors.hpp"

namespace opcheck {
namespace {

[[noreturn]] void reject_protobuf() { reject("it is truncated, or not in ONNX's format"); }

/// Seven bits in each byte, the lowest first. The high bit says that another byte follows.
std::uint64_t take_varint(std::string_view& rest) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(rest.front());
    rest.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  reject_protobuf();
}

}  // namespace

template <class Take>
void ProtoMessage::for_each(int number, Take take) const {
  for (std::string_view rest = bytes_; !rest.empty();) {
    const std::uint64_t tag = take_varint(rest);
    const auto wire = static_cast<Wire>(tag & 7U);
    std::uint64_t length = wire == Wire::eight_bytes ? 8 : 4;
    if (wire == Wire::delimited) {
      length = take_varint(rest);
    } else if (wire == Wire::varint) {
      std::string_view after = rest;
      take_varint(after);
      length = rest.size() - after.size();
    } else if (wire != Wire::eight_bytes && wire != Wire::four_bytes) {
      reject_protobuf();
    }
    if (tag < 8 || length > rest.size()) reject_protobuf();
    const Field field{tag >> 3U, wire, rest.substr(0, length)};
    rest.remove_prefix(length);
    if (number == 0 || field.number == static_cast<std::uint64_t>(number)) take(field);
  }
}

ProtoMessage::ProtoMessage(std::string_view bytes) : bytes_(bytes) {
  for_each(0, [](const Field&) {});
}

bool ProtoMessage::has(int field) const {
  bool found = false;
  for_each(field, [&](const Field&) { found = true; });
  return found;
}

std::int64_t ProtoMessage::integer(int field) const {
  std::uint64_t value = 0;
  for_each(field, [&](Field each) {
    if (each.wire != Wire::varint) reject_protobuf();
    value = take_varint(each.bytes);
  });
  return static_cast<std::int64_t>(value);
}

std::string_view ProtoMessage::text(int field) const {
  const std::vector<std::string_view> all = texts(field);
  return all.empty() ? std::string_view() : all.back();
}

std::vector<std::string_view> ProtoMessage::texts(int field) const {
  std::vector<std::string_view> all;
  for_each(field, [&](const Field& each) {
    if (each.wire != Wire::delimited) reject_protobuf();
    all.push_back(each.bytes);
  });
  return all;
}

std::vector<std::int64_t> ProtoMessage::integers(int field) const {
  std::vector<std::int64_t> all;
  for_each(field, [&](Field each) {
    if (each.wire != Wire::varint && each.wire != Wire::delimited) reject_protobuf();
    while (!each.bytes.empty()) all.push_back(static_cast<std::int64_t>(take_varint(each.bytes)));
  });
  return all;
}

std::vector<char> ProtoMessage::fixed_width_bytes(int field) const {
  std::vector<char> all;
  for_each(field, [&](const Field& each) {
    if (each.wire == Wire::varint) reject_protobuf();
    all.insert(all.end(), each.bytes.begin(), each.bytes.end());
  });
  return all;
}

}  // namespace opcheck
