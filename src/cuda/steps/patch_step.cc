// Convolutions on the patch kernel.
#include <fmt/ranges.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/wgmma.h"
#include "cuda/steps/window.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// The convolution's outputs that are needed: pooling may leave a last row or column out.
Pair needed_outputs(const LayerScope& scope) {
  Shape sizes = scope.note.patch->window.output;
  for (int axis = 0; scope.note.pool && axis < 2; ++axis)
    sizes[axis] = std::min(sizes[axis], 2 * scope.note.pool->window.output[axis]);
  return pair_of(sizes);
}

int64_t patch_tiles(const LayerScope& scope, int blocks) {
  const Pair outputs = needed_outputs(scope);
  return scope.note.patch->window.batch * ceil_div(outputs.y, int64_t{8} * blocks) * ceil_div(outputs.x, 8);
}

/// Whether threads that would have no columns take half of the rows instead.
bool has_twins(const LayerScope& scope) {
  return scope.note.patch->has_spare_columns() && !scope.note.pool && !scope.note.sums;
}

StemForm stem_form(const LayerScope& scope) { return {window_of(*scope.note.stem)}; }

int patch_shared_bytes(const LayerScope& scope, int blocks) {
  const PatchForm& form = *scope.note.patch;
  return form.shared_bytes(blocks) + (scope.note.stem ? stem_form(scope).shared_bytes(form, blocks) : 0);
}

void describe_stem(LayerScope& scope, Draft<PatchParams>& draft) {
  const StemForm stem = stem_form(scope);
  const Window& window = stem.window;
  draft.add_code(
      fmt::format("struct Stem {{\n  static constexpr int kChannels = {}, kKernelY = {}, kKernelX = {}, kStrideY = {}, "
                  "kStrideX = {};\n}};\n",
                  window.input_channels, window.kernel[0], window.kernel[1], window.strides[0], window.strides[1]));
  const DType element = scope.note.patch->element;
  draft.define_type("StemFactor", element);
  draft.add_code(wgmma_code(static_cast<int>(window.output_channels), element, {.a_in_registers = true}));
  draft.add_expression("Source", draft.p.source.io, scope.prologue(), scope.fast_math());
  ExpressionSpec epilogue = scope.epilogue_of(*scope.note.stem);
  epilogue.vector = 8;
  draft.add_expression("StemEpilogue", draft.p.stem, epilogue, true);
  draft.point(draft.p.stem_weights,
              scope.add_constant(patch_weights(scope.schedule, *scope.note.stem, stem.packing(element))));
  draft.p.source.input = pair_of(window.input);
  draft.p.source.pad = pair_of(window.pad_begin);
}

void describe_pieces(LayerScope& scope, Draft<PatchParams>& draft) {
  const PatchForm& form = *scope.note.patch;
  const bool is_whole = scope.has_input(0);
  const std::vector<Pair> shifts = is_whole ? std::vector{Pair()} : scope.note.piece_shifts;
  std::vector<int64_t> arguments;
  for (size_t i = 0; i < shifts.size(); ++i) {
    const int slot = scope.layer.inputs[is_whole ? 0 : Note::kPrologueInputs + i];
    const int64_t channels = is_whole ? form.window.input_channels : scope.schedule.slot(slot).shape.back();
    PatchParams::Piece& piece = draft.p.pieces[i];
    draft.point(piece.x, scope.address(slot));
    piece.pixel_bytes = static_cast<int>(scope.pitch(slot) * size_of(form.element));
    arguments.insert(arguments.end(),
                     {channels * static_cast<int64_t>(size_of(form.element)), shifts[i].y, shifts[i].x});
  }
  draft.add_code(fmt::format("#define PIECES {}\n", fmt::join(arguments, ", ")));
}

Launch patch_launch(LayerScope& scope, int blocks) {
  const PatchForm& form = *scope.note.patch;
  const Window& window = form.window;
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = 8;

  Draft<PatchParams> draft(scope);
  PatchParams& p = draft.p;
  draft.define_type("Element", form.element);
  draft.define_type("Accumulator", is_8bit(form.element) ? DType::int32 : DType::float32);
  const int row_bytes = epilogue.operand_bytes(true);
  // Four warpgroups leave too few registers for a residual beside a depthwise convolution.
  const int warpgroups = form.warpgroups(blocks) - (scope.note.depthwise && row_bytes > 0 ? 1 : 0);
  const bool is_stored = !form.from_source && !scope.note.stem && !scope.note.depthwise;
  const int shared_bytes = patch_shared_bytes(scope, blocks);
  const int with_second_patches = shared_bytes + warpgroups * form.planes * form.plane_bytes(blocks);
  const bool has_two = is_stored && with_second_patches <= scope.options.target.shared_bytes;
  draft.define("WARPGROUPS", warpgroups);
  draft.define("PATCHES", has_two ? 2 : 1);
  const bool has_early_rows = is_stored && row_bytes > 0 && blocks * form.columns * row_bytes <= 128;
  draft.define("EARLY_ROWS", has_early_rows);
  const int early_registers = has_early_rows ? blocks * form.columns * row_bytes / 8 : 0;
  const int kept_registers = form.columns * (8 * blocks + epilogue.operand_bytes(false)) / 16 + early_registers;
  draft.define("KEEPS_COLUMNS", is_stored && form.passes == 1 && !scope.note.sums && kept_registers <= 72);
  draft.define("SUMS", scope.note.sums);
  if (scope.note.sums) {
    draft.point(p.sums, scope.address(scope.layer.outputs[1]));
    p.sum_parts = static_cast<int>(scope.schedule.slot(scope.layer.outputs[1]).shape[2]);
  }
  draft.define("TWINS", has_twins(scope));
  draft.define("BLOCKS", blocks);
  draft.define("COLUMNS", form.columns);
  draft.define("CHANNELS", form.channels);
  draft.define("FOLDED_ROWS", form.folded_rows);
  draft.define("ROW_STEP", form.row_step());
  draft.define("TAPS_Y", form.taps.y);
  draft.define("TAPS_X", form.taps.x);
  draft.define("STRIDE_Y", window.strides[0]);
  draft.define("STRIDE_X", window.strides[1]);
  draft.define("PLANES", form.planes);
  draft.define("PLANE_BYTES", form.plane_bytes(blocks));
  const std::optional<Stack>& stack = scope.note.gemm->stack;
  p.stack = stack.value_or(Stack());
  draft.define("STACKED_SLICES",
               stack ? form.channels * static_cast<int>(size_of(form.element)) / stack->slice_bytes : 0);
  draft.define("POOL", scope.note.pool_kind());
  draft.define("INPUT", scope.note.stem ? 3 : scope.note.depthwise ? 2 : form.from_source);
  draft.add_code(wgmma_code(form.columns, form.element));
  draft.add_expression("Epilogue", p.io, epilogue, true);
  if (const std::optional<Layer>& depthwise = scope.note.depthwise) {
    describe_window(scope, *depthwise, window_tiles(scope, *depthwise).back(), draft, p.source);
  } else if (scope.note.stem) {
    describe_stem(scope, draft);
  } else if (form.from_source) {
    draft.add_expression("Source", p.source.io, scope.prologue(), scope.fast_math());
  } else {
    describe_pieces(scope, draft);
  }
  draft.point(p.weights, scope.add_constant(patch_weights(scope.schedule, scope.layer, form)));
  p.input = pair_of(window.input);
  p.pad = pair_of(window.pad_begin);
  p.unpooled = needed_outputs(scope);
  p.output = pair_of({epilogue.shape[1], epilogue.shape[2]});
  p.tiles = static_cast<int>(patch_tiles(scope, blocks));
  p.tiles_y = divisor(ceil_div(p.unpooled.y, int64_t{8} * blocks));
  p.tiles_x = divisor(ceil_div(p.unpooled.x, 8));
  p.passes = form.passes;
  p.backwards = scope.runs_backwards();
  p.fill = input_zero_point(scope.schedule, scope.layer);
  return draft.finish("patch.cu", std::min(p.tiles, scope.options.plan.units), 128 * warpgroups,
                      has_two ? with_second_patches : shared_bytes);
}

/// In microseconds, on the scale of the matrix kernel's estimates. Shared memory bounds the products.
double patch_estimate(const LayerScope& scope, int blocks) {
  const Description& speeds = scope.speeds();
  const PatchForm& form = *scope.note.patch;
  const int patch_bytes = form.planes * form.plane_bytes(blocks);
  const double finishing = blocks * form.passes * form.columns * 3.0;
  // Loads and stores pass through the same memory.
  const double tile_start = is_8bit(form.element) ? speeds.patch.integer_tile_start : speeds.patch.tile_start;
  const double products = tile_start + blocks * form.passes * form.steps() * (64.0 + form.columns) / 3.4 +
                          patch_bytes / speeds.patch.shared_bytes + (scope.note.pool ? 0 : finishing);
  double loading = patch_bytes / speeds.patch.loaded_bytes;
  // A thread that reads an expression for more than three cells falls far behind.
  if (form.from_source || scope.note.stem)
    loading += form.from_source && form.plane_bytes(blocks) > 3 * 128 * 16 ? 2000 : 500;
  // For a depthwise input, a thread takes about 32 of the patch's elements at a time.
  if (scope.note.depthwise) loading = 900.0 * static_cast<double>(ceil_div(int64_t{blocks} * form.channels, 64)) + 200;
  const auto rounds = static_cast<double>(ceil_div(patch_tiles(scope, blocks), scope.options.plan.units));
  const double first = speeds.patch.start + form.weight_bytes() / speeds.patch.weight_bytes + loading + finishing;
  const Window& window = form.window;
  const int64_t bytes =
      window.batch * element_count(window.input) * window.input_channels * static_cast<int64_t>(size_of(form.element)) +
      static_cast<int64_t>(bytes_of(scope.output()));
  return speeds.microseconds(rounds * speeds.overlapped(products, finishing + loading), bytes, first,
                             scope.options.plan.units);
}

Offers patch_offers(LayerScope& scope) {
  Offers offers;
  for (const int blocks : {1, 2}) {
    if (scope.note.sums && blocks != scope.note.patch->summing_blocks(scope.options.target)) continue;
    if (patch_shared_bytes(scope, blocks) > scope.options.target.shared_bytes) break;
    if (blocks * scope.note.patch->columns > 128) break;  // The sums would not fit the registers.
    offers.push_back({fmt::format("patch {}x8", 8 * blocks), patch_estimate(scope, blocks),
                      [&scope, blocks] { return std::vector{patch_launch(scope, blocks)}; }});
  }
  return offers;
}

}  // namespace

void add_patch_kernels(Kernels& table) {
  table.push_back({
      .name = "patch",
      .summary =
          "On Hopper, 16-bit and 8-bit convolutions whose weights fit in shared memory, with the layer before them",
      .takes = [](const Schedule&, const Layer&, const Note& note) { return note.patch.has_value(); },
      .offers = patch_offers,
      .example =
          [](Example& e) {
            return relu(conv(e.picture(3), e.weights({e.size(1, 70), 3, 3, 3})));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
