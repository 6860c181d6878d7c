// Products of two activations: batched MatMul and Attention. The right factors are packed as they are needed.
#include <cmath>
#include <span>
#include <utility>

#include "cpu/kernels/bf16.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/filters.h"
#include "cpu/steps/matrices.h"
#include "cpu/table.h"
#include "graph/graph.h"
#include "ingot/interrupt.h"
#include "plan/attention_views.h"

namespace ingot::cpu {
namespace {

class BatchedProductStep final : public Step {
 public:
  BatchedProductStep(const StepContext& context, const Layer& layer)
      : output_(context.matrix(layer.outputs[0])),
        gemm_(float_gemm(context.target.isa)),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer),
        most_prefetched_(context.target.caches.l2 / 4) {
    Shape a = context.slot(layer.inputs[0]).shape;
    const Shape& b = context.slot(layer.inputs[1]).shape;
    if (a.size() == 1) a.insert(a.begin(), 1);
    if (b.size() == 2) a = {element_count(a) / a.back(), a.back()};
    const Shape batch = broadcast({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    a_ = {layer.inputs[0], a, batch};
    b_ = {layer.inputs[1], b, batch};
    panels_ = ceil_div(b_.columns, gemm_.panel_columns);
    parts_ = row_parts(context.target, element_count(batch) * panels_, a_.rows, a_.columns * 4);
    tasks_ = element_count(batch) * panels_ * parts_;
    panel_ = thread_scratch.add<float>(b_.rows * gemm_.panel_columns);
    if (epilogue_.has_rest()) tile_ = thread_scratch.add<float>(ceil_div(a_.rows, parts_) * gemm_.panel_columns);
  }

  void run(const Frame& frame) const override {
    const int64_t grain = ceil_div(kGrain, ceil_div(a_.rows, parts_) * a_.columns);
    frame.pool.run_ranges(tasks_, grain, [&](int64_t first, int64_t last, int thread) {
      for (int64_t task = first; task < last; ++task) {
        check_interrupt();
        multiply(frame, thread, task, task == first || task % parts_ == 0);
      }
    });
  }

 private:
  void multiply(const Frame& frame, int thread, int64_t task, bool new_panel) const {
    const int64_t entry = task / parts_ / panels_;
    const int64_t column = task / parts_ % panels_ * gemm_.panel_columns;
    const int64_t columns = std::min(gemm_.panel_columns, b_.columns - column);
    const int64_t first = a_.rows * (task % parts_) / parts_;
    const int64_t rows = a_.rows * (task % parts_ + 1) / parts_ - first;
    const int64_t row = entry * a_.rows + first;
    auto* panel = frame.scratch<float>(thread, panel_);
    if (new_panel) kernels_.copy_scaled(b_.at(frame, entry) + column, b_.rows, columns, b_.columns, 1, panel);
    auto* output = frame.at<float>(output_, row, column);
    const bool direct = !epilogue_.has_rest();
    const Gemm<float> gemm{.rows = rows,
                           .columns = columns,
                           .a = a_.at(frame, entry, first),
                           .a_pitch = a_.columns,
                           .depth = a_.columns,
                           .b = panel,
                           .c = direct ? output : frame.scratch<float>(thread, tile_),
                           .c_pitch = direct ? output_.pitch : columns,
                           .bias = epilogue_.bias + column,
                           .addend = frame.at<float>(epilogue_.addend, row, column),
                           .addend_pitch = epilogue_.addend.pitch,
                           .clamp = epilogue_.clamp,
                           .next_b = next_factor(frame, task)};
    gemm_.run(gemm);
    if (!direct) epilogue_.finish(frame, {row, rows, column, columns, gemm.c, columns, output, output_.pitch});
  }

  /// The task's share of the next right factor, if that is small enough to wait in the cache.
  Upcoming next_factor(const Frame& frame, int64_t task) const {
    const int64_t each = parts_ * panels_;
    const int64_t bytes = b_.rows * b_.columns * 4;
    if (task + each >= tasks_ || bytes > most_prefetched_) return {};
    return Upcoming{b_.at(frame, task / each + 1), bytes}.part(task % each, each);
  }

  Matrices a_, b_;
  Matrix output_;
  GemmKernel<float> gemm_;
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
  int64_t most_prefetched_, panels_, parts_, tasks_;
  size_t panel_;
  size_t tile_ = 0;
};

/// A few queries and keys at a time go through both products and the softmax, so their scores never leave the cache.
class AttentionStep final : public Step {
 public:
  AttentionStep(const StepContext& context, const Layer& layer)
      : bf16_(layer.precision == Precision::bf16 ? &bf16_kernels(context.target.isa) : nullptr),
        gemm_(bf16_ ? bf16_->gemm : float_gemm(context.target.isa)),
        kernels_(row_kernels(context.target.isa)),
        scale_(static_cast<float>(layer.get<work::Attention>().scale)),
        hides_from_(static_cast<float>(layer.get<work::Attention>().hides_from)),
        zero_nan_(layer.get<work::Attention>().zero_nan) {
    const Shape shape = attention_part(context.schedule, layer, 0).shape;
    const Shape batch(shape.begin(), shape.end() - 2);
    const auto matrices = [&](int slot, int port) {
      return Matrices(slot, attention_part(context.schedule, layer, port), batch);
    };
    queries_ = matrices(layer.inputs[0], 0);
    keys_ = matrices(layer.inputs[1], 1);
    values_ = matrices(layer.inputs[2], 2);
    if (layer.has_input(3)) bias_ = {layer.inputs[3], context.slot(layer.inputs[3]).shape, batch};
    output_ = matrices(layer.outputs[0], work::Attention::kResult);
    parts_ = row_parts(context.target, element_count(batch), queries_.rows, 1);
    tasks_ = element_count(batch) * parts_;
    // A causal mask hides more from fewer queries.
    at_once_ = bias_.pitch > 0 && queries_.rows > kMostQueries ? kMostQueries / 2 : kMostQueries;
    key_pitch_ = round_up(keys_.rows, gemm_.lanes);
    score_pitch_ = std::min(key_pitch_, kKeys + 16);
    packed_keys_ = thread_scratch.add<float>(keys_.columns * key_pitch_);
    packed_values_ = thread_scratch.add<float>(values_.rows * round_up(values_.columns, gemm_.lanes));
    blank_ = thread_scratch.add<float>(values_.columns);
    packed_entry_ = thread_scratch.add<int64_t>(1);
    magnitudes_ = thread_scratch.add<float>(2);
    scores_ = thread_scratch.add<float>(at_once_ * score_pitch_);
    totals_ = thread_scratch.add<float>(at_once_ * gemm_.lanes);
    if (!bf16_) return;
    kernel = "bf16 attention";
    narrow_queries_ = thread_scratch.add<float>(at_once_ * words(queries_.columns) + gemm_.lanes);
  }

  void run(const Frame& frame) const override {
    for (int thread = 0; thread < frame.pool.size(); ++thread) *frame.scratch<int64_t>(thread, packed_entry_) = -1;
    frame.pool.run_ranges(tasks_, 1, [&](int64_t first, int64_t last, int thread) {
      for (int64_t task = first; task < last; ++task) {
        const int64_t part = task % parts_;
        if (std::exchange(*frame.scratch<int64_t>(thread, packed_entry_), task / parts_) != task / parts_)
          pack(frame, thread, task / parts_);
        const int64_t end = queries_.rows * (part + 1) / parts_;
        for (int64_t row = queries_.rows * part / parts_; row < end; row += at_once_) {
          check_interrupt();
          attend(frame, thread, task / parts_, row, std::min(at_once_, end - row));
        }
      }
    });
  }

 private:
  static constexpr int64_t kMostQueries = 96;
  static constexpr int64_t kKeys = 256;
  /// A bias must be lower than this to be looked at as a mask.
  static constexpr float kMasking = -1000;

  /// The keys from `first` to `end`.
  struct Keys {
    int64_t first, end;
  };

  int64_t words(int64_t depth) const { return bf16_ ? ceil_div(depth, 2) : depth; }

  /// The keys take the scale.
  void pack(const Frame& frame, int thread, int64_t entry) const {
    auto* keys = frame.scratch<float>(thread, packed_keys_);
    const int64_t depth = keys_.columns;
    auto* magnitudes = frame.scratch<float>(thread, magnitudes_);
    magnitudes[0] = magnitudes[1] = 0;
    const auto note = [](float& largest, float one) {
      largest = one <= largest || std::isnan(largest) ? largest : one;
    };
    for (int64_t key = 0; key < keys_.rows; key += gemm_.panel_columns) {
      keys_.prefetch(frame, entry, key + gemm_.panel_columns, gemm_.panel_columns);
      values_.prefetch(frame, entry, key, gemm_.panel_columns);
      const int64_t count = std::min(gemm_.panel_columns, keys_.rows - key);
      float* panel = keys + key * depth;
      pack_panel(kernels_, keys_.at(frame, entry, key), 1, keys_.pitch, depth, count, panel);
      note(magnitudes[0], kernels_.copy_scaled(panel, 1, depth * round_up(count, gemm_.lanes), 0, scale_, panel));
    }
    for (int64_t column = 0; column < values_.columns; column += gemm_.panel_columns) {
      const float* from = values_.at(frame, entry) + column;
      const int64_t columns = std::min(gemm_.panel_columns, values_.columns - column);
      float* to = frame.scratch<float>(thread, packed_values_) + column * words(values_.rows);
      if (bf16_) bf16_->pack(from, values_.pitch, values_.rows, columns, to);
      note(magnitudes[1], bf16_ ? kernels_.magnitude(from, values_.rows, columns, values_.pitch)
                                : kernels_.copy_scaled(from, values_.rows, columns, values_.pitch, 1, to));
    }
    auto* blank = frame.scratch<float>(thread, blank_);
    std::fill_n(blank, values_.columns, 0.0F);
    for (int64_t key = 0; key < values_.rows && !std::isfinite(magnitudes[1]); ++key) {
      const float* value = values_.at(frame, entry, key);
      for (int64_t column = 0; column < values_.columns; ++column) blank[column] += 0 * value[column];
    }
    for (int64_t key = 0; bf16_ && key < keys_.rows; key += gemm_.panel_columns) {
      const int64_t width = std::min(gemm_.panel_columns, key_pitch_ - key);
      bf16_->pack(keys + key * depth, width, depth, width, keys + key * words(depth));
    }
  }

  /// Leaves out the keys at either end whose bias is so low that, whatever their scores, these queries give them no
  /// weight. `first` starts a panel.
  Keys visible_keys(const Frame& frame, int thread, const float* queries, const float* bias, int64_t rows) const {
    const Keys all{0, keys_.rows};
    if (!bias || bias_.columns == 1 || !(bias[0] < kMasking || bias[all.end - 1] < kMasking)) return all;
    const auto* magnitudes = frame.scratch<float>(thread, magnitudes_);
    const float largest_score = kernels_.magnitude(queries, rows, queries_.columns, queries_.pitch) * magnitudes[0] *
                                static_cast<float>(queries_.columns);
    // Twice what is needed, for the rounding of a large bias.
    const float margin = 4 * largest_score + 200;
    if (!std::isfinite(margin) || !std::isfinite(magnitudes[1])) return all;
    Keys visible{all.end - 1, 1};
    for (int64_t row = 0; row < (bias_.pitch == 0 ? 1 : rows); ++row, bias += bias_.pitch) {
      float peak = 0;
      // Rows of padding repeat, and only their hidden end needs a look.
      if (visible.first == 0 && visible.end < all.end) {
        kernels_.reduce(Combiner::max, bias + visible.end, 1, all.end - visible.end, 1, &peak);
        if (peak < bias[visible.end - 1] - margin) continue;
      }
      kernels_.reduce(Combiner::max, bias, 1, all.end, 1, &peak);
      const auto counts = [least = peak - margin](float value) { return !(value < least); };
      visible.first = std::find_if(bias, bias + visible.first, counts) - bias;
      visible.end =
          std::find_if(std::reverse_iterator(bias + all.end), std::reverse_iterator(bias + visible.end), counts)
              .base() -
          bias;
    }
    return {visible.first - visible.first % gemm_.panel_columns, visible.end};
  }

  void attend(const Frame& frame, int thread, int64_t entry, int64_t row, int64_t rows) const {
    const float* queries = queries_.at(frame, entry, row);
    queries_.prefetch(frame, entry, row + rows, at_once_);
    const float* bias = bias_.slot < 0 ? nullptr : bias_.at(frame, entry, row);
    const Keys visible = visible_keys(frame, thread, queries, bias, rows);
    Gemm<float> scoring{.rows = rows,
                        .a = queries,
                        .a_pitch = queries_.pitch,
                        .depth = words(queries_.columns),
                        .c_pitch = score_pitch_,
                        .addend_pitch = bias_.pitch};
    if (bf16_) {
      auto* narrow = frame.scratch<float>(thread, narrow_queries_);
      bf16_->narrow({.rows = rows, .input = queries, .input_pitch = queries_.pitch, .length = queries_.columns}, narrow,
                    scoring.depth);
      scoring.a = narrow;
      scoring.a_pitch = scoring.depth;
    }
    // The division is left to the result, so the sums of huge values need smaller weights.
    const bool may_overflow = !(frame.scratch<float>(thread, magnitudes_)[1] < 1e25F);
    float shifts[kMostQueries];
    Weighing weighing{.scores = frame.scratch<float>(thread, scores_),
                      .pitch = score_pitch_,
                      .queries = rows,
                      .shrink = may_overflow ? 40.0F : 0,
                      .shifts = shifts,
                      .totals = frame.scratch<float>(thread, totals_),
                      .sums = output_.at(frame, entry, row),
                      .sums_pitch = output_.pitch,
                      .columns = values_.columns};
    for (int64_t key = visible.first; key < visible.end; key += kKeys) {
      weighing.keys = std::min(kKeys, visible.end - key);
      weighing.starts = key == visible.first;
      score(frame, thread, scoring, bias, {key, key + weighing.keys});
      (bf16_ ? bf16_->weigh : kernels_.weigh)(weighing);
      add_values(frame, thread, weighing, key);
    }
    kernels_.divide_sums(weighing, zero_nan_ ? frame.scratch<float>(thread, blank_) : nullptr);
  }

  void score(const Frame& frame, int thread, Gemm<float>& gemm, const float* bias, Keys keys) const {
    auto* scores = frame.scratch<float>(thread, scores_);
    for (int64_t key = keys.first; key < keys.end; key += gemm_.panel_columns) {
      gemm.columns = std::min(gemm_.panel_columns, keys_.rows - key);
      gemm.b = frame.scratch<float>(thread, packed_keys_) + key * gemm.depth;
      gemm.next_b = {gemm.b + gemm.depth * gemm.columns, gemm.depth * gemm.columns * 4};
      gemm.c = scores + key - keys.first;
      gemm.addend = bias && bias_.columns > 1 ? bias + key : nullptr;
      gemm_.run(gemm);
    }
    // A bias that all keys share still counts: a large one rounds the scores away.
    for (int64_t i = 0; bias && bias_.columns == 1 && i < gemm.rows; ++i) {
      for (float& each : std::span(scores + i * score_pitch_, keys.end - keys.first)) each += bias[i * bias_.pitch];
    }
    for (int64_t i = 0; bias && hides_from_ < 0 && i < gemm.rows; ++i)
      hide(scores + i * score_pitch_, bias + i * bias_.pitch, keys);
  }

  void hide(float* scores, const float* bias, Keys keys) const {
    const float bound = hides_from_;
    if (bias_.columns == 1) {
      if (*bias <= bound) std::fill_n(scores, keys.end - keys.first, *bias);
      return;
    }
    bias += keys.first;
#pragma omp simd
    for (int64_t i = 0; i < keys.end - keys.first; ++i) {
      const float score = scores[i];
      scores[i] = bias[i] <= bound ? bias[i] : score;
    }
  }

  void add_values(const Frame& frame, int thread, const Weighing& weights, int64_t key) const {
    Gemm<float> gemm{.rows = weights.queries,
                     .a = weights.scores,
                     .a_pitch = score_pitch_,
                     .depth = words(weights.keys),
                     .c_pitch = output_.pitch,
                     .addend_pitch = output_.pitch};
    for (int64_t column = 0; column < values_.columns; column += gemm_.panel_columns) {
      gemm.columns = std::min(gemm_.panel_columns, values_.columns - column);
      const int64_t width = round_up(gemm.columns, gemm_.lanes);
      gemm.b = frame.scratch<float>(thread, packed_values_) + column * words(values_.rows) + words(key) * width;
      gemm.c = weights.sums + column;
      gemm.addend = weights.starts ? nullptr : gemm.c;
      gemm_.run(gemm);
    }
  }

  Matrices queries_, keys_, values_, bias_, output_;
  const Bf16Kernels* bf16_;  ///< Null in FP32.
  GemmKernel<float> gemm_;
  const RowKernels& kernels_;
  float scale_, hides_from_;
  bool zero_nan_;
  int64_t at_once_;  ///< Queries.
  int64_t parts_, tasks_, key_pitch_, score_pitch_;
  size_t packed_entry_, packed_keys_, packed_values_, scores_, totals_, narrow_queries_ = 0;
  size_t blank_;       ///< What weights of 0 make of the values.
  size_t magnitudes_;  ///< Of the packed keys and values.
};

}  // namespace

void add_attention_kernels(Kernels& table) {
  table.push_back({
      .name = "batched gemm",
      .summary = "FP32 matrix products whose second factor is no constant matrix",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Product>(schedule, layer) && layer.get<work::Product>().is_matrices() &&
                   !has_constant_weights(layer) && schedule.slot(layer.inputs[1]).shape.size() >= 2;
          },
      .make = make_step<BatchedProductStep>,
      .example =
          [](Example& e) {
            return matmul(e.input({2, e.size(1, 30), 7}), e.input({2, 7, e.size(1, 70)}));
          },
      .takes_epilogue = true,
      .in_place = true,
  });
  table.push_back({
      .name = "attention",
      .summary = "FP32 and BF16 attention whose inputs have the same heads",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Attention>(schedule, layer) && has_matching_heads(schedule, layer) &&
                   element_count(schedule.slot(layer.inputs[1]).shape) > 0;
          },
      .make = make_step<AttentionStep>,
      .example =
          [](Example& e) {
            const Shape keys = {2, e.size(1, 70), e.size(1, 40)};
            return add_op(Op::Attention,
                          {e.input({2, e.size(1, 30), keys[2]}), e.input(keys), e.input(keys), e.input({keys[1]})});
          },
  });
}

}  // namespace ingot::cpu
