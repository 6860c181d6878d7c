// Two dense layers in one kernel.
#include <fmt/core.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/wgmma.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// As many as leave each thread the registers for its sums, its row of the input and its operands.
int warpgroups_for(LayerScope& scope) {
  const auto& [first, second, side, side_operand] = *scope.note.tandem;
  ExpressionSpec epilogue = scope.epilogue_of(first.layer);
  epilogue.vector = 8;
  const int registers = second.form.group_b_rows() / 2 + first.form.group_channels * first.form.element_bytes() / 8 +
                        Tandem::kPassColumns / 8 * epilogue.operand_bytes(true) +
                        (side ? side->form.group_channels / 8 + 24 : 0);
  return registers <= 64 ? 4 : registers <= 90 ? 3 : 2;
}

Launch tandem_launch(LayerScope& scope) {
  const auto& [first, second, side, side_operand] = *scope.note.tandem;
  const bool stores_first = scope.layer.outputs.size() > 1;
  const int warpgroups = warpgroups_for(scope);
  Draft<TandemParams> draft(scope);
  TandemParams& p = draft.p;
  draft.define_type("Element", first.form.element);
  draft.define_type("Accumulator", is_8bit(first.form.element) ? DType::int32 : DType::float32);
  draft.define("DEPTH", first.form.group_channels);
  draft.define("WIDTH", first.form.group_columns);
  draft.define("COLUMNS", second.form.group_b_rows());
  draft.define("PASS_COLUMNS", Tandem::kPassColumns);
  draft.define("STORES_FIRST", stores_first);
  draft.define("WARPGROUPS", warpgroups);
  draft.define("NORM", first.norm.kind());
  draft.add_code(fmt::format("namespace first_layer {{\n{}}}\nnamespace second_layer {{\n{}}}\n",
                             wgmma_code(Tandem::kPassColumns, first.form.element, {.a_in_registers = true}),
                             wgmma_code(second.form.group_b_rows(), second.form.element, {.a_in_registers = true})));
  const auto describe = [&](std::string_view name, Tandem::Part part, Io& io, TandemParams::Matrix& weights) {
    ExpressionSpec epilogue = scope.epilogue_of(part.layer);
    epilogue.vector = part.form.lane_columns =
        &io != &p.second ? 16 / part.form.element_bytes() : lane_columns_for(part.form, epilogue);
    draft.add_expression(name, io, epilogue, true);
    draft.point(weights.data,
                scope.add_constant(packed_weights(scope.schedule, part.layer, part.form, false, part.norm)));
    weights.pitch = part.form.depth_bytes();
  };
  const auto describe_input = [&](const Tandem::Part& part, TandemParams::Matrix& x) {
    draft.point(x.data, scope.address(part.layer.inputs[0]));
    x.pitch = static_cast<int>(scope.pitch(part.layer.inputs[0])) * part.form.element_bytes();
  };
  describe("First", first, p.io, p.first_weights);
  describe("Second", second, p.second, p.second_weights);
  describe_input(first, p.x);
  draft.define("SIDE_DEPTH", side ? side->form.group_channels : 0);
  if (side) {
    draft.add_code(fmt::format("#define SIDE_OPERAND operand{}\nnamespace side_layer {{\n{}}}\n", side_operand,
                               wgmma_code(Tandem::kPassColumns, side->form.element, {.a_in_registers = true})));
    describe("Side", *side, p.side, p.side_weights);
    describe_input(*side, p.side_x);
  }
  p.rows = first.form.images * first.form.output.y * first.form.output.x;
  p.tiles = static_cast<int>(ceil_div(p.rows, 64));
  p.backwards = scope.runs_backwards();
  p.epsilon = static_cast<float>(first.norm.epsilon.value_or(0));
  return draft.finish("tandem.cu", std::min(p.tiles, scope.options.plan.units), 128 * warpgroups,
                      scope.note.tandem->shared_bytes());
}

}  // namespace

void add_tandem_kernels(Kernels& table) {
  table.push_back({
      .name = "tandem",
      .summary = "On Hopper, a dense layer or pointwise convolution that widens many rows, and the one that narrows "
                 "them again",
      .takes = [](const Schedule&, const Layer&, const Note& note) { return note.tandem.has_value(); },
      .offers = one_launch<tandem_launch>,
      .example =
          [](Example& e) {
            const int64_t width = 64 * e.size(1, 3);
            const Value rows = matmul(e.input({e.size(67600, 68000), 1}), e.weights({1, 32}));
            return matmul(relu(matmul(rows, e.weights({32, width}))), e.weights({width, e.size(5, 20)}));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
