#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace opcheck {

/// The fields of one message in protobuf's wire format, as views of its bytes. Errors give the cause alone.
class ProtoMessage {
 public:
  explicit ProtoMessage(std::string_view bytes);

  [[nodiscard]] bool has(int field) const;

  // A field that is absent is 0 or empty, and the last of several counts.
  [[nodiscard]] std::int64_t integer(int field) const;
  [[nodiscard]] std::string_view text(int field) const;

  // Repeated fields. Numbers may be packed or not.
  [[nodiscard]] std::vector<std::string_view> texts(int field) const;
  [[nodiscard]] std::vector<std::int64_t> integers(int field) const;
  [[nodiscard]] std::vector<char> fixed_width_bytes(int field) const;

 private:
  enum class Wire : unsigned char { varint = 0, eight_bytes = 1, delimited = 2, four_bytes = 5 };

  struct Field {
    std::uint64_t number;
    Wire wire;
    std::string_view bytes;
  };

  /// Calls `take` for each field with this number, or for all if it is 0.
  template <class Take>
  void for_each(int number, Take take) const;

  std::string_view bytes_;
};

}  // namespace opcheck
