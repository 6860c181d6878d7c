// Float convolutions and dense layers as one matrix product.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/bf16.h"
#include "cpu/steps/blocked_product.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/products.h"
#include "cpu/steps/staged_factors.h"
#include "cpu/steps/winograd.h"

namespace ingot::cpu {
namespace {

/// See `thin_gemm`. With less depth, adding up its lanes would take back what it saves.
bool is_thin(const Target& target, const Layer& layer, const Geometry& geometry) {
  const GemmKernel<float> thin = thin_gemm(target.isa);
  return layer.precision != Precision::bf16 && geometry.groups == 1 && geometry.output_channels <= thin.panel_columns &&
         geometry.input_channels >= thin.lanes &&
         geometry.taps() * geometry.input_channels >= geometry.output_channels * thin.lanes;
}

const float* pack_thin_filters(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                               const FilterLayout& layout) {
  return context.pack<float>("cpu thin filters, " + layout.key(), {weights}, [&] {
    const Panel& panel = layout.panels[0];
    CountedVector<float> rows(layout.depth() * panel.width);
    pack_constant_panel(context, weights, geometry, layout, panel, rows.data());
    Buffer packed(layout.depth() * panel.columns * sizeof(float));
    row_kernels(context.target.isa)
        .transpose(rows.data(), panel.width, packed.as<float>(), layout.depth(), layout.depth(), panel.columns);
    return packed;
  });
}

/// Whether to round a picture to BF16 beforehand, and not once for each window. AMX reads no windows in place.
bool is_narrowed_whole(const Target& target, const Geometry& geometry, const Matrix& input) {
  return target.isa != Isa::amx && geometry.taps() > 1 && !geometry.is_volume() &&
         input.columns / geometry.groups % 32 == 0 &&
         input.rows * input.columns * 4 <= target.caches.l2 * target.threads / geometry.y.stride / geometry.x.stride;
}

class FloatProductStep final : public BlockedProduct {
 public:
  FloatProductStep(const StepContext& context, const Layer& layer, RowStepPtr producer,
                   const std::optional<FusedPool>& pool = {}, bool runs_alone = false)
      : BlockedProduct(context, layer, float_gemm(context.target.isa).lanes,
                       float_gemm(context.target.isa).panel_columns, std::move(producer)),
        gemm_(float_gemm(context.target.isa)),
        // `separate_groups` cannot add a residual that the output has overwritten.
        epilogue_(context, layer, layout_.merged > 1 ? Stages::bias_and_clamp : Stages::with_addend),
        pool_(pool ? std::make_unique<FusedPool>(*pool) : nullptr),
        row_kernels_(row_kernels(context.target.isa)) {
    const Tensor& constant = context.slot(layer.inputs[1]).constant;
    const bool thin = constant && is_thin(context.target, layer, geometry_);
    if (thin) {
      gemm_.run = thin_gemm(context.target.isa).run;
      weights_ = pack_thin_filters(context, constant, geometry_, layout_);
      kernel += "thin ";
    } else if (constant) {
      staged_ = staged_factors(context, layer, geometry_, layout_);
      weights_ = staged_ ? staged_->weights : pack_float_filters(context, constant, geometry_, layout_);
    } else {
      computed_weights_ = layer.inputs[1];
      packed_ = shared_scratch.add<float>(checked_multiply(layout_.depth(), layout_.total_width));
      turned_ = thread_scratch.add<float>(layout_.turned_size());
    }
    if (pool_) output_ = pool_->output;
    pads_tiles_ = pool_ && !thin && !staged_ && layout_.merged == 1 && epilogue_.addend.slot < 0;
    if (staged_) kernel += std::string(staged_->name) + " ";
    Matrix source = input_;
    if (staged_ && layer.precision == Precision::bf16 && layout_.merged == 1 && runs_alone &&
        is_narrowed_whole(context.target, geometry_, input_)) {
      narrow_ = bf16_kernels(context.target.isa).narrow;
      gemm_ = bf16_kernels(context.target.isa).gemm;
      staged_ = nullptr;
      source = {.rows = input_.rows, .columns = input_.columns, .pitch = input_.columns, .element_bytes = 2};
      shared_scratch.add<uint16_t>(input_.rows * input_.columns);
    }
    if (pool_ || !geometry_.is_pointwise()) {
      windows_ = std::make_unique<Windows>(context, geometry_, layout_, source, 0,
                                           pool_ ? std::optional(pool_->geometry) : std::nullopt);
    }
    kernel += std::string(windows_ ? "direct" : "gemm") + (pool_ ? " + pool" : "");

    // A panel too deep for the cache is taken in passes, of whole runs if there are windows.
    const int64_t panel_bytes = words() * layout_.panels[0].width * 4;
    const int64_t steps = this->steps();
    const bool one_pass = thin || output_.rows <= gemm_.tile_rows || layout_.merged > 1;
    const int64_t passes = one_pass ? 1 : ceil_div(panel_bytes, context.target.caches.l2 / 4);
    pass_steps_ = round_up(ceil_div(steps, passes), staged_ ? staged_->pass_multiple : 1);
    // Neighbouring windows overlap, so a row brings little more than its stride's worth of new pixels.
    const int64_t new_pixels = std::min(geometry_.taps(), geometry_.x.stride * geometry_.y.stride + 1);
    const int64_t row_bytes = staged_    ? layout_.groups * staged_->pitch() * 4 / passes
                              : windows_ ? new_pixels * geometry_.input_channels * source.element_bytes + steps * 8
                                         : input_.columns * 4 / passes;
    divide_work(context.target, {.row_bytes = std::max<int64_t>(row_bytes, 1) * rows_per_result(),
                                 .weights = {weights_, words() * layout_.total_width * 4},
                                 .rows_per_result = rows_per_result(),
                                 .least_panels = passes > 1 && !reads_table() ? 256 / gemm_.panel_columns : 1,
                                 .row_multiple = staged_ ? staged_->row_multiple : 1});
    if (staged_) staging_ = thread_scratch.add<float>(layout_.groups * staged_->staged_size(capacity()));
    if (pool_ || epilogue_.has_rest()) {
      tile_size_ = capacity() * gemm_.panel_columns;
      tiles_ = thread_scratch.add<float>(tile_size_ * (pass_steps_ < steps ? task_panels_ : 1));
    }
  }

  void run(const Frame& frame) const override {
    if (narrow_) {
      frame.pool.run_ranges(input_.rows, ceil_div(kGrain, input_.columns), [&](int64_t first, int64_t last, int) {
        narrow_({.rows = last - first,
                 .input = frame.at<float>(input_, first),
                 .input_pitch = input_.pitch,
                 .length = input_.columns},
                frame.shared<float>(0) + first * input_.columns / 2, input_.columns / 2);
      });
    }
    if (weights_) return BlockedProduct::run(frame);
    frame.pool.run(std::ssize(layout_.panels), [&](int64_t index, int thread) {
      const Panel& panel = layout_.panels[index];
      auto* packed = frame.shared<float>(packed_);
      std::fill_n(packed + panel.start * layout_.depth(), panel.width * layout_.depth(), 0.0F);
      pack_filter_panel(row_kernels_, frame.at<float>(computed_weights_), false, geometry_, layout_, panel,
                        frame.scratch<float>(thread, turned_), packed);
    });
    BlockedProduct::run(frame);
  }

 private:
  int64_t rows_per_result() const { return pool_ ? pool_->geometry.taps() : 1; }
  /// The most rows of a block's left factor.
  int64_t capacity() const { return block_rows_ * rows_per_result(); }
  int64_t words() const { return staged_ ? staged_->words : layout_.depth() / per_word(); }
  int64_t per_word() const { return narrow_ ? 2 : 1; }
  bool reads_table() const { return windows_ && !staged_; }
  /// What a pass takes whole: runs of a window, or words.
  int64_t steps() const { return reads_table() ? windows_->segments() : words(); }
  int64_t tile_columns(const Panel& panel) const { return pads_tiles_ ? panel.width : panel.columns; }
  float* staging(const Frame& frame, int thread, int64_t group) const {
    return frame.scratch<float>(thread, staging_) + group * staged_->staged_size(capacity());
  }

  void prepare(const Frame& frame, int thread, int64_t first, int64_t rows) const override {
    windows_ ? windows_->list(frame, thread, first * rows_per_result(), rows * rows_per_result())
             : produce(frame, thread, first, rows);
    for (int64_t group = 0; staged_ && group < layout_.groups; ++group) {
      const Runs runs{.rows = rows * rows_per_result(),
                      .input = windows_ ? nullptr : reinterpret_cast<const float*>(input_rows(frame, thread, first)),
                      .input_pitch = input_.pitch,
                      .table = windows_ ? windows_->table(frame, thread) : nullptr,
                      .segments = windows_ ? windows_->segments() : 1,
                      .length = windows_ ? windows_->segment_length() : layout_.group_inputs,
                      .offset = group * layout_.group_inputs};
      staged_->stage(runs, staging(frame, thread, group), capacity());
    }
  }

  void multiply(const Frame& frame, const Task& task) const override {
    const int64_t steps = this->steps();
    for (int64_t step = 0; step < steps; step += pass_steps_) {
      const int64_t count = std::min(pass_steps_, steps - step);
      Gemm<float> gemm{.rows = task.rows * rows_per_result()};
      for (const Panel& panel : task.panels) {
        gemm.columns = tile_columns(panel);
        set_factors(frame, task, panel, step, count, gemm);
        float* output = reinterpret_cast<float*>(task.output);
        if (tile_size_ > 0) {
          gemm.c = frame.scratch<float>(task.thread, tiles_) +
                   (count < steps ? &panel - task.panels.data() : 0) * tile_size_;
          gemm.c_pitch = gemm.columns;
        } else {
          gemm.c = output + panel.column;
          gemm.c_pitch = task.pitch;
        }
        gemm.bias = step == 0 ? epilogue_.bias + panel.column : nullptr;
        gemm.addend = step == 0 ? frame.at<float>(epilogue_.addend, task.first, panel.column) : gemm.c;
        gemm.addend_pitch = step == 0 ? epilogue_.addend.pitch : gemm.c_pitch;
        const bool last = step + count == steps;
        if (last) gemm.clamp = epilogue_.clamp;
        if (last && tile_size_ > 0 && !pool_) {
          gemm.destination = task.output + panel.column * output_.element_bytes;
          gemm.destination_pitch = task.pitch * output_.element_bytes;
        }
        if (staged_) {
          staged_->multiply(gemm, &panel - layout_.panels.data(), step, staging(frame, task.thread, panel.group),
                            capacity());
        } else {
          windows_ ? windows_->multiply(frame, task.thread, gemm, gemm_.run) : gemm_.run(gemm);
        }
        if (layout_.merged > 1) separate_groups(gemm, panel);
        if (last && tile_size_ > 0) finish(frame, task, panel, gemm.c);
      }
    }
  }

  void set_factors(const Frame& frame, const Task& task, const Panel& panel, int64_t step, int64_t count,
                   Gemm<float>& gemm) const {
    const int64_t step_depth = reads_table() ? windows_->segment_length() / per_word() : 1;
    const auto weights_at = [&](const Panel& of, int64_t at) {
      return (weights_ ? weights_ : frame.shared<float>(packed_)) + of.start * words() + at * step_depth * of.width;
    };
    gemm.b = weights_at(panel, step);
    const int64_t bytes = count * step_depth * panel.width * 4;
    if (task.next_outputs.data) {
      if (step == 0) gemm.next_b = fetched_during(task, panel);
    } else if (&panel != &task.panels.back()) {
      gemm.next_b = {weights_at((&panel)[1], step), bytes};
    } else if ((step + count) * step_depth < words()) {
      gemm.next_b = {weights_at(task.panels.front(), step + count), bytes};
    } else {
      gemm.next_b = task.next_weights;
    }
    if (step == 0 && !narrow_)
      gemm.next_a = task.next_inputs.part(&panel - task.panels.data(), std::ssize(task.panels));

    gemm.depth = count;
    if (staged_) return;
    if (windows_) {
      gemm.table = windows_->table(frame, task.thread) + step;
      gemm.a_pitch = windows_->segments();
      gemm.zeros = windows_->zeros();
      gemm.a_offset = panel.group * layout_.group_inputs / per_word();
      gemm.segments = count;
      gemm.depth = step_depth;
      return;
    }
    gemm.a = input_rows(frame, task.thread, task.first) + (panel.group * layout_.group_inputs + step) * 4;
    gemm.a_pitch = input_.pitch;
  }

  /// The zeros between merged groups make NaN of another group's infinity or NaN, so such a row is summed again.
  void separate_groups(const Gemm<float>& gemm, const Panel& panel) const {
    for (int64_t row = 0; row < gemm.rows; ++row) {
      float* results = gemm.c + row * gemm.c_pitch;
      // A leak reaches all the groups but its own, so the first column or the last.
      if (!std::isnan(results[0]) && !std::isnan(results[gemm.columns - 1])) continue;
      for (int64_t column = 0; column < gemm.columns; ++column) {
        const auto [first, count] = own_channels(layout_, geometry_, panel.column + column);
        float sum = gemm.bias[column];
        for (int64_t tap = 0; tap < layout_.taps; ++tap) {
          const int64_t k = tap * layout_.group_inputs + first;
          const float* inputs =
              gemm.table ? static_cast<const float*>(gemm.table[row * gemm.a_pitch + k / gemm.depth]) + gemm.a_offset
                         : static_cast<const float*>(gemm.a) + row * gemm.a_pitch;
          for (int64_t i = 0; i < count; ++i)
            sum += inputs[k % gemm.depth + i] * gemm.b[(k + i) * panel.width + column];
        }
        results[column] = std::clamp(sum, gemm.clamp.low, gemm.clamp.high);
      }
    }
  }

  void finish(const Frame& frame, const Task& task, const Panel& panel, const float* tile) const {
    void* output = task.output + panel.column * output_.element_bytes;
    if (pool_) {
      pool_->run({tile, 1, 0, rows_per_result(), tile_columns(panel), task.rows,
                  rows_per_result() * tile_columns(panel), panel.columns, pool_->divisor, output, task.pitch});
    } else {
      epilogue_.finish(frame,
                       {task.first, task.rows, panel.column, panel.columns, tile, panel.columns, output, task.pitch});
    }
  }

  GemmKernel<float> gemm_;
  std::unique_ptr<StagedFactors> staged_;           ///< Null if `gemm_` reads the input where it lies.
  decltype(Bf16Kernels::narrow) narrow_ = nullptr;  ///< If set, that is a copy in the shared scratch memory.
  FloatEpilogue epilogue_;
  std::unique_ptr<const FusedPool> pool_;
  bool pads_tiles_ = false;  ///< To whole vectors, since AVX2 is slow to store part of one.
  const RowKernels& row_kernels_;
  const float* weights_ = nullptr;  ///< Null if they are computed, and so packed in each run.
  int computed_weights_ = -1;
  size_t packed_ = 0, turned_ = 0, staging_ = 0;
  int64_t pass_steps_ = 0;
  int64_t tile_size_ = 0;  ///< 0 if the kernel writes straight to the output.
  size_t tiles_ = 0;
};

}  // namespace

StepPtr make_convolution(const StepContext& context, const Layer& layer, const Layer* pool_layer) {
  std::optional<FusedPool> pool;
  if (pool_layer) pool.emplace(context, *pool_layer);
  if (!is_thin(context.target, layer, geometry_of(context.schedule, layer))) {
    if (StepPtr step = try_float_winograd(context, layer, pool)) return step;
  }
  return std::make_unique<FloatProductStep>(context, layer, nullptr, pool, true);
}

RowStepPtr make_float_product(const StepContext& context, const Layer& layer, RowStepPtr producer) {
  return std::make_unique<FloatProductStep>(context, layer, std::move(producer));
}

void add_float_product_kernels(Kernels& table) {
  table.push_back({
      .name = "product",
      .summary = "FP32 and BF16 dense layers and convolutions with constant weights",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return has_constant_weights(layer) && takes_floats<work::Product>(schedule, layer) &&
                   !takes_depthwise(schedule, layer);
          },
      .make = [](const StepContext& context, const Layer& layer) { return make_convolution(context, layer, nullptr); },
      .example =
          [](Example& e) {
            const int64_t channels = e.size(2, 20);
            return relu(conv(e.picture(channels), e.weights({e.size(1, 70), channels, e.size(1, 3), e.size(1, 3)})));
          },
      .takes_epilogue = true,
      .takes_pitch = takes_any_pitch,
      .in_place = true,
      .make_rows = make_float_product,
  });
  table.push_back({
      .name = "computed filters",
      .summary = "FP32 convolutions whose weights are not constant",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Product>(schedule, layer) && has_planar_window(layer) &&
                   !has_constant_weights(layer);
          },
      .make = [](const StepContext& context, const Layer& layer) -> StepPtr {
        return geometry_of(context.schedule, layer).is_depthwise() ? make_depthwise(context, layer)
                                                                   : make_float_product(context, layer, nullptr);
      },
      .example =
          [](Example& e) {
            const int64_t groups = e.size(1, 5);
            const int64_t channels = e.size(0, 1) ? 1 : e.size(1, 20);
            return conv(e.picture(groups * channels), e.input({groups * channels, channels, e.size(1, 3), 3}), {},
                        {.groups = groups});
          },
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cpu
