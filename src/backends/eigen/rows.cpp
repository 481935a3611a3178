// Operators that work along some axes. Those axes are moved to the end, so that each is a row at a time.

#include <algorithm>
#include <numeric>

#include "backends/eigen/arrays.hpp"
#include "base/errors.hpp"
#include "ops/shapes.hpp"

namespace opcheck::eigen {
namespace {

/// A tensor with `axes` moved to its end, as a matrix.
class Lines {
 public:
  Lines(const Tensor& tensor, const Shape& axes) : moved_(tensor) {
    for (int axis = 0; axis < tensor.rank(); ++axis) order_.push_back(axis);
    const auto first = std::stable_partition(order_.begin(), order_.end(), [&](int axis) {
      return std::find(axes.begin(), axes.end(), axis) == axes.end();
    });
    for (auto axis = order_.begin(); axis != order_.end(); ++axis)
      (axis < first ? count : length) *= tensor.shape()[*axis];
    moved_ = tensor.permuted(order_).contiguous();
  }

  template <class T>
  [[nodiscard]] Eigen::Map<const Column<T>> line(Index i) const {
    return {elements<T>(moved_) + i * length, length};
  }

  /// Applies change(line) to a copy of each line, and moves the axes back.
  template <class T, class Change>
  [[nodiscard]] Tensor changed(Change change) const {
    Tensor y = Tensor::zeros(moved_.dtype(), moved_.shape());
    for (Index i = 0; i < count; ++i) {
      Eigen::Map<Column<T>> copy(writable<T>(y) + i * length, length);
      copy = line<T>(i);
      change(copy);
    }
    std::vector<int> back(order_.size());
    for (std::size_t axis = 0; axis < order_.size(); ++axis) back[order_[axis]] = static_cast<int>(axis);
    return y.permuted(back).contiguous();
  }

  Index count = 1;
  Index length = 1;

 private:
  Tensor moved_;
  std::vector<int> order_;
};

Shape axes_from(Index first, Index rank) {
  Shape axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

template <class T>
struct AlongRows {
  using Line = Eigen::Map<Column<T>>;

  template <bool kLog>
  static Tensor softmax(const Replay& r) {
    return Lines(operand_in_call_dtype(r, "input"), {softmax_axis(r.arguments)}).changed<T>([](Line& x) {
      x -= x.maxCoeff();
      if constexpr (kLog) {
        x -= Eigen::numext::log(x.exp().sum());
      } else {
        x = x.exp();
        x /= x.sum();
      }
    });
  }

  /// Eigen's own mean() converts the count to T, which makes it infinite in fp16 from 65520 on.
  template <class Expression>
  static T mean_of(const Expression& x) {
    return number<T>(static_cast<float>(x.sum()) / static_cast<double>(x.size()));
  }

  static Tensor normalized(const Replay& r, const Tensor& input, const Shape& axes, bool centre) {
    const T eps = number<T>(r.arguments.real("eps"));
    return Lines(input, axes)
        .changed<T>([&](Line& x) {
          if (centre) x -= mean_of(x);
          x /= Eigen::numext::sqrt(mean_of(x.square()) + eps);
        })
        .reshaped(r.shape);
  }

  static Tensor parameter(const Replay& r, const char* name, const Shape& shape) {
    return operand_in_call_dtype(r, name).reshaped(shape).expanded(r.shape).contiguous();
  }

  static Tensor affine(const Replay& r, const Tensor& x, const Shape& shape) {
    Tensor result = blank_result(r);
    Line y(writable<T>(result), result.size());
    y = flat<T>(x);
    if (r.arguments.has("weight")) y *= flat<T>(parameter(r, "weight", shape));
    if (r.arguments.has("bias")) y += flat<T>(parameter(r, "bias", shape));
    return result;
  }

  template <bool kCentre>
  static Tensor layer_norm(const Replay& r) {
    const int first = rank_of(r.shape) - normalized_rank(r.arguments);
    return affine(
        r, normalized(r, operand_in_call_dtype(r, "input"), axes_from(first, rank_of(r.shape)), kCentre),
        {r.shape.begin() + first, r.shape.end()});
  }

  static Shape channel_shape(const Replay& r) {
    Shape shape(r.shape.size() - 1, 1);
    shape[0] = r.shape[1];
    return shape;
  }

  static Tensor group_norm(const Replay& r) {
    const Index groups = r.shape[0] * r.arguments.integer("num_groups");
    const Tensor x = operand_in_call_dtype(r, "input").reshaped({groups, element_count(r.shape) / groups});
    return affine(r, normalized(r, x, {1}, true), channel_shape(r));
  }

  static Tensor batch_norm(const Replay& r) {
    const Tensor x = operand_in_call_dtype(r, "input");
    const Shape channels = channel_shape(r);
    Shape axes = axes_from(1, x.rank());
    axes[0] = 0;
    if (uses_batch_statistics(r.arguments)) return affine(r, normalized(r, x, axes, true), channels);
    Tensor y = blank_result(r);
    Line(writable<T>(y), y.size()) =
        (flat<T>(x) - flat<T>(parameter(r, "running_mean", channels))) /
        (flat<T>(parameter(r, "running_var", channels)) + number<T>(r.arguments.real("eps"))).sqrt();
    return affine(r, y, channels);
  }

  using In = const Eigen::Map<const Column<T>>&;
  static T total(In x) { return x.sum(); }
  static T average(In x) { return mean_of(x); }
  static T largest(In x) { return x.template maxCoeff<Eigen::PropagateNaN>(); }
  static T smallest(In x) { return x.template minCoeff<Eigen::PropagateNaN>(); }
  static T length(In x) { return x.matrix().norm(); }

  template <T (*kReduce)(In)>
  static Tensor reduction(const Replay& r) {
    if (r.arguments.has("p") && r.arguments.text("p") != "2" && r.arguments.text("p") != "fro")
      decline("no expression for a norm of this order");
    const Tensor x = operand_in_call_dtype(r, "input");
    if (x.size() == 0) decline("no expression for an empty reduction");
    const Lines lines(x, reduced_axes(r.arguments, x.rank()));
    Tensor y = blank_result(r);
    for (Index i = 0; i < lines.count; ++i) writable<T>(y)[i] = kReduce(lines.line<T>(i));
    return y;
  }

  static Tensor embedding(const Replay& r) {
    if (r.arguments.has("max_norm")) decline("no expression with a max_norm");
    const Tensor table = operand_in_call_dtype(r, "weight");
    const std::vector<double> indices = r.arguments.tensor("input").values();
    const std::vector<Index> rows(indices.begin(), indices.end());
    Tensor y = blank_result(r);
    writable_matrix<T>(y, static_cast<Index>(rows.size()), table.extent(1)) =
        matrix<T>(table, table.extent(0), table.extent(1))(rows, Eigen::indexing::all);
    return y;
  }

  static Kernels kernels() {
    return {{"softmax", softmax<false>},     {"log_softmax", softmax<true>}, {"layer_norm", layer_norm<true>},
            {"rms_norm", layer_norm<false>}, {"group_norm", group_norm},     {"batch_norm", batch_norm},
            {"sum", reduction<total>},       {"amax", reduction<largest>},   {"amin", reduction<smallest>},
            {"norm", reduction<length>},     {"mean", reduction<average>},   {"embedding", embedding}};
  }
};

}  // namespace

Kernels row_kernels(DType dtype) { return kernels_for<AlongRows>(dtype); }

}  // namespace opcheck::eigen
