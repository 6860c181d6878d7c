// The matrix products that the tensor cores do not take.
#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// The first factor or the second, less its zero point, over `shape`: [..., m or n, depth].
ExpressionSpec factor_of(LayerScope& scope, size_t side, const Shape& shape, DType accumulator) {
  ExpressionSpec spec{shape};
  for (size_t position = side; position < 4 && scope.has_input(position); position += 2) {
    Strided tensor = scope.strided(scope.layer.inputs[position], Shape(shape.size()));
    // A vector runs along the depth if it is a factor, and across it if it holds zero points.
    const bool is_vector = scope.input(position).shape.size() == 1;
    if (is_vector ? position >= 2 : side == 1) std::swap(tensor.strides.end()[-2], tensor.strides.back());
    spec.expression.push_back({Function::operand, accumulator, {static_cast<int>(spec.operands.size()), -1, -1}});
    spec.operands.push_back(tensor);
  }
  if (spec.operands.size() == 2) spec.expression.push_back({Function::sub, accumulator, {0, 1, -1}});
  return spec;
}

Launch dot_launch(LayerScope& scope) {
  constexpr int kRows = 16;
  constexpr int kColumns = 32;
  const DType accumulator =
      scope.layer.get<work::Product>().integer ? DType::int32 : computed_type(scope.input(0).dtype);
  // A vector is a matrix of one row on the left, and of one column on the right.
  Shape a = scope.input(0).shape;
  Shape b = scope.input(1).shape;
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  const Shape matrices = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  const auto with_lines = [&](int64_t lines) {
    Shape shape = matrices;
    shape.insert(shape.end(), {lines, a.back()});
    return shape;
  };

  Draft<DotParams> draft(scope);
  DotParams& p = draft.p;
  draft.define_type("Accumulator", accumulator);
  draft.define("ROWS", kRows);
  draft.define("COLUMNS", kColumns);
  draft.add_expression("Left", p.left, factor_of(scope, 0, with_lines(a.end()[-2]), accumulator));
  draft.add_expression("Right", p.right, factor_of(scope, 1, with_lines(b.back()), accumulator));
  draft.add_expression("Epilogue", p.io, scope.epilogue());
  p.rows = static_cast<int>(a.end()[-2]);
  p.columns = static_cast<int>(b.back());
  p.down = divisor(ceil_div(p.rows, kRows));
  p.across = divisor(ceil_div(p.columns, kColumns));
  return draft.finish("dot.cu", element_count(matrices) * p.down.value * p.across.value, kRows * kColumns / 4);
}

}  // namespace

void add_dot_kernels(Kernels& table) {
  table.push_back({
      .name = "dot",
      .summary = "Any matrix product",
      .tier = Tier::general,
      .takes = [](const Schedule&, const Layer& layer,
                  const Note&) { return layer.is<work::Product>() && layer.get<work::Product>().is_matrices(); },
      .offers = one_launch<dot_launch>,
      .example =
          [](Example& e) {
            return add_op(Op::MatMulInteger, {e.input({e.size(1, 30), 9}, DType::uint8), e.input({9, 5}, DType::int8)});
          },
      .takes_epilogue = true,
      .takes_pitch = true,
  });
}

}  // namespace ingot::cuda
