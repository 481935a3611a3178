#include "tensor/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "base/text.hpp"

namespace opcheck {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(std::numeric_limits<long double>::digits >= 64);

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Row {
  DTypeInfo info;
  std::string_view other_names;
};

constexpr std::array<Row, 15> kRows = {{
    {{"fp64", 8, 52, DBL_MIN, DBL_MAX, true, true}, "float64 double f64"},
    {{"fp32", 4, 23, FLT_MIN, FLT_MAX, true, true}, "float32 float f32"},
    {{"fp16", 2, 10, 0x1p-14, 65504, true, true}, "float16 half f16"},
    {{"bf16", 2, 7, FLT_MIN, 0x1.fep127, true, true}, "bfloat16"},
    {{"fp8_e4m3", 1, 3, 0x1p-6, 448, false, true}, "float8_e4m3fn fp8_e4m3fn f8_e4m3 e4m3"},
    {{"fp8_e5m2", 1, 2, 0x1p-14, 57344, true, true}, "float8_e5m2 f8_e5m2 e5m2"},
    {{"int64", 8, 0, 1, 0x1p63, false, true}, "long i64"},
    {{"int32", 4, 0, 1, INT32_MAX, false, true}, "int i32"},
    {{"int16", 2, 0, 1, INT16_MAX, false, true}, "short i16"},
    {{"int8", 1, 0, 1, INT8_MAX, false, true}, "char i8"},
    {{"uint64", 8, 0, 1, 0x1p64, false, false}, "u64"},
    {{"uint32", 4, 0, 1, UINT32_MAX, false, false}, "u32"},
    {{"uint16", 2, 0, 1, UINT16_MAX, false, false}, "u16"},
    {{"uint8", 1, 0, 1, UINT8_MAX, false, false}, "byte u8"},
    {{"bool", 1, 0, 1, 1, false, false}, "boolean bool_"},
}};

template <class T>
T read_as(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <class T>
void write_as(void* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

/// The magnitude that the bits below the sign stand for, were there no infinity or NaN.
double magnitude_of(const DTypeInfo& format, unsigned bits) {
  const int exponent = static_cast<int>(bits >> format.fraction_bits);
  const double fraction = std::ldexp(bits & ((1U << format.fraction_bits) - 1), -format.fraction_bits);
  return format.min_normal * (exponent == 0 ? fraction : std::ldexp(1 + fraction, exponent - 1));
}

std::vector<float> decode_all(DType dtype) {
  const DTypeInfo& format = info(dtype);
  const unsigned sign = 1U << (8 * format.bytes - 1);
  std::vector<float> values(std::size_t{2} * sign);
  for (unsigned bits = 0; bits < sign; ++bits) {
    double value = magnitude_of(format, bits);
    if (value > format.max) value = format.has_infinity && values[bits - 1] == format.max ? kInfinity : kNaN;
    values[bits] = static_cast<float>(value);
    values[bits | sign] = -values[bits];
  }
  return values;
}

/// The bits of a float of at most 16 bits, for a value that it holds.
unsigned encode(const DTypeInfo& format, double value) {
  const unsigned sign = 1U << (8 * format.bytes - 1);
  if (std::isnan(value)) return sign - 1;
  const double scaled =
      (std::isinf(value) ? 2 * std::exp2(std::ilogb(format.max)) : std::abs(value)) / format.min_normal;
  const int exponent = scaled < 1 ? 0 : std::ilogb(scaled);
  const auto significand = static_cast<unsigned>(std::ldexp(scaled, format.fraction_bits - exponent));
  return (std::signbit(value) ? sign : 0) |
         ((static_cast<unsigned>(exponent) << format.fraction_bits) + significand);
}

/// The low 64 bits of the integer part, so that narrower integers wrap round as they do in C.
std::uint64_t wrapped(long double value) {
  if (!(std::abs(value) < 0x1p64L)) return 0;
  const auto magnitude = static_cast<std::uint64_t>(std::abs(value));
  return value < 0 ? 0 - magnitude : magnitude;
}

}  // namespace

const DTypeInfo& info(DType dtype) { return kRows[static_cast<std::size_t>(dtype)].info; }

const std::vector<DType>& all_dtypes() {
  static const std::vector<DType> all = [] {
    std::vector<DType> list(kRows.size());
    for (std::size_t i = 0; i < kRows.size(); ++i) list[i] = static_cast<DType>(i);
    return list;
  }();
  return all;
}

std::optional<DType> parse_dtype(std::string_view text) {
  const std::string word = lowercase(trimmed(text.substr(text.rfind('.') + 1)));
  for (const DType dtype : all_dtypes()) {
    const std::vector<std::string> others = split(kRows[static_cast<std::size_t>(dtype)].other_names, ' ');
    if (word == name(dtype) || std::find(others.begin(), others.end(), word) != others.end()) return dtype;
  }
  return std::nullopt;
}

const float* decoding_table(DType dtype) {
  static const std::vector<float> e4m3 = decode_all(DType::fp8_e4m3);
  static const std::vector<float> e5m2 = decode_all(DType::fp8_e5m2);
  if (dtype != DType::fp16) return dtype == DType::fp8_e4m3 ? e4m3.data() : e5m2.data();
  static const std::vector<float> half = decode_all(DType::fp16);
  return half.data();
}

bool holds(DType wide, DType narrow) {
  const DTypeInfo& w = info(wide);
  const DTypeInfo& n = info(narrow);
  if (w.max < n.max || (n.is_signed && !w.is_signed)) return false;
  if (!is_float(wide)) return !is_float(narrow);
  if (!is_float(narrow)) return n.max <= std::exp2(w.fraction_bits + 1);
  return w.fraction_bits >= n.fraction_bits && w.min_normal <= n.min_normal;
}

DType promote(DType a, DType b) {
  if (is_float(a) != is_float(b)) return is_float(a) ? a : b;
  for (const DType both : {a, b, DType::int16, DType::int32, DType::int64, DType::fp32}) {
    if (is_float(both) == is_float(a) && holds(both, a) && holds(both, b)) return both;
  }
  return DType::int64;
}

double ulp(DType dtype, double x) {
  if (!is_float(dtype)) return 1;
  const DTypeInfo& format = info(dtype);
  constexpr std::uint64_t kExponentBits = 0x7ffULL << 52U;
  const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & kExponentBits);
  return std::clamp(power, format.min_normal, 0x1p1023) / static_cast<double>(1ULL << format.fraction_bits);
}

double round_to(DType dtype, long double x) {
  if (dtype == DType::fp64) return static_cast<double>(x);
  if (dtype == DType::fp32) return static_cast<float>(x);
  const long double step = ulp(dtype, static_cast<double>(x));
  const auto rounded = static_cast<double>(std::rint(x / step) * step);
  if (!is_float(dtype) || !(std::abs(rounded) > info(dtype).max)) return rounded;
  return info(dtype).has_infinity ? std::copysign(kInfinity, rounded) : kNaN;
}

long double read_element(DType dtype, const void* element) {
  switch (dtype) {
    case DType::fp64: return read_as<double>(element);
    case DType::fp32: return read_as<float>(element);
    case DType::fp16: return decoding_table(dtype)[read_as<std::uint16_t>(element)];
    case DType::bf16: return std::bit_cast<float>(std::uint32_t{read_as<std::uint16_t>(element)} << 16U);
    case DType::fp8_e4m3:
    case DType::fp8_e5m2: return decoding_table(dtype)[read_as<std::uint8_t>(element)];
    case DType::int64: return read_as<std::int64_t>(element);
    case DType::int32: return read_as<std::int32_t>(element);
    case DType::int16: return read_as<std::int16_t>(element);
    case DType::int8: return read_as<std::int8_t>(element);
    case DType::uint64: return read_as<std::uint64_t>(element);
    case DType::uint32: return read_as<std::uint32_t>(element);
    case DType::uint16: return read_as<std::uint16_t>(element);
    case DType::uint8: return read_as<std::uint8_t>(element);
    case DType::boolean: return read_as<std::uint8_t>(element) != 0 ? 1 : 0;
  }
  return 0;
}

void write_element(DType dtype, void* element, long double value) {
  if (dtype == DType::fp64) return write_as(element, static_cast<double>(value));
  if (dtype == DType::fp32) return write_as(element, static_cast<float>(value));
  if (dtype == DType::boolean) return write_as(element, static_cast<std::uint8_t>(value != 0));
  const std::uint64_t bits = is_float(dtype) ? encode(info(dtype), round_to(dtype, value)) : wrapped(value);
  std::memcpy(element, &bits, static_cast<std::size_t>(size_of(dtype)));
}

}  // namespace opcheck
