// Small products of two activations, which read their factors in any layout and type.
#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// Over [..., lines, depth].
ExpressionSpec factor_of(LayerScope& scope, size_t side, int64_t lines) {
  if (const std::optional<Layer>& repack = scope.note.repacks[side]) return scope.of(*repack).repacked();
  const int slot = scope.layer.inputs[Note::kPrologueInputs + side];
  const GemmForm& form = *scope.note.gemm;
  return reading({form.batches * lines, form.group_channels},
                 {scope.address(slot), form.element, {scope.pitch(slot), 1}});
}

Launch small_product_launch(LayerScope& scope) {
  using Params = SmallProductParams;
  const GemmForm& form = *scope.note.gemm;
  Draft<Params> draft(scope);
  Params& p = draft.p;
  p.rows = form.output.x / form.batches;
  p.columns = form.group_columns;
  p.depth = form.group_channels;
  p.down = divisor(ceil_div(p.rows, Params::kSide));
  p.across = divisor(ceil_div(p.columns, Params::kSide));
  draft.define_type("Element", form.element);
  for (size_t side = 0; side < 2; ++side) {
    ExpressionSpec factor = factor_of(scope, side, side == 0 ? p.rows : p.columns);
    const Shape& strides = factor.operands[0].strides;
    const bool is_turned = strides.back() != 1;
    Shape axes = axis_range(0, rank_of(factor.shape));
    if (is_turned) std::swap(axes.end()[-2], axes.back());
    factor.permute(axes);
    factor.vector = Params::kVector;
    draft.define(side == 0 ? "LEFT_TURNED" : "RIGHT_TURNED", is_turned);
    draft.add_expression(side == 0 ? "Left" : "Right", side == 0 ? p.left : p.right, factor);
  }
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = epilogue.dividing_vector(2);
  draft.add_expression("Epilogue", p.io, epilogue, true);
  return draft.finish("small_product.cu", int64_t{form.batches} * p.down.value * p.across.value, Params::kThreads,
                      size_of(form.element) * 2 * Params::kPanelElements);
}

}  // namespace

void add_small_product_kernels(Kernels& table) {
  table.push_back({
      .name = "small product",
      .summary = "Small 16-bit products of two activations that would need a copy of a factor",
      .takes = [](const Schedule&, const Layer&, const Note& note) { return !note.repacks.empty(); },
      .offers = one_launch<small_product_launch>,
      .example =
          [](Example& e) {
            const int64_t depth = 4 * e.size(1, 80);
            return relu(matmul(e.input({2, e.size(1, 90), depth}), e.input({2, depth, 4 * e.size(1, 30)})));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
