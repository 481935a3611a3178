// What every output element goes through: its limit, its share of that, and the metrics.

#include "reference/native/kernels.hpp"

namespace opcheck::OPCHECK_ISA {
namespace {

template <class T>
class Screen {
 public:
  using V = Vector<T>;

  explicit Screen(const Limits& limits)
      : grid_(limits.format),
        max_(static_cast<T>(limits.format.max)),
        ulps_(static_cast<T>(limits.ulps)),
        absolute_(static_cast<T>(limits.absolute)),
        relative_(static_cast<T>(limits.relative)),
        granted_(static_cast<T>(limits.granted)),
        negligible_(limits.granted >= 0 ? T{1} : T{0}) {}

  template <bool kExact>
  V share(V got, V exact, V error) {
    const V size = magnitude(exact);
    const V miss = magnitude(got - (kExact ? grid_.round(exact) : exact));
    // A zero that is met is within any limit of 0 or more. Its own may be subnormal, which takes Intel's
    // processors a hundred cycles to multiply.
    const auto met = (size + miss == 0) & (error < negligible_);
    const V spacing = grid_.ulp(met ? V{} + 1 : exact);
    const V carried = met ? V{} : error;
    const V allowed = kExact ? V{} : (ulps_ * spacing + absolute_) + (relative_ * size + granted_ * carried);
    const auto cleared = (miss <= allowed) & (allowed < kInfinity<T>)&(size <= max_);
    const V used = kExact ? V{} : larger(miss / allowed, V{});
    poison_ += exact * 0;
    return cleared ? used : V{} - 1;
  }

  void measure(V share, V got, V exact) {
    const auto cleared = share >= 0;
    doubtful_ -= share < 0;  // True is -1
    const V x = cleared ? exact : V{};
    const V d = cleared ? got - exact : V{};
    max_abs_ = larger(magnitude(d), max_abs_);
    max_ulp_ = larger(magnitude(d) * grid_.closeness(exact), max_ulp_);
    max_rel_ = larger(x != 0 ? magnitude(d) / magnitude(exact) : V{}, max_rel_);
    max_share_ = larger(share, max_share_);
    xx_ += x * x;
    xd_ += x * d;
    dd_ += d * d;
  }

  [[nodiscard]] Screening result() const {
    Screening screening{{grid_.in_ulps(largest_lane<T>(max_ulp_)), largest_lane<T>(max_abs_),
                         largest_lane<T>(max_rel_), largest_lane<T>(max_share_), sum_of_lanes<T>(xx_),
                         sum_of_lanes<T>(xd_), sum_of_lanes<T>(dd_)}};
    for (Count lane = 0; lane < kLanes<T>; ++lane) screening.doubtful += doubtful_[lane];
    screening.finite = is_finite(sum_of_lanes<T>(poison_ + xx_));
    return screening;
  }

 private:
  V max_ulp_{}, max_abs_{}, max_rel_{}, max_share_{}, xx_{}, xd_{}, dd_{}, poison_{};
  typename Traits<T>::Mask doubtful_{};
  Grid<T> grid_;
  T max_, ulps_, absolute_, relative_, granted_;
  T negligible_;  ///< Smaller errors neither make a limit infinite nor take from it
};

template <class T, bool kExact>
[[gnu::flatten]] Screening screen_all(const Limits& limits, void* share, const void* got, Operand exact,
                                      Count n) {
  using V = Vector<T>;
  Screen<T> screen(limits);
  map_vectors<T>(
      share, n, [&](V g, V x, V e) { return screen.template share<kExact>(g, x, e); }, got, exact.value,
      exact.error);
  // In a loop of their own, since one loop would have more sums and constants than there are registers.
  const auto measure = [&](V used, V g, V x) {
    screen.measure(used, g, x);
    return used;
  };
  map_vectors<T>(share, n, measure, share, got, exact.value);
  return screen.result();
}

}  // namespace

template <class T>
Screening Kernels<T>::screen(const Limits& limits, void* share, const void* got, Operand exact,
                             Count n) const {
  return (limits.exact ? screen_all<T, true> : screen_all<T, false>)(limits, share, got, exact, n);
}

template Screening Kernels<float>::screen(const Limits&, void*, const void*, Operand, Count) const;
template Screening Kernels<double>::screen(const Limits&, void*, const void*, Operand, Count) const;

}  // namespace opcheck::OPCHECK_ISA
