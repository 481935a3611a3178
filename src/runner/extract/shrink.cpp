// Shrinking knows no operator: it guesses which tensors share an axis, and tests each guess.

#include "runner/extract/shrink.hpp"

#include <algorithm>
#include <cmath>

namespace opcheck {
namespace {

constexpr Index kSmallEnough = 256;  // Elements of the output: fewer would only weaken the evidence
constexpr Index kGrowth = 8;

/// Some rows along one axis of a tensor of shape `of`.
struct Cut {
  Shape of;
  int axis;
  Index start;
  Index count;

  /// The axis of `tensor` that may be the same one: counted from the end, as in broadcasting, or the start.
  [[nodiscard]] std::optional<int> axis_in(const Tensor& tensor) const {
    for (const int own : {axis + tensor.rank() - rank_of(of), axis}) {
      if (own >= 0 && own < tensor.rank() && tensor.shape()[own] == of[axis]) return own;
    }
    return std::nullopt;
  }

  [[nodiscard]] Tensor applied(const Tensor& tensor) const {
    const std::optional<int> own = axis_in(tensor);
    return own ? tensor.sliced(*own, start, count).contiguous() : tensor;
  }

  void apply(TensorSource& source) const { source = held(applied(source.load()), source.file); }
};

/// The sets of inputs worth cutting. A weight may have the axis's extent by chance.
std::vector<std::vector<std::string>> choices(const Call& call, const Cut& cut) {
  std::vector<std::string> all;
  std::vector<std::string> activations;
  for (const auto& [name, source] : call.inputs) {
    if (!cut.axis_in(source.load())) continue;
    all.push_back(name);
    if (name != "weight" && name != "bias") activations.push_back(name);
  }
  std::vector<std::vector<std::string>> sets;
  const auto offer = [&](const std::vector<std::string>& set) {
    if (!set.empty() && std::ranges::find(sets, set) == sets.end()) sets.push_back(set);
  };
  offer(all);
  offer(activations);
  for (const std::string& name : all) offer({name});
  return sets;
}

/// The reference may sum a smaller call in another order, which moves it by far less than this.
bool same_exact(const Tensor& a, const Tensor& b, DType output_dtype) {
  constexpr double kUlps = 0x1p-10;
  if (a.shape() != b.shape()) return false;
  for (Index i = 0; i < a.size(); ++i) {
    const long double x = a.at(i);
    const long double y = b.at(i);
    if (x == y || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x - y) || std::abs(x - y) > kUlps * ulp(output_dtype, static_cast<double>(x)))
      return false;
  }
  return true;
}

/// One cause covers several faults, which the message tells apart before it gives its evidence.
std::string claim(const Result& result) {
  const std::size_t end = result.message.find(": ");
  return result.cause.empty() || end == std::string::npos ? "" : result.message.substr(0, end);
}

std::optional<Reproducer> try_cut(const Reproducer& whole, const Cut& cut,
                                  const std::vector<std::string>& inputs, const Procedure& procedure) {
  Reproducer part = whole;
  for (const std::string& name : inputs) cut.apply(part.call.inputs.at(name));
  for (TensorSource& output : part.call.outputs) cut.apply(output);
  part.result = check_call(part.call, procedure)[0];
  const Result& was = whole.result;
  const Result& is = part.result;
  if (is.verdict != was.verdict || is.cause != was.cause || is.variant != was.variant ||
      claim(is) != claim(was) || !is.worst || !was.worst || is.worst->output != was.worst->output)
    return std::nullopt;
  // Were any exact value to change, the reproducer would blame the kernel for what the cut did.
  part.exact = exact_answer(part.call, part.result, procedure);
  for (std::size_t i = 0; i < part.exact.size(); ++i) {
    if (!same_exact(cut.applied(whole.exact[i]), part.exact[i], part.call.outputs[i].load().dtype()))
      return std::nullopt;
  }
  part.offset.resize(cut.of.size());
  part.offset[cut.axis] += cut.start;
  return part;
}

/// The fewest rows round the worst element that keep the fault.
std::optional<Reproducer> cut_axis(const Reproducer& whole, int axis, const Procedure& procedure) {
  const Shape& shape = whole.result.shape;
  const Index size = element_count(shape);
  if (!whole.result.worst || size <= kSmallEnough) return std::nullopt;
  const Index worst = whole.result.worst->index[axis];
  for (Index count = divide_up(kSmallEnough, size / shape[axis]); count < shape[axis]; count *= kGrowth) {
    const Cut cut{shape, axis, std::min(worst / count * count, shape[axis] - count), count};
    for (const std::vector<std::string>& inputs : choices(whole.call, cut)) {
      if (auto part = try_cut(whole, cut, inputs, procedure)) return part;
    }
  }
  return std::nullopt;
}

}  // namespace

Reproducer shrunk(Reproducer whole, const Procedure& procedure) {
  // Rows stay whole: where an element lies in its row decides which part of a kernel computes it.
  const int rank = rank_of(whole.result.shape);
  for (int axis = 0; axis < (rank == 1 ? 1 : rank - 1); ++axis) {
    if (auto part = cut_axis(whole, axis, procedure)) whole = std::move(*part);
  }
  return whole;
}

}  // namespace opcheck
