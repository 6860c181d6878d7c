// ConvInteger and MatMulInteger with constant weights.
#include <algorithm>

#include "cpu/steps/blocked_product.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/integer_filters.h"
#include "cpu/steps/products.h"
#include "cpu/steps/saturation_guard.h"
#include "cpu/steps/winograd.h"
#include "graph/graph.h"

namespace ingot::cpu {
namespace {

class IntegerProductStep final : public BlockedProduct {
 public:
  IntegerProductStep(const StepContext& context, const Layer& layer, RowStepPtr producer = nullptr)
      : BlockedProduct(context, layer, float_gemm(context.target.isa).lanes,
                       float_gemm(context.target.isa).panel_columns, std::move(producer)),
        filters_(pack_integer_filters(context, layer, geometry_, layout_)),
        gemm_(integer_gemm(context.target.isa, filters_.factors)),
        kernels_(integer_kernels(context.target.isa)),
        epilogue_(context, layer, DType::int32),
        raw_(layer.epilogue.empty()) {
    if (!geometry_.is_pointwise()) {
      const auto padding = static_cast<uint8_t>(input_zero_point(context.schedule, layer));
      windows_ = std::make_unique<Windows>(context, geometry_, layout_, input_, padding);
    }
    kernel += windows_ ? "int8 direct" : "int8 gemm";
    const bool whole_words = layout_.group_inputs % (4 * words_at_once(filters_.factors)) == 0 && input_.pitch % 4 == 0;
    staged_ =
        filters_.factors == IntegerFactors::int16_pairs || filters_.input_flip != 0 || !whole_words ||
        (windows_ && (filters_.row_sum_factors || gemm_.strip_rows > 0 || windows_->segment_length() < kCacheLine));
    staged_pitch_ = filters_.words * 4;
    if (epilogue_.gives_plain_codes() && filters_.factors == IntegerFactors::unsigned_quads &&
        !filters_.row_sum_factors)
      to_codes_ = codes_gemm(context.target.isa);
    const int64_t row_bytes = staged_ ? layout_.groups * staged_pitch_ : input_.columns * (windows_ ? 3 : 1);
    divide_work(context.target,
                {.row_bytes = row_bytes, .weights = {filters_.panels, filters_.words * layout_.total_width * 4}});
    if (staged_) staging_ = thread_scratch.add<std::byte>(block_rows_ * row_bytes + kCacheLine);
    if (filters_.row_sum_factors) row_sums_ = thread_scratch.add<int32_t>(block_rows_ * layout_.groups);
    tile_ = thread_scratch.add<int32_t>(tile_rows() * gemm_.panel_columns);
    if (filters_.factors == IntegerFactors::masked_quads)
      guard_.emplace(context.target, filters_, layout_, block_rows_, thread_scratch);
  }

 private:
  /// The sums of this many rows wait for the epilogue in the first-level cache.
  int64_t tile_rows() const { return gemm_.strip_rows > 0 ? 2 * gemm_.strip_rows : 48; }

  bool goes_to_codes(const Panel& panel) const { return to_codes_ && panel.columns == gemm_.panel_columns; }

  /// The left factor of one group, unless it is read through the table.
  struct Left {
    const uint8_t* rows;
    int64_t pitch;
  };
  Left left_factor(const Frame& frame, int thread, int64_t first, int64_t group) const {
    if (staged_) return {frame.scratch<uint8_t>(thread, staging_) + group * block_rows_ * staged_pitch_, staged_pitch_};
    return {reinterpret_cast<const uint8_t*>(input_rows(frame, thread, first)) + group * layout_.group_inputs,
            input_.pitch};
  }

  /// For the block that starts at `first`, from its row `row` on.
  void point_at_inputs(Gemm<int32_t>& gemm, const Frame& frame, int thread, int64_t first, int64_t row,
                       int64_t group) const {
    if (windows_ && !staged_) {
      gemm.a_pitch = gemm.segments = windows_->segments();
      gemm.table = windows_->table(frame, thread) + row * gemm.segments;
      gemm.zeros = guard_ ? nullptr : windows_->zeros();
      gemm.a_offset = group * layout_.group_inputs / 4;
      gemm.depth = windows_->segment_length() / 4;
    } else {
      const Left left = left_factor(frame, thread, first, group);
      gemm.a = left.rows + row * left.pitch;
      gemm.a_pitch = left.pitch / 4;
      gemm.depth = filters_.words;
    }
  }

  void prepare(const Frame& frame, int thread, int64_t first, int64_t rows) const override {
    windows_ ? windows_->list(frame, thread, first, rows) : produce(frame, thread, first, rows);
    for (int64_t group = 0; group < layout_.groups; ++group) {
      if (staged_) stage(frame, thread, first, rows, group);
      if (!filters_.row_sum_factors) continue;
      const Left left = left_factor(frame, thread, first, group);
      kernels_.sum_rows(left.rows, left.pitch, rows, layout_.depth(), are_signed_bytes(filters_.factors),
                        frame.scratch<int32_t>(thread, row_sums_) + group * block_rows_);
    }
    if (!guard_) return;
    Gemm<int32_t> block{.rows = rows};
    point_at_inputs(block, frame, thread, first, 0, 0);
    guard_->survey(frame, thread, block);
  }

  void stage(const Frame& frame, int thread, int64_t first, int64_t rows, int64_t group) const {
    const auto start = reinterpret_cast<uintptr_t>(frame.at<void>(input_));
    const bool dense = !producer_ && input_.pitch == input_.columns;
    const Staging staging{
        .rows = rows,
        .input = windows_ ? nullptr : reinterpret_cast<const uint8_t*>(input_rows(frame, thread, first)),
        .input_pitch = input_.pitch,
        .table = windows_ ? windows_->table(frame, thread) : nullptr,
        .segments = windows_ ? windows_->segments() : 1,
        .length = windows_ ? windows_->segment_length() : layout_.group_inputs,
        .offset = group * layout_.group_inputs,
        .readable_begin = start,
        .readable_end = start + (dense ? input_.rows * input_.pitch : 0),
        .flip = filters_.input_flip,
        .zero_point = filters_.input_zero,
        .output = frame.scratch<uint8_t>(thread, staging_) + group * block_rows_ * staged_pitch_,
        .output_pitch = staged_pitch_};
    (filters_.factors == IntegerFactors::int16_pairs ? kernels_.stage_widened : kernels_.stage_bytes)(staging);
  }

  void multiply(const Frame& frame, const Task& task) const override {
    Gemm<int32_t> gemm;
    for (const Panel& panel : task.panels) {
      const int64_t parts = goes_to_codes(panel) ? 1 : ceil_div(task.rows, tile_rows());
      const auto start = [&](int64_t part) {
        return gemm_.strip_rows > 0 && part < parts ? part * tile_rows() : task.rows * part / parts;
      };
      point_at_weights(gemm, panel);
      if (guard_) guard_->begin_panel(frame, task.thread, panel, gemm);
      const Upcoming next = fetched_during(task, panel);
      for (int64_t part = 0; part < parts; ++part) {
        gemm.rows = start(part + 1) - start(part);
        gemm.next_a =
            task.next_inputs.part((&panel - task.panels.data()) * parts + part, std::ssize(task.panels) * parts);
        gemm.next_b = next.part(part, parts);
        multiply_rows(frame, task, panel, start(part), gemm);
      }
    }
  }

  void point_at_weights(Gemm<int32_t>& gemm, const Panel& panel) const {
    gemm.columns = raw_ ? panel.columns : panel.width;
    gemm.b = filters_.panels + panel.start * filters_.words;
    gemm.bias = filters_.column_offsets + panel.column;
    if (!filters_.extra_starts) return;
    const int64_t index = &panel - layout_.panels.data();
    gemm.extra_words = filters_.extra_words_of(index);
    gemm.extra_b = filters_.extra_rows + filters_.extra_starts[index] * layout_.panels[0].width;
  }

  /// `row` counts from the task's first.
  void multiply_rows(const Frame& frame, const Task& task, const Panel& panel, int64_t row, Gemm<int32_t>& gemm) const {
    const int64_t rows = gemm.rows;
    auto* tile = frame.scratch<int32_t>(task.thread, tile_);
    std::byte* output = task.output + (row * task.pitch + panel.column) * output_.element_bytes;
    gemm.c = raw_ ? reinterpret_cast<int32_t*>(output) : tile;
    gemm.c_pitch = raw_ ? task.pitch : panel.width;
    if (!raw_) gemm.destination = output;
    gemm.destination_pitch = task.pitch * output_.element_bytes;
    point_at_inputs(gemm, frame, task.thread, task.first, row, panel.group);
    if (filters_.row_sum_factors) {
      kernels_.outer_product(frame.scratch<int32_t>(task.thread, row_sums_) + panel.group * block_rows_ + row, rows,
                             filters_.row_sum_factors + panel.column, panel.columns, tile, panel.width);
      gemm.addend = tile;
      gemm.addend_pitch = panel.width;
    }
    if (goes_to_codes(panel)) {
      CodesGemm whole{gemm};
      whole.codes = reinterpret_cast<uint8_t*>(output);
      whole.codes_pitch = task.pitch;
      epilogue_.hand_to(whole, frame, task.first + row, panel.column);
      return whole.table ? windows_->multiply(frame, task.thread, whole, to_codes_) : to_codes_(whole);
    }
    guard_ ? guard_->multiply(frame, task.thread, panel, row, gemm) : gemm_.run(gemm);
    if (raw_) return;
    epilogue_.finish(frame,
                     {task.first + row, rows, panel.column, panel.columns, tile, panel.width, output, task.pitch});
  }

  IntegerFilters filters_;
  GemmKernel<int32_t> gemm_;
  const IntegerKernels& kernels_;
  IntegerEpilogue epilogue_;
  std::optional<SaturationGuard> guard_;
  CodesKernel to_codes_ = nullptr;  ///< Null unless whole panels need no separate epilogue.
  bool raw_;                        ///< The sums are the result.
  bool staged_ = false;             ///< The kernel cannot read the input as it is.
  int64_t staged_pitch_ = 0;
  size_t staging_ = 0;
  size_t row_sums_ = 0;
  size_t tile_ = 0;
};

}  // namespace

void add_integer_product_kernels(Kernels& table) {
  table.push_back({
      .name = "int8 product",
      .summary = "8-bit dense layers and convolutions with constant weights",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return has_constant_weights(layer) && layer.get<work::Product>().integer &&
                   !takes_depthwise(schedule, layer);
          },
      .make =
          [](const StepContext& context, const Layer& layer) {
            StepPtr step = try_integer_winograd(context, layer);
            return step ? std::move(step) : make_step<IntegerProductStep>(context, layer);
          },
      .example =
          [](Example& e) {
            const int64_t channels = e.size(2, 20);
            return add_op(Op::ConvInteger,
                          {e.picture(channels, DType::uint8), e.weights({e.size(1, 70), channels, 3, 2}, DType::int8),
                           e.weights({}, DType::uint8)});
          },
      .takes_epilogue = true,
      .takes_pitch = takes_any_pitch,
      .in_place = true,
      .make_rows = [](const StepContext& context, const Layer& layer, RowStepPtr producer) -> RowStepPtr {
        return std::make_unique<IntegerProductStep>(context, layer, std::move(producer));
      },
  });
}

}  // namespace ingot::cpu
