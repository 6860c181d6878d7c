#include "cpu/steps/winograd_base.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "cpu/steps/windows.h"

namespace ingot::cpu {

double filter_coefficient(int side, int64_t taps, int point, int64_t tap) {
  if (point == side - 1) return tap == taps - 1 ? 1 : 0;
  double coefficient = std::pow(kWinogradPoints[point], tap);
  for (int other = 0; other < side - 1; ++other) {
    if (other != point) coefficient /= kWinogradPoints[point] - kWinogradPoints[other];
  }
  return coefficient;
}

template <class Word>
WinogradStep<Word>::WinogradStep(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
                                 const Geometry* pool, const Arithmetic& arithmetic)
    : geometry_(geometry_of(context.schedule, layer)),
      arithmetic_(arithmetic),
      layout_(context.cache, geometry_, arithmetic.gemm.lanes, arithmetic.gemm.panel_columns),
      plan_(plan),
      input_(context.matrix(layer.inputs[0])),
      output_(context.matrix(layer.outputs[0])),
      signed_bytes_(context.slot(input_.slot).dtype == DType::int8),
      row_spans_(tile_spans(geometry_.y, pool ? &pool->y : nullptr, plan.outputs)),
      column_spans_(tile_spans(geometry_.x, pool ? &pool->x : nullptr, plan.outputs)),
      tiles_(geometry_.batch * std::ssize(row_spans_) * std::ssize(column_spans_)),
      positions_(int64_t{plan.side} * plan.side),
      depth_(ceil_div(layout_.group_inputs, arithmetic.channels_per_word)),
      input_width_(round_up(layout_.groups * depth_ / geometry_.z.kernel, arithmetic.gemm.lanes)),
      shares_slices_(shares_slices(geometry_)),
      padding_(constant_bytes(context, plan.side * geometry_.x.dilation * input_.pitch * input_.element_bytes,
                              static_cast<uint8_t>(arithmetic.zero_point))) {
  kernel = fmt::format("winograd F({},{})", plan.outputs, geometry_.x.kernel);
  if (arithmetic.narrow) depth_ = ceil_div(depth_, 2);
  const Axis& z = geometry_.z;
  const int64_t tiles = ceil_div(tiles_, plan.blocks);
  const int64_t rows = shares_slices_ ? tiles + (z.kernel - 1) * (ceil_div(tiles, z.output) + 1) : tiles * z.kernel;
  // An odd number of cache lines spreads the positions over all sets of the cache.
  const int64_t slab_lines = ceil_div(std::max(rows * input_width_, tiles * layout_.total_width), 16);
  slab_size_ = (slab_lines | 1) * 16;
  spares_ = plan.cooperative ? context.target.threads : 1;
  ScratchLayout& scratch = plan.cooperative ? shared_scratch : thread_scratch;
  slabs_ = scratch.add<Word>(slab_size_ * (positions_ + spares_));
  drowned_ = scratch.add<OutputSet>(rows);
  if (plan.cooperative) spare_ = thread_scratch.add<int64_t>(1);
}

template <class Word>
void WinogradStep<Word>::run(const Frame& frame) const {
  if (plan_.cooperative) {
    for (int64_t index = 0; index < plan_.blocks; ++index) run_together(frame, index);
    return;
  }
  frame.pool.run(plan_.blocks, [&](int64_t index, int thread) {
    TileBlock block = block_at(index, frame.scratch<std::byte>(thread));
    for (int64_t tile = 0; tile < block.count; ++tile) transform_input(frame, block, tile);
    int64_t spare = 0;
    for (int64_t position = 0; position < positions_; ++position) {
      multiply(block, position, spare, weights_after(index, position, thread, frame.pool.size()));
    }
    for (int64_t tile = 0; tile < block.count; ++tile) transform_output(frame, thread, block, tile);
  });
}

template <class Word>
Upcoming WinogradStep<Word>::first_weights(int thread, int threads) const {
  return weights_of(plan_.cooperative ? ThreadPool::share_start(positions_, thread, threads) % positions_ : 0,
                    layout_.panels[0]);
}

template <class Word>
Upcoming WinogradStep<Word>::weights_of(int64_t position, const Panel& panel) const {
  return {weights_ + (position * layout_.total_width + panel.start) * depth_, panel.width * depth_ * 4};
}

template <class Word>
Upcoming WinogradStep<Word>::weights_after(int64_t block, int64_t position, int thread, int threads) const {
  const auto share_end = [&](int64_t tasks) { return ThreadPool::share_start(tasks, thread + 1, threads); };
  if (position + 1 != (plan_.cooperative ? share_end(positions_) : positions_))
    return weights_of((position + 1) % positions_, layout_.panels[0]);
  const bool last = block + 1 == (plan_.cooperative ? plan_.blocks : share_end(plan_.blocks));
  return last && !later_weights.empty() ? later_weights[thread] : first_weights(thread, threads);
}

template <class Word>
auto WinogradStep<Word>::block_at(int64_t index, std::byte* scratch) const -> TileBlock {
  const int64_t first = tiles_ * index / plan_.blocks;
  return {first, tiles_ * (index + 1) / plan_.blocks - first, reinterpret_cast<Word*>(scratch + slabs_),
          reinterpret_cast<OutputSet*>(scratch + drowned_)};
}

template <class Word>
auto WinogradStep<Word>::tile_at(int64_t index) const -> Tile {
  const auto [column, slice] = std::div(index, geometry_.z.output);
  const int64_t line = column / std::ssize(column_spans_);
  const int64_t image = line / std::ssize(row_spans_) * geometry_.z.output + slice;
  const TileSpan y = row_spans_[line % row_spans_.size()];
  const TileSpan x = column_spans_[column % column_spans_.size()];
  return {image, y, x, (image * geometry_.y.output + y.first) * geometry_.x.output + x.first};
}

template <class Word>
int64_t WinogradStep<Word>::input_row(const TileBlock& block, int64_t index) const {
  const Axis& z = geometry_.z;
  return shares_slices_ ? index + (z.kernel - 1) * ((block.first % z.output + index) / z.output) : index * z.kernel;
}

template <class Word>
int64_t WinogradStep<Word>::run_length(const TileBlock& block, int64_t index) const {
  const int64_t slices = geometry_.z.output;
  return shares_slices_ ? std::min(block.count - index, slices - (block.first + index) % slices) : block.count - index;
}

template <class Word>
void WinogradStep<Word>::run_together(const Frame& frame, int64_t index) const {
  TileBlock block = block_at(index, frame.shared_scratch);
  frame.pool.run_ranges(block.count, 1, [&](int64_t first, int64_t last, int) {
    for (int64_t tile = first; tile < last; ++tile) transform_input(frame, block, tile);
  });
  for (int thread = 0; thread < spares_; ++thread) *frame.scratch<int64_t>(thread, spare_) = thread * slab_size_;
  frame.pool.run(positions_, [&](int64_t position, int thread) {
    multiply(block, position, *frame.scratch<int64_t>(thread, spare_),
             weights_after(index, position, thread, frame.pool.size()));
  });
  frame.pool.run_ranges(block.count, 1, [&](int64_t first, int64_t last, int thread) {
    for (int64_t tile = first; tile < last; ++tile) transform_output(frame, thread, block, tile);
  });
}

template <class Word>
InputTile WinogradStep<Word>::input_of(const Frame& frame, const Tile& tile, int64_t tap) const {
  const int64_t image = geometry_.is_volume() ? geometry_.slice_under(tile.image, tap) : tile.image;
  const Axis& y = geometry_.y;
  const Axis& x = geometry_.x;
  const int64_t left = x.origin(tile.x.first);
  const auto columns_before = [&](int64_t edge) {
    return static_cast<int>(std::min<int64_t>(ceil_div(std::max<int64_t>(edge - left, 0), x.dilation), plan_.side));
  };
  InputTile job{.column_step = x.dilation * input_.pitch,
                .first_column = columns_before(0),
                .end_column = columns_before(x.input),
                .channels = input_.columns,
                .position_step = slab_size_,
                .is_signed = signed_bytes_,
                .zero_point = static_cast<int16_t>(arithmetic_.zero_point),
                .importance = guard_ ? guard_->importance() : nullptr};
  for (int i = 0; i < plan_.side && job.first_column < job.end_column; ++i) {
    const int64_t row = y.origin(tile.y.first) + i * y.dilation;
    const int64_t pixel = (image * y.input + row) * x.input + left + job.first_column * x.dilation;
    job.rows[i] = image >= 0 && y.contains(row) ? frame.at<std::byte>(input_, pixel) : padding_;
  }
  return job;
}

template <class Word>
void WinogradStep<Word>::transform_input(const Frame& frame, const TileBlock& block, int64_t index) const {
  const Tile tile = tile_at(block.first + index);
  const Axis& z = geometry_.z;
  const bool follows_another = shares_slices_ && index > 0 && tile.image % z.output > 0;
  for (int64_t tap = follows_another ? z.kernel - 1 : 0; tap < z.kernel; ++tap) {
    const int64_t row = input_row(block, index) + tap;
    InputTile job = input_of(frame, tile, tap);
    job.positions = block.slabs + spares_ * slab_size_ + row * input_width_;
    job.upcoming = shares_slices_ ? 2 * geometry_.y.input * geometry_.x.input * input_.pitch * input_.element_bytes : 0;
    const float energy = arithmetic_.transforms.input(job);
    block.drowned[row] = guard_ ? guard_->drowned_outputs(job, energy, tile.y.count, tile.x.count) : 0;
  }
}

template <class Word>
void WinogradStep<Word>::multiply(TileBlock& block, int64_t position, int64_t& spare, Upcoming next_weights) const {
  const int64_t source = (spares_ + position) * slab_size_;
  block.products[position] = std::exchange(spare, source);
  if (arithmetic_.narrow) {
    auto* rows = reinterpret_cast<float*>(block.slabs + source);
    arithmetic_.narrow({.rows = block.count, .input = rows, .input_pitch = input_width_, .length = input_.columns},
                       rows, input_width_);
  }
  const bool last = position + 1 == positions_;
  const int64_t part = block.count * input_width_ / std::ssize(layout_.panels);
  Gemm<Word> gemm{.a_pitch = input_width_ * (shares_slices_ ? 1 : geometry_.z.kernel),
                  .depth = depth_,
                  .c_pitch = layout_.total_width};
  for (const Panel& panel : layout_.panels) {
    gemm.columns = panel.width;
    gemm.b = static_cast<const Word*>(weights_of(position, panel).data);
    const Upcoming next_b = &panel == &layout_.panels.back() ? next_weights : weights_of(position, (&panel)[1]);
    if (plan_.cooperative && !last) {
      gemm.next_a = {block.slabs + source + slab_size_ + (&panel - layout_.panels.data()) * part, part * 4};
    }
    for (int64_t index = 0; index < block.count; index += gemm.rows) {
      gemm.rows = run_length(block, index);
      gemm.a = block.slabs + source + input_row(block, index) * input_width_ + panel.group * depth_;
      // A group's last vector may reach into the next group, which is written later.
      gemm.c = block.slabs + block.products[position] + index * layout_.total_width + panel.column;
      gemm.next_b = {static_cast<const char*>(next_b.data) + next_b.bytes * index / block.count,
                     next_b.bytes * gemm.rows / block.count};
      arithmetic_.gemm.run(gemm);
    }
  }
}

template <class Word>
void WinogradStep<Word>::transform_output(const Frame& frame, int thread, const TileBlock& block, int64_t index) const {
  Tile tile = tile_at(block.first + index);
  for (const OutputSet drowned : std::span(block.drowned + input_row(block, index), geometry_.z.kernel))
    tile.drowned |= drowned;
  finish(frame, thread, tile,
         {.positions = block.slabs + index * layout_.total_width,
          .position_offsets = block.products.data(),
          .channels = output_.columns,
          .rows = tile.y.count,
          .columns = tile.x.count,
          .output = frame.at<void>(output_, tile.pixel),
          .row_step = row_pixels() * output_.pitch,
          .column_step = geometry_.x.dilation * output_.pitch});
}

template class WinogradStep<float>;
template class WinogradStep<int32_t>;

}  // namespace ingot::cpu
