#include "cuda/steps/gemm_launcher.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/wgmma.h"

namespace ingot::cuda {

GemmLauncher::GemmLauncher(const LayerScope& scope, const GemmForm& form, const ActivationStrides& strides)
    : scope_(scope), form_(form) {
  describe_windows(strides);
  work_.exact_fp32 = form_.element == DType::float32 && scope.layer.factors != Format::tf32;
  work_.hopper = scope.options.target.hopper && !work_.exact_fp32 && form_.batches == 0 && suits_copy_engine();
  describe_work();
  describe_sliding();
}

void GemmLauncher::describe(LaunchDraft& draft, GemmParams& p, const GemmTile& tile, const Address& a, const Address& b,
                            int64_t first_row) const {
  p = params_;
  p.first_row = static_cast<int>(first_row);
  p.rows = static_cast<int>(first_row + tile.launch_rows);
  p.output_width = divisor(tile.slide.taps > 1 ? work_.sliding_width : output_.x);
  p.tiles_per_group = divisor(ceil_div(form_.group_columns, tile.columns));
  p.column_tiles = divisor(int64_t{p.tiles_per_group.value} * form_.groups);
  p.tiles = static_cast<int>(tile.tiles);
  p.stages = tile.stages;
  p.activation_slots = tile.activation_slots;
  p.split = divisor(tile.split);
  p.paired = tile.paired;
  p.pace = pace(tile);
  draft.add_code(fmt::format("constexpr Slide kSlide = {{{}, {}}};\n", tile.slide.taps, tile.slide.stride));
  draft.define_type("Accumulator", is_8bit(form_.element) ? DType::int32 : DType::float32);
  draft.define("TILE_ROWS", tile.rows);
  draft.define("TILE_COLUMNS", tile.columns);
  draft.define("BLOCK_BYTES", work_.block_bytes);
  draft.define("POOL", scope_.note.pool_kind());
  draft.define("STACKED", form_.stack.has_value());
  draft.define("CAN_SPLIT", tile.can_split);
  draft.define("PLACES_ROWS", bool(scope_.note.row_places));
  draft.define("CORRECTS_BORDER", form_.corrects_border);
  draft.define("EARLY_FRAGMENTS", tile.early_fragments);
  draft.define("LANE_COLUMNS", work_.lane_columns);
  draft.define("FRAGMENT_REGISTERS", ceil_div(int64_t{tile.vector(work_)} * work_.row_operand_bytes, 4));
  draft.define("PREFETCH_COLUMNS", tile.prefetch_columns);
  if (work_.hopper) {
    draft.define("WARPGROUPS", tile.down);
    draft.define("TAKE_TURNS", tile.take_turns);
    draft.define("NORM", scope_.note.norm.kind());
    if (work_.measures_rows) draft.define_type("Element", form_.element);
    draft.define("IM2COL", !is_plain_matrix());
    draft.define("ELEMENT_BYTES", form_.element_bytes());
    draft.add_code(wgmma_code(tile.columns, form_.element));
    draft.add_tensor_map(
        p.a_map, activations_map(a, tile.slide.loaded_rows(tile.rows) / (tile.paired ? 2 : 1), p.output_width.value));
    draft.add_tensor_map(p.b_map, weights_map(form_, b, tile.columns));
  } else {
    draft.define_type("Element", form_.element);
    draft.define("STAGES", tile.stages);
    draft.define("WARPS_DOWN", tile.down);
    draft.define("WARPS_ACROSS", tile.across);
    draft.define("EXACT_FP32", work_.exact_fp32);
    draft.add_code(fmt::format("#define LOADER {}\n", form_.batches > 0 ? "RowLoader" : "WindowLoader"));
    draft.point(p.a, a);
    draft.point(p.b, b);
  }
}

Launch GemmLauncher::finish(const LaunchDraft& draft, const GemmTile& tile) const {
  Launch launch =
      draft.finish(work_.hopper ? "gemm_sm90.cu" : "gemm_sm80.cu", tile.blocks, tile.threads, tile.shared_bytes);
  launch.grid[1] = work_.batches;
  launch.cluster = tile.paired ? 2 : tile.split;
  return launch;
}

/// Slices share the cache, where the loads of one queue behind those of the others. The worst bursts come from short
/// launches of small tiles, whose blocks all ask for their weights at once. So on a slice they are spaced out.
/// The rate is from `executors_bench` on an H100, where a lower one costs the slice its own speed.
int GemmLauncher::pace(const GemmTile& tile) const {
  constexpr int kPacedBytesPerCycle = 16;
  constexpr int kMostRounds = 4;
  const bool on_slice = scope_.options.plan.units < scope_.options.target.multiprocessors;
  const bool bursts = tile.down == 1 && tile.tiles <= kMostRounds * tile.blocks;
  return on_slice && bursts ? tile.columns * work_.block_bytes / kPacedBytesPerCycle : 0;
}

void GemmLauncher::describe_windows(const ActivationStrides& strides) {
  GemmParams& p = params_;
  p.input = form_.input;
  p.stride = p.phase_step = form_.stride;
  p.pad = form_.pad;
  p.dilation = form_.dilation;
  p.unpooled = output_ = form_.output;
  p.stack = form_.stack.value_or(Stack());
  if (scope_.note.pool) {
    const Window& pool = scope_.note.pool->window;
    output_ = {static_cast<int>(pool.output[0]), static_cast<int>(pool.output[1])};
    p.pool_stride = {static_cast<int>(pool.strides[0]), static_cast<int>(pool.strides[1])};
    p.stride = {p.stride.y * p.pool_stride.y, p.stride.x * p.pool_stride.x};
    p.phases = static_cast<int>(element_count(pool.kernel));
    p.pool_width = divisor(pool.kernel[1]);
    p.pool_scale = 1.0F / static_cast<float>(p.phases);
  }
  p.output_height = divisor(output_.y);
  p.real_width = output_.x;
  p.kernel_height = divisor(form_.kernel.y);
  p.kernel_width = divisor(form_.kernel.x);

  p.a_pixel_bytes = static_cast<int>(strides.pixel);
  p.a_row_bytes = strides.row;
  p.a_image_bytes = strides.image;
  p.channel_bytes = p.group_a_bytes = form_.group_channels * form_.element_bytes();
}

void GemmLauncher::describe_work() {
  GemmParams& p = params_;
  work_.batches = std::max(1, form_.batches);
  work_.rows = p.rows = form_.images * output_.y * output_.x / work_.batches;
  work_.columns = p.group_columns = form_.group_columns;
  work_.groups = form_.groups;
  work_.integer = is_8bit(form_.element);
  work_.phases = p.phases;
  work_.aligned_rows = p.a_pixel_bytes % 32 == 0;
  work_.rows_start_lines = p.a_pixel_bytes % 128 == 0;
  work_.input_bytes = std::min<int64_t>(p.a_image_bytes * form_.images / work_.rows,
                                        int64_t{form_.depth_bytes()} * form_.groups * p.phases);
  work_.depth_bytes = form_.depth_bytes();
  const auto sums = static_cast<double>(work_.rows * work_.columns * work_.groups * p.phases);
  work_.is_short = sums * work_.depth_bytes <= scope_.speeds().matrix.short_products;
  work_.block_bytes = work_.hopper ? form_.block_bytes : std::min(64, form_.block_bytes);
  p.blocks = work_.depth_bytes / work_.block_bytes;
  p.blocks_per_tap = divisor(form_.tap_bytes() / work_.block_bytes);
  p.blocks_per_slice = divisor(p.stack.slice_bytes / work_.block_bytes);
  p.group_b_rows = form_.group_b_rows();
  p.b_row_bytes = form_.batches > 0 ? static_cast<int>(scope_.pitch(scope_.layer.inputs[1])) * form_.element_bytes()
                                    : form_.depth_bytes();
  p.b_batch_bytes = form_.batches > 0 ? int64_t{p.b_row_bytes} * form_.group_columns : 0;
  work_.measures_rows = scope_.note.norm.epsilon.has_value();
  p.epsilon = static_cast<float>(scope_.note.norm.epsilon.value_or(0));
  p.depth_share = 1.0F / static_cast<float>(form_.group_channels);
  p.backwards = scope_.runs_backwards();
}

/// A line of the picture gets rows of its own for the pixels that only its last outputs' later taps read. Those that
/// are padding need none, where the next line starts with as much.
void GemmLauncher::describe_sliding() {
  const GemmParams& p = params_;
  const Slide slide{form_.kernel.x, p.stride.x};
  if (!work_.hopper || form_.dilation.x != 1 || slide.taps > 8 || slide.most_shift() == 0) return;
  if (form_.block_bytes < 128 && slide.taps < 3) return;
  const int right_pad = output_.x + slide.taps - 1 - p.pad.x - p.input.x;
  const bool shares_padding = slide.stride == 1 && p.phases == 1;
  const int added =
      slide.most_shift() - (shares_padding ? std::clamp(std::min(p.pad.x, right_pad), 0, slide.most_shift()) : 0);
  // With few columns, loads take most of the time, and more rows may be wasted to spare them.
  if (added * (form_.group_columns <= 32 ? 6 : 16) > output_.x || upper_corner(output_.x + added).x >= corner_limit())
    return;
  work_.slide = slide;
  work_.width = output_.x;
  work_.sliding_width = output_.x + added;
}

bool GemmLauncher::is_plain_matrix() const {
  const GemmParams& p = params_;
  return form_.kernel.y * form_.kernel.x * p.stride.y * p.stride.x * p.phases == 1 && !form_.folded_pitch &&
         !form_.stack && p.pad.y == 0 && p.pad.x == 0 && p.input.y == output_.y && p.input.x == output_.x;
}

/// How far the last window's first tap lies past the last pixel.
Pair GemmLauncher::upper_corner(int width) const {
  const GemmParams& p = params_;
  return {(output_.y - 1) * p.stride.y - p.pad.y - (p.input.y - 1),
          (width - 1) * p.stride.x - p.pad.x - (p.input.x - 1)};
}

/// The same along the slices of a volume.
int GemmLauncher::last_corner() const {
  const Stack& stack = params_.stack;
  return (stack.outputs.value - 1) * stack.stride - stack.pad - (stack.inputs - 1);
}

/// The copy engine's im2col mode has 8 bits for each corner and offset, or 5 for volumes, and 3 for each stride.
int GemmLauncher::corner_limit() const { return form_.stack ? 16 : 128; }

bool GemmLauncher::suits_copy_engine() const {
  const GemmParams& p = params_;
  const Pair upper = upper_corner(output_.x);
  const int slices = form_.stack ? p.channel_bytes / p.stack.slice_bytes : 1;
  return std::max(p.stride.y, p.stride.x) <= 8 &&
         std::max({p.pad.y, p.pad.x, std::abs(upper.y), std::abs(upper.x), std::abs(last_corner())}) < corner_limit() &&
         std::max({(form_.kernel.y - 1) * p.dilation.y + p.stride.y, (form_.kernel.x - 1) * p.dilation.x + p.stride.x,
                   (slices - 1) * p.stack.dilation}) < 2 * corner_limit();
}

TensorMapSpec GemmLauncher::activations_map(const Address& a, int box_rows, int width) const {
  const GemmParams& p = params_;
  TensorMapSpec map = pixels_map(form_, a, {p.a_pixel_bytes, p.a_row_bytes, p.a_image_bytes});
  map.box_rows = box_rows;
  // The copy engine splits a row that ends inside a sector into many requests. Any byte serves against a weight of 0.
  if (is_8bit(form_.element) && p.a_pixel_bytes % 32 == 0 && a.offset % 32 == 0 && !form_.folded_pitch &&
      !form_.stack && form_.batches == 0 && form_.weight_offset == 0)
    map.sizes[0] = round_up(static_cast<int64_t>(map.sizes[0]), 32);
  if (is_plain_matrix()) {
    map.sizes = {map.sizes[0], uint64_t(p.rows)};
    map.stride_bytes.resize(1);
    return map;
  }
  map.lower = {-p.pad.x, -p.pad.y};
  map.upper = {upper_corner(width).x, upper_corner(width).y};
  map.steps = {1, unsigned(p.stride.x), unsigned(p.stride.y), unsigned(p.stack.stride), 1};
  if (!form_.stack) return map;
  map.sizes = {uint64_t(p.stack.slice_bytes / form_.element_bytes()), map.sizes[1], map.sizes[2],
               uint64_t(p.stack.inputs), uint64_t(form_.images / p.stack.outputs.value)};
  map.stride_bytes.push_back(map.stride_bytes.back() * p.stack.inputs);
  map.lower.push_back(-p.stack.pad);
  map.upper.push_back(last_corner());
  return map;
}

}  // namespace ingot::cuda
