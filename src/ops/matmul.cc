// MatMul, MatMulInteger and Attention.
#include <algorithm>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/panel.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// A product of [batch..., rows, depth] and [batch..., depth, columns], with vectors made matrices.
struct ProductShape {
  ProductShape(const Shape& a, const Shape& b) {
    INGOT_CHECK(!a.empty() && !b.empty(), invalid_argument, "a scalar cannot be a factor; the shapes are {} and {}",
                to_string(a), to_string(b));
    if (a.size() > 1) rows = a.end()[-2];
    if (b.size() > 1) columns = b.back();
    depth = b.size() > 1 ? b.end()[-2] : b[0];
    INGOT_CHECK(sizes_agree(a.back(), depth), invalid_argument, "cannot multiply {} by {}: {} columns meet {} rows",
                to_string(a), to_string(b), a.back(), depth);
    if (b.size() == 2) {
      result = a;
      result.back() = columns;
      return;
    }
    result = broadcast(batch_of(a), batch_of(b));
    if (a.size() > 1) result.push_back(rows);
    if (b.size() > 1) result.push_back(columns);
  }

  static Shape batch_of(const Shape& factor) { return {factor.begin(), factor.end() - std::min(rank_of(factor), 2)}; }

  Shape result;
  int64_t rows = 1, depth = 1, columns = 1;
};

template <class Wide>
void multiply_matrices(Inputs inputs, Tensor& y) {
  const ProductShape shape(inputs[0].shape(), inputs[1].shape());
  const int64_t depth = shape.depth;
  Wide a_zero = 0;
  CountedVector<Wide> b_zero(shape.columns);
  if (const Tensor zero = optional_input(inputs, 2)) load_lane(zero, {}, &a_zero);
  if (const Tensor zero = optional_input(inputs, 3)) {
    load_lane(zero, {0, shape.columns, zero.size() == 1 ? 0 : 1}, b_zero.data());
  }

  CountedVector<Wide> a(shape.rows * depth);
  CountedVector<PanelRow<Wide>> panel(depth);
  const Shape a_batch = ProductShape::batch_of(inputs[0].shape());
  const Shape b_batch = ProductShape::batch_of(inputs[1].shape());
  const Shape batch = broadcast(a_batch, b_batch);
  Walk walk(batch, {broadcast_strides(a_batch, batch), broadcast_strides(b_batch, batch)});
  for (int64_t matrix = 0; !walk.done(); walk.next(), ++matrix) {
    load_lane(inputs[0], {walk.offset(0) * std::ssize(a), std::ssize(a)}, a.data());
    for (Wide& value : a) value -= a_zero;
    for (int64_t first = 0; first < shape.columns; first += kPanelColumns) {
      const int64_t count = std::min(kPanelColumns, shape.columns - first);
      for (int64_t k = 0; k < depth; ++k) {
        load_lane(inputs[1], {(walk.offset(1) * depth + k) * shape.columns + first, count}, panel[k].data());
        for (int64_t column = 0; column < count; ++column) panel[k][column] -= b_zero[first + column];
      }
      for (int64_t row = 0; row < shape.rows; ++row) {
        store_lane(y, {(matrix * shape.rows + row) * shape.columns + first, count},
                   multiply_panel<Wide>(a.data() + row * depth, panel).data());
      }
    }
  }
}

void run_matmul(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  if (outputs[0].size() == 0) return;
  if (is_float(outputs[0].dtype())) return multiply_matrices<double>(inputs, outputs[0]);
  // Unsigned arithmetic wraps, and has the bits of the signed result.
  multiply_matrices<uint64_t>(inputs, outputs[0]);
}

DTypes matmul_dtypes(const OpQuery& query) {
  INGOT_CHECK(query.dtype(0) != DType::boolean, invalid_argument, "takes numbers, not bool");
  return {common_dtype(query)};
}

Shapes matmul_shapes(const OpQuery& query) {
  const ProductShape shape(query.shape(0), query.shape(1));
  expect_one_element(query, 2, "the zero point of input 0");
  expect_one_or_per_channel(query, 3, shape.columns, "the zero point of input 1");
  return {shape.result};
}

/// [batch..., queries, keys].
Shape score_shape(const OpQuery& query) {
  const Shape& q = query.shape(0);
  Shape k = query.shape(1);
  const Shape& v = query.shape(2);
  INGOT_CHECK(q.size() >= 2 && k.size() >= 2 && v.size() >= 2 && sizes_agree(q.back(), k.back()) &&
                  sizes_agree(k.end()[-2], v.end()[-2]),
              invalid_argument, "queries {}, keys {} and values {} do not fit each other", to_string(q), to_string(k),
              to_string(v));
  std::iter_swap(k.end() - 2, k.end() - 1);
  const Shape scores = ProductShape(q, k).result;
  return query.has(3) ? broadcast(scores, query.shape(3)) : scores;
}

Shapes attention_shapes(const OpQuery& query) { return {ProductShape(score_shape(query), query.shape(2)).result}; }

Ints last_two_swapped(const Shape& shape) {
  Ints order = axis_range(0, rank_of(shape));
  std::iter_swap(order.end() - 2, order.end() - 1);
  return order;
}

std::vector<Value> decompose_attention(const Attributes& attributes, const std::vector<Value>& inputs,
                                       ConstantCache& /*cache*/) {
  Value scores = matmul(inputs[0], transpose(inputs[1], last_two_swapped(inputs[1].shape())));
  if (attr::scale(attributes) != 1) scores = scores * attr::scale(attributes);
  if (inputs.size() > 3 && inputs[3]) {
    const Value& bias = inputs[3];
    scores = scores + bias;
    if (const double bound = attr::hides_from(attributes); bound < 0)
      scores = add_op(Op::Where, {add_op(Op::LessOrEqual, {bias, scalar_like(bias, bound)}), bias, scores});
  }
  Value weights = softmax(scores);
  if (attr::zero_nan(attributes))
    weights = add_op(Op::Where, {add_op(Op::IsNaN, {weights}), scalar_like(weights, 0), weights});
  return {matmul(weights, inputs[2])};
}

void run_attention(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const auto wide = [&](size_t input) { return inputs[input].cast(DType::float64); };
  const Ints swap_last = last_two_swapped(inputs[1].shape());
  Tensor scores =
      evaluate(Op::MatMul, {wide(0), evaluate(Op::Transpose, {wide(1)}, {{attr::permutation, swap_last}})[0]})[0];
  scores = evaluate(Op::Mul, {scores, Tensor::scalar(attr::scale(attributes))})[0];
  if (optional_input(inputs, 3)) {
    // The sum has the tensors' precision, so that a bias of -1e9 swallows a score as it does in an Add.
    const DType dtype = inputs[0].dtype();
    scores = evaluate(Op::Add, {scores.cast(dtype), inputs[3]})[0].cast(DType::float64);
    if (const double bound = attr::hides_from(attributes); bound < 0)
      scores =
          evaluate(Op::Where, {evaluate(Op::LessOrEqual, {wide(3), Tensor::scalar(bound)})[0], wide(3), scores})[0];
  }
  Tensor weights = evaluate(Op::Softmax, {scores})[0];
  if (attr::zero_nan(attributes))
    weights = evaluate(Op::Where, {evaluate(Op::IsNaN, {weights})[0], Tensor::scalar(0.0), weights})[0];
  convert_into(evaluate(Op::MatMul, {weights, wide(2)})[0], outputs[0]);
}

template <bool kInteger>
Work matmul_work(const OpQuery& query) {
  const ProductShape shape(query.shape(0), query.shape(1));
  return {work::Product{.integer = kInteger, .constant_weights = are_constants(query, 1) && query.shape(1).size() == 2},
          2 * static_cast<double>(element_count(shape.result)) * static_cast<double>(shape.depth)};
}

Work attention_work(const OpQuery& query) {
  return {work::Attention{attr::scale(query.attributes), attr::zero_nan(query.attributes) != 0,
                          attr::hides_from(query.attributes)},
          2 * static_cast<double>(element_count(score_shape(query))) *
              static_cast<double>(query.shape(0).back() + query.shape(2).back())};
}

}  // namespace

void add_matmul_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::MatMul,
      .summary = "(a, b): NumPy's matrix product",
      .min_inputs = 2,
      .max_inputs = 2,
      .dtypes = matmul_dtypes,
      .shapes = matmul_shapes,
      .reference = run_matmul,
      .work = matmul_work<false>,
  });
  ops.push_back({
      .id = Op::MatMulInteger,
      .summary = "(a, b, a_zero?, b_zero?): 8-bit matrix product with an exact int32 result",
      .min_inputs = 2,
      .max_inputs = 4,
      .dtypes = integer_product_type,
      .shapes = matmul_shapes,
      .reference = run_matmul,
      .work = matmul_work<true>,
  });
  ops.push_back({
      .id = Op::Attention,
      .summary = "(q, k, v, bias?): softmax(q kᵀ * scale + bias) v; `zero_nan` gives a fully masked row weights of 0, "
                 "and a bias of up to a negative `hides_from` replaces its score",
      .min_inputs = 3,
      .max_inputs = 4,
      .attributes = {{attr::scale, 1.0}, {attr::zero_nan, 0}, {attr::hides_from, 0.0}},
      .dtypes = same_float_type,
      .shapes = attention_shapes,
      .reference = run_attention,
      .work = attention_work,
      .decompose = decompose_attention,
  });
}

}  // namespace ingot
