#include "runner/sweep/number_line.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace opcheck::exhaustive {
namespace {

/// The bits of the value nearest to |x|.
Index magnitude_bits(DType dtype, double x) {
  const Format& format = format_of(dtype);
  Index bits = 0;
  write_element(dtype, &bits,
                std::isinf(x) && format.has_infinity ? std::abs(x) : std::min(std::abs(x), format.max));
  return bits;
}

}  // namespace

std::string_view to_string(InputKind kind) {
  constexpr std::array kNames = {"nan", "infinity", "normal", "subnormal", "zero", "mixed"};
  return kNames.at(static_cast<std::size_t>(kind));
}

NumberLine::NumberLine(DType dtype) : dtype_(dtype), half_(Index{1} << (format_of(dtype).bits - 1)) {
  const std::array<Index, 5> largest = {half_ - 1, magnitude_bits(dtype, HUGE_VAL),
                                        magnitude_bits(dtype, format_of(dtype).max), binade() - 1, 0};
  // In the order of InputKind. Without an infinity, that segment is empty.
  for (std::size_t i = 0; i < largest.size(); ++i) {
    const Index least = i + 1 < largest.size() ? largest.at(i + 1) + 1 : 0;
    if (least > largest.at(i)) continue;
    const bool is_nan = least == 0 && format_of(dtype).specials == Specials::fnuz;  // In the place of -0
    segments_.push_back({half_ - 1 - least, is_nan ? InputKind::nan : static_cast<InputKind>(i)});
    segments_.push_back({half_ + largest.at(i), static_cast<InputKind>(i)});
  }
  std::ranges::sort(segments_, {}, &Segment::last);
}

const NumberLine::Segment& NumberLine::segment(Index place) const {
  return *std::ranges::lower_bound(segments_, place, {}, &Segment::last);
}

double NumberLine::value(Index place) const {
  const Index pattern = bits(place);
  return static_cast<double>(read_element(dtype_, &pattern));
}

InputKind NumberLine::kind(Span span) const {
  const Segment& first = segment(span.first);
  return span.last <= first.last ? first.kind : InputKind::mixed;
}

Span NumberLine::between(double low, double high) const {
  const auto place = [&](double x, bool zero_is_negative) {
    const Index magnitude = magnitude_bits(dtype_, x);
    if (magnitude == 0 && format_of(dtype_).specials == Specials::fnuz) return half_;
    return (magnitude == 0 ? zero_is_negative : x < 0) ? half_ - 1 - magnitude : half_ + magnitude;
  };
  return {place(low, true), place(high, false)};
}

template <class PlaceOf>
Tensor NumberLine::filled(Index count, PlaceOf place_of) const {
  constexpr Index kWidestVector = 64;
  const Index size = divide_up(count, kWidestVector) * kWidestVector;
  Tensor tensor = Tensor::zeros(dtype_, {size});
  const auto fill = [&]<class Bits>(Bits*) {
    auto* out = reinterpret_cast<Bits*>(tensor.writable_data());
    for (Index i = 0; i < count; ++i) out[i] = static_cast<Bits>(bits(place_of(i)));
    std::fill(out + count, out + size, out[count - 1]);
  };
  switch (size_of(dtype_)) {
    case 1: fill(static_cast<std::uint8_t*>(nullptr)); break;
    case 2: fill(static_cast<std::uint16_t*>(nullptr)); break;
    default: fill(static_cast<std::uint32_t*>(nullptr));
  }
  return tensor;
}

Tensor NumberLine::padded(Span span) const {
  return filled(span.size(), [span](Index i) { return span.first + i; });
}

Tensor NumberLine::padded(const std::vector<Index>& places) const {
  return filled(std::ssize(places), [&](Index i) { return places[i]; });
}

}  // namespace opcheck::exhaustive
