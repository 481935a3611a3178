// Matrix products, a chunk of the terms at a time.

#include <algorithm>

#include "reference/evaluator.hpp"
#include "reference/sum_error.hpp"

namespace opcheck {
namespace {

constexpr Index kLeastChunkBytes = 1024;
constexpr Index kChunkElements = Index{1} << 16;

/// Up to this many results are followed term by term. For more, a second product gives Σ|t| far sooner.
constexpr Index kMostFollowed = 16;

/// The box of an operand: the result's batch, and these rows and columns.
Box operand_box(const Box& result, const Shape& shape, std::pair<Index, Index> rows,
                std::pair<Index, Index> columns) {
  Box box = result.projected(shape);
  std::tie(box.start[box.rank - 2], box.extent[box.rank - 2]) = rows;
  std::tie(box.start[box.rank - 1], box.extent[box.rank - 1]) = columns;
  return box;
}

/// Where, in the tile of `operand`, the matrix lies that the result's `element` is made from.
Index matrix_offset(const Box& operand, const Box& result, const Box& element) {
  const PerAxis strides = operand.strides();
  Index offset = 0;
  for (int axis = 0, own = result.rank - operand.rank; axis < operand.rank - 2; ++axis, ++own) {
    if (operand.extent[axis] > 1) offset += (element.start[own] - result.start[own]) * strides[axis];
  }
  return offset;
}

}  // namespace

struct Evaluator::ProductChunk {
  Box result, a_box, b_box;
  Tile a, b;
  Product shape;

  /// Calls visit(offset in the result, in a, in b) for each matrix of the batch.
  template <class Visit>
  void for_each_matrix(Visit visit) const {
    for (Index at = 0, count = result.size(); at < count; at += shape.rows * shape.columns) {
      const Box element = result.element(at);
      visit(at, matrix_offset(a_box, result, element), matrix_offset(b_box, result, element));
    }
  }

  void follow(const Evaluator& evaluator, std::vector<SerialSum>& sums) const {
    const std::vector<double> left = evaluator.doubles(a.value, a_box.size());
    const std::vector<double> right = evaluator.doubles(b.value, b_box.size());
    const Index term_stride = shape.b_transposed ? 1 : shape.columns;
    const Index column_stride = shape.b_transposed ? shape.terms : 1;
    for_each_matrix([&](Index at, Index a_at, Index b_at) {
      for (Index i = 0; i < shape.rows * shape.columns; ++i) {
        const double* row = &left[a_at + i / shape.columns * shape.terms];
        const double* column = &right[b_at + i % shape.columns * column_stride];
        SerialSum sum = sums[at + i];
        for (Index k = 0; k < shape.terms; ++k)
          sum.add(evaluator.model_, row[k] * column[k * term_stride], 0);
        sums[at + i] = sum;
      }
    });
  }
};

Evaluator::ProductChunk Evaluator::product_chunk(const Step& step, const Box& box, Index first_term,
                                                 Index terms) {
  const Node& node = *step.node;
  const std::pair rows(box.start[box.rank - 2], box.extent[box.rank - 2]);
  const std::pair columns(box.start[box.rank - 1], box.extent[box.rank - 1]);
  const std::pair depth(first_term, terms);
  const Box a = operand_box(box, node.inputs[0]->shape, rows, depth);
  const Box b = node.b_transposed ? operand_box(box, node.inputs[1]->shape, columns, depth)
                                  : operand_box(box, node.inputs[1]->shape, depth, columns);
  return {box,
          a,
          b,
          evaluate(step.inputs[0], a),
          evaluate(step.inputs[1], b),
          Product{nullptr, nullptr, nullptr, nullptr, node.b_transposed, rows.second, columns.second, terms}};
}

void Evaluator::multiply_add(const ProductChunk& chunk, const Buffer& a, const Buffer& b,
                             const Buffer& result, const Buffer& magnitude) const {
  chunk.for_each_matrix([&](Index at, Index a_at, Index b_at) {
    Product product = chunk.shape;
    product.result = result.get() + at * width_;
    product.magnitude = magnitude ? magnitude.get() + at * width_ : nullptr;
    product.a = a.get() + a_at * width_;
    product.b = b.get() + b_at * width_;
    arithmetic_.multiply_add(product);
  });
}

Buffer Evaluator::magnitudes(const Buffer& values, const Box& box) const {
  Buffer out = allocate(box.size());
  arithmetic_.unary(Unary::abs, out.get(), values.get(), box.size());
  return out;
}

/// Operands' errors reach the result as e(a)·|b| + |a|·e(b).
void Evaluator::carry_errors(const ProductChunk& chunk, Buffer& carried) const {
  if (!chunk.a.error && !chunk.b.error) return;
  if (!carried) carried = zeros(chunk.result.size());
  if (chunk.a.error)
    multiply_add(chunk, chunk.a.error, magnitudes(chunk.b.value, chunk.b_box), carried, nullptr);
  if (chunk.b.error)
    multiply_add(chunk, magnitudes(chunk.a.value, chunk.a_box), chunk.b.error, carried, nullptr);
}

Tile Evaluator::contract(const Step& step, const Box& box) {
  const Node& node = *step.node;
  const Index count = box.size();
  const Index sides = count / box.extent[box.rank - 1] + count / box.extent[box.rank - 2];
  const Index chunk_terms = is_source(*node.inputs[0])
                                ? std::max(divide_up(kLeastChunkBytes, width_), kChunkElements / sides)
                                : node.terms;

  const bool thorough = computation_.setting().thorough;
  const Buffer result = zeros(count);
  std::vector<SerialSum> serial(rounds() && thorough && count <= kMostFollowed ? count : 0);
  const Buffer magnitude = rounds() && serial.empty() ? zeros(count) : nullptr;
  Buffer carried;
  for (Index first = 0; first < node.terms; first += chunk_terms) {
    const ProductChunk chunk = product_chunk(step, box, first, std::min(chunk_terms, node.terms - first));
    multiply_add(chunk, chunk.a.value, chunk.b.value, result, thorough ? nullptr : magnitude);
    if (thorough && magnitude)
      multiply_add(chunk, magnitudes(chunk.a.value, chunk.a_box), magnitudes(chunk.b.value, chunk.b_box),
                   magnitude, nullptr);
    carry_errors(chunk, carried);
    if (!serial.empty()) chunk.follow(*this, serial);
  }

  if (serial.empty()) return {result, quick_sum_error(node, result, magnitude, carried, count)};
  std::vector<double> errors = doubles(carried, count);
  for (Index i = 0; i < count; ++i) errors[i] += serial[i].error(model_, node.tensor_core);
  return {result, from_doubles(errors)};
}

}  // namespace opcheck
