// TopK and ArgMax.
#include <bit>
#include <cmath>

#include "cpu/kernels/rows.h"
#include "cpu/steps/around_axis.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

class TopKStep final : public Step {
 public:
  TopKStep(const StepContext& context, const Layer& layer) : TopKStep(context, layer, layer.get<work::Select>()) {}
  TopKStep(const StepContext& context, const Layer& layer, const work::Select& select)
      : x_(context.schedule, layer, select.axis),
        values_(select.gives_values ? layer.outputs[0] : -1),
        indices_(layer.outputs.back()),
        k_(element_count(context.slot(indices_).shape) / (x_.outer * x_.inner)),
        largest_(select.largest),
        nan_key_(largest_ || !select.gives_values ? 0 : ~uint32_t{0}),
        index_flip_(select.last ? ~uint32_t{0} : 0),
        kernels_(row_kernels(context.target.isa)) {
    heap_ = thread_scratch.add<uint64_t>(k_);
  }

  void run(const Frame& frame) const override {
    if (values_ < 0 && x_.inner >= 4 && x_.length <= INT32_MAX) return run_across(frame);
    frame.pool.run_ranges(
        x_.outer * x_.inner, ceil_div(kGrain / 8, x_.length), [&](int64_t first, int64_t last, int thread) {
          const std::span best(frame.scratch<uint64_t>(thread, heap_), k_);
          for (int64_t lane = first; lane < last; ++lane) {
            const float* input = frame.at<float>(x_.input) + lane / x_.inner * x_.length * x_.inner + lane % x_.inner;
            select(input, best);
            int64_t to = lane / x_.inner * k_ * x_.inner + lane % x_.inner;
            for (const uint64_t entry : best) {
              const int64_t index = static_cast<uint32_t>(entry) ^ index_flip_;
              frame.at<int64_t>(indices_)[to] = index;
              if (values_ >= 0) frame.at<float>(values_)[to] = input[index * x_.inner];
              to += x_.inner;
            }
          }
        });
  }

 private:
  /// ArgMax of lanes that lie side by side.
  void run_across(const Frame& frame) const {
    constexpr int64_t kLanesAtOnce = 64;
    const int64_t pieces = ceil_div(x_.inner, kLanesAtOnce);
    frame.pool.run_ranges(
        x_.outer * pieces, ceil_div(kGrain / kLanesAtOnce, x_.length), [&](int64_t task, int64_t last, int) {
          for (; task < last; ++task) {
            const int64_t outer = task / pieces;
            const int64_t first = task % pieces * kLanesAtOnce;
            kernels_.best_of_columns(frame.at<float>(x_.input) + outer * x_.length * x_.inner + first,
                                     std::min(kLanesAtOnce, x_.inner - first), x_.length, x_.inner, largest_,
                                     index_flip_ != 0, frame.at<int64_t>(indices_) + outer * x_.inner + first);
          }
        });
  }

  /// The wanted elements get the lowest entries, and the index in the low half breaks ties.
  uint64_t entry(float value, int64_t index) const {
    const auto bits = std::bit_cast<uint32_t>(value + 0);  // Adding zero turns -0 into 0.
    const uint32_t rising = bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 0x80000000U);
    const uint32_t key = std::isnan(value) ? nan_key_ : largest_ ? ~rising : rising;
    return uint64_t{key} << 32 | (static_cast<uint32_t>(index) ^ index_flip_);
  }

  void select(const float* input, std::span<uint64_t> best) const {
    const int64_t length = x_.length;
    const int64_t step = x_.inner;
    if (k_ == 1 && step == 1 && index_flip_ == 0 && length >= 16) {
      float extreme = 0;
      kernels_.reduce(largest_ ? Combiner::max : Combiner::min, input, 1, length, 1, &extreme);
      if (!std::isnan(extreme)) return void(best[0] = kernels_.find(input, length, extreme));
    }
    if (k_ == 1) {
      uint64_t lowest = entry(input[0], 0);
      for (int64_t i = 1; i < length; ++i) lowest = std::min(lowest, entry(input[i * step], i));
      best[0] = lowest;
      return;
    }
    for (int64_t i = 0; i < k_; ++i) best[i] = entry(input[i * step], i);
    std::ranges::make_heap(best);
    for (int64_t i = k_; i < length; ++i) {
      const uint64_t candidate = entry(input[i * step], i);
      if (candidate > best.front()) continue;
      std::ranges::pop_heap(best);
      best.back() = candidate;
      std::ranges::push_heap(best);
    }
    std::ranges::sort_heap(best);
  }

  AroundAxis x_;
  int values_;
  int indices_;
  int64_t k_;
  bool largest_;
  uint32_t nan_key_;
  uint32_t index_flip_;
  const RowKernels& kernels_;
  size_t heap_;
};

}  // namespace

void add_select_kernels(Kernels& table) {
  table.push_back({
      .name = "top k",
      .summary = "The best FP32 elements along any axis",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Select>(schedule, layer) &&
                   schedule.slot(layer.inputs[0]).shape[layer.get<work::Select>().axis] <=
                       std::numeric_limits<uint32_t>::max();
          },
      .make = make_step<TopKStep>,
      .example = [](Example& e) { return top_k(e.picture(9), e.size(1, 5), e.size(1, 3)).indices; },
  });
}

}  // namespace ingot::cpu
