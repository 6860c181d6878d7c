// First convolutions that halve their pictures.
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

constexpr int kPassColumns = 32;

bool takes_halving(const Schedule& /*schedule*/, const Layer& /*layer*/, const Note& note) {
  if (!note.patch || !note.patch->from_source || note.stem || note.pool || note.sums) return false;
  const Window& window = note.patch->window;
  return window.strides == Shape{2, 2} && std::ranges::max(window.kernel) <= 4 && window.input_channels <= 4 &&
         window.output_channels <= int64_t{2} * kPassColumns;
}

PatchForm cell_form(const LayerScope& scope) {
  PatchForm form = *scope.note.patch;
  form.folded_rows = 2;
  form.planes = static_cast<int>(ceil_div(4 * form.window.input_channels * size_of(form.element), 16));
  form.taps = {2, 2};
  form.columns = kPassColumns;
  form.passes = static_cast<int>(ceil_div(form.window.output_channels, kPassColumns));
  return form;
}

int64_t tile_count(const Window& window) {
  return window.batch * ceil_div(window.output[0], kHalvingTile.y) * ceil_div(window.output[1], kHalvingTile.x);
}

Launch halving_launch(LayerScope& scope) {
  const PatchForm form = cell_form(scope);
  const Window& window = form.window;
  const ExpressionSpec source = scope.prologue();
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = form.has_spare_columns() ? 4 : 8;

  Draft<PatchParams> draft(scope);
  PatchParams& p = draft.p;
  draft.define_type("Element", form.element);
  draft.define_type("Accumulator", is_8bit(form.element) ? DType::int32 : DType::float32);
  draft.define("CHANNELS", window.input_channels);
  draft.define("PLANES", form.planes);
  const auto loads = std::ranges::count_if(source.operands, &Strided::varies_by_row) * window.input_channels;
  draft.define("AT_ONCE", loads <= 3 ? 2 : 1);
  draft.define("RESIDENT", is_8bit(form.element) || form.has_spare_columns() ? 4 : 3);
  draft.add_expression("Source", p.source.io, source, scope.fast_math());
  draft.add_expression("Epilogue", p.io, epilogue, true);
  draft.point(p.weights, scope.add_constant(patch_weights(scope.schedule, scope.layer, form)));
  p.input = pair_of(window.input);
  p.pad = pair_of(window.pad_begin);
  p.output = pair_of(window.output);
  p.tiles = static_cast<int>(tile_count(window));
  p.tiles_y = divisor(ceil_div(p.output.y, kHalvingTile.y));
  p.tiles_x = divisor(ceil_div(p.output.x, kHalvingTile.x));
  p.passes = form.passes;
  p.backwards = scope.runs_backwards();
  p.fill = input_zero_point(scope.schedule, scope.layer);
  return draft.finish("halving.cu", p.tiles);
}

Offers halving_offers(LayerScope& scope) {
  const Description& speeds = scope.speeds();
  const PatchForm& form = *scope.note.patch;
  const Window& window = form.window;
  const auto rounds = static_cast<double>(ceil_div(tile_count(window), scope.options.plan.units));
  const auto columns = static_cast<double>(form.has_spare_columns() ? 16 : round_up(window.output_channels, 32));
  const auto bytes = static_cast<int64_t>(bytes_of(scope.output()) +
                                          4 * window.batch * window.input_channels * element_count(window.input));
  const double estimate = speeds.microseconds(rounds * (speeds.halving.tile + speeds.halving.column * columns), bytes,
                                              speeds.halving.start, scope.options.plan.units);
  return {{"", estimate, [&scope] { return std::vector{halving_launch(scope)}; }}};
}

}  // namespace

void add_halving_kernels(Kernels& table) {
  table.push_back({
      .name = "halving",
      .summary = "On Hopper, 16-bit and 8-bit first convolutions of stride 2, with up to 4x4 taps and 64 outputs",
      .takes = takes_halving,
      .offers = halving_offers,
      .example =
          [](Example& e) {
            return relu(conv(e.picture(3), e.weights({e.size(1, 64), 3, 3, 3}), {}, {.strides = {2}, .pads = {1}}));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
