// Matrix products, and the operators that are made of them.

#include <cmath>
#include <limits>

#include "backends/eigen/arrays.hpp"
#include "base/errors.hpp"
#include "base/memory.hpp"
#include "ops/shapes.hpp"
#include "ops/windows.hpp"

namespace opcheck::eigen {
namespace {

/// `tensor`'s matrices, one for each element of `batch`.
Tensor stacked(const Tensor& tensor, Shape batch) {
  batch.insert(batch.end(), {tensor.extent(-2), tensor.extent(-1)});
  return tensor.expanded(batch).contiguous();
}

template <class T>
struct Products {
  using In = Eigen::Map<const Rows<T>>;

  /// The one product expression, since each other would add seconds to the build.
  static void multiply(Eigen::Map<Rows<T>> y, const In& a, const In& b) { y.noalias() = a * b; }

  static Tensor product(const Replay& r, Tensor a, Tensor b) {
    if (a.rank() == 1) a = a.unsqueezed(0);
    if (b.rank() == 1) b = b.unsqueezed(1);
    if (b.rank() == 2) a = as_matrix(a);
    const Shape batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
    a = stacked(a, batch);
    b = stacked(b, batch);
    const Index rows = a.extent(-2);
    const Index terms = a.extent(-1);
    const Index columns = b.extent(-1);
    Tensor y = blank_result(r);
    for (Index i = 0; i < element_count(batch); ++i) {
      multiply(writable_matrix<T>(y, rows, columns, i), matrix<T>(a, rows, terms, i),
               matrix<T>(b, terms, columns, i));
    }
    return y;
  }

  static Tensor plus(Tensor y, const Tensor& addend, double alpha = 1, double beta = 1) {
    Eigen::Map<Column<T>> sum(writable<T>(y), y.size());
    sum *= number<T>(alpha);
    if (beta != 0) sum += number<T>(beta) * flat<T>(addend.expanded(y.shape()).contiguous());
    return y;
  }

  static Tensor matmul(const Replay& r) {
    return product(r, operand_in_call_dtype(r, "input"), operand_in_call_dtype(r, "other"));
  }

  static Tensor linear(const Replay& r) {
    const Tensor y = product(r, operand_in_call_dtype(r, "input"),
                             as_matrix(operand_in_call_dtype(r, "weight")).transposed());
    return r.arguments.has("bias") ? plus(y, operand_in_call_dtype(r, "bias")) : y;
  }

  static Tensor addmm(const Replay& r) {
    return plus(product(r, operand_in_call_dtype(r, "mat1"), operand_in_call_dtype(r, "mat2")),
                operand_in_call_dtype(r, "input"), r.arguments.real("alpha"), r.arguments.real("beta"));
  }

  static Tensor baddbmm(const Replay& r) {
    return plus(product(r, operand_in_call_dtype(r, "batch1"), operand_in_call_dtype(r, "batch2")),
                operand_in_call_dtype(r, "input"), r.arguments.real("alpha"), r.arguments.real("beta"));
  }

  static Tensor outer(const Replay& r) {
    return product(r, operand_in_call_dtype(r, "input").unsqueezed(1),
                   operand_in_call_dtype(r, "other").unsqueezed(0));
  }

  /// The gradient of one argument of a linear layer, or of a product of equal batches.
  static Tensor gradient(const Replay& r) {
    const std::string argument = r.arguments.text("wrt");
    const Tensor g = operand_in_call_dtype(r, "grad_output");
    if (r.op.forward == "linear") {
      const Tensor rows = as_matrix(g);
      if (r.arguments.tensor("weight").rank() != 2 ||
          (argument == "bias" && element_count(r.shape) != g.extent(-1)))
        decline("no expression for this shape of weight or bias");
      if (argument == "input") return product(r, rows, operand_in_call_dtype(r, "weight"));
      return product(r, rows.transposed(),
                     argument == "bias" ? Tensor::scalar(g.dtype(), 1).expanded({rows.extent(0), 1})
                                        : as_matrix(operand_in_call_dtype(r, "input")));
    }
    const Tensor other = operand_in_call_dtype(r, argument == "input" ? "other" : "input");
    if (other.rank() < 2 || rank_of(r.shape) < 2 || without_last(r.shape, 2) != without_last(g.shape(), 2))
      decline("no expression for vectors or broadcast batches");
    return argument == "input" ? product(r, g, other.transposed()) : product(r, other.transposed(), g);
  }

  template <int kDimensions>
  static Tensor convolution(const Replay& r) {
    Convolution c(r.arguments, kDimensions);
    c.input = operand_in_call_dtype(r, "input").reshaped(c.input.shape());
    const Tensor weight = operand_in_call_dtype(r, "weight");
    const Windows windows = convolution_windows(c);
    const Index filters = weight.extent(0) / c.groups;
    const Shape& taps = windows.offsets[2];
    const Shape& places = windows.offsets[3];
    memory::Vector<T> storage(taps.size() * places.size());
    Eigen::Map<Rows<T>> patches(storage.data(), std::ssize(taps), std::ssize(places));
    Tensor y = blank_result(r);
    for (Index i = 0; i < c.input.extent(0) * c.groups; ++i) {
      const T* first =
          elements<T>(windows.base) + windows.offsets[0][i / c.groups] + windows.offsets[1][i % c.groups];
      patches = Rows<T>::NullaryExpr(patches.rows(), patches.cols(), [&](Index tap, Index place) {
        return first[taps[tap] + places[place]];
      });
      multiply(writable_matrix<T>(y, filters, patches.cols(), i),
               matrix<T>(weight, filters, patches.rows(), i % c.groups),
               In(patches.data(), patches.rows(), patches.cols()));
    }
    if (!r.arguments.has("bias")) return y;
    return plus(
        y, per_channel(r.arguments, "bias", weight.extent(0), kDimensions).tensor()->converted(y.dtype()));
  }

  static Tensor attention(const Replay& r) {
    const Arguments& a = r.arguments;
    Shape batch = without_last(r.shape, 2);
    const Tensor q = stacked(operand_in_call_dtype(r, "query"), batch);
    const Tensor key = operand_in_call_dtype(r, "key");
    const Index queries = q.extent(-2);
    const Index keys = key.extent(-2);
    const Index sharing =
        !batch.empty() && key.rank() > 2 && key.extent(-3) > 1 ? batch.back() / key.extent(-3) : 1;
    std::optional<Tensor> mask;
    if (a.has("attn_mask")) {
      Shape shape = batch;
      shape.insert(shape.end(), {queries, keys});
      mask = (is_float(a.tensor("attn_mask").dtype()) ? operand_in_call_dtype(r, "attn_mask")
                                                      : a.tensor("attn_mask"))
                 .expanded(shape)
                 .contiguous();
    }
    if (!batch.empty()) batch.back() /= sharing;
    const Tensor k = stacked(key.transposed(), batch);
    const Tensor v = stacked(operand_in_call_dtype(r, "value"), batch);
    const T scale = number<T>(a.has("scale") ? a.real("scale") : 1 / std::sqrt(q.extent(-1)));
    const T hidden = number<T>(-std::numeric_limits<double>::infinity());

    Tensor y = blank_result(r);
    memory::Vector<T> storage(queries * keys);
    Eigen::Map<Rows<T>> scores(storage.data(), queries, keys);
    for (Index head = 0; head < element_count(batch) * sharing; ++head) {
      multiply({scores.data(), queries, keys}, matrix<T>(q, queries, q.extent(-1), head),
               matrix<T>(k, q.extent(-1), keys, head / sharing));
      scores *= scale;
      if (mask && is_float(mask->dtype())) scores += matrix<T>(*mask, queries, keys, head);
      for (Index i = 0; i < queries && keys > 0; ++i) {
        Eigen::Map<Column<T>> row(scores.data() + i * keys, keys);
        for (Index j = 0; j < keys; ++j) {
          if (mask && !is_float(mask->dtype()) && mask->at((head * queries + i) * keys + j) == 0)
            row[j] = hidden;
        }
        if (a.flag("is_causal") && i + 1 < keys) row.tail(keys - i - 1) = hidden;
        const T peak = row.maxCoeff();
        row = (row - peak).exp();
        row /= row.sum();
        if (peak == hidden) row.setZero();
      }
      multiply(writable_matrix<T>(y, queries, v.extent(-1), head), In(scores.data(), queries, keys),
               matrix<T>(v, keys, v.extent(-1), head / sharing));
    }
    return y;
  }

  static Kernels kernels() {
    return {{"linear", linear},
            {"matmul", matmul},
            {"mm", matmul},
            {"bmm", matmul},
            {"addmm", addmm},
            {"baddbmm", baddbmm},
            {"outer", outer},
            {"linear_backward", gradient},
            {"matmul_backward", gradient},
            {"mm_backward", gradient},
            {"bmm_backward", gradient},
            {"conv3d", convolution<3>},
            {"conv1d", convolution<1>},
            {"conv2d", convolution<2>},
            {"scaled_dot_product_attention", attention}};
  }
};

}  // namespace

Kernels product_kernels(DType dtype) { return kernels_for<Products>(dtype); }

}  // namespace opcheck::eigen
