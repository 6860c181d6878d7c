// TopK and ArgMax.
#include <algorithm>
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
        order_{largest_ ? -1 : 0, largest_ || !select.gives_values ? INT32_MIN : INT32_MAX},
        index_flip_(select.last ? ~uint32_t{0} : 0),
        kernels_(row_kernels(context.target.isa)) {
    entries_ = thread_scratch.add<uint64_t>(room());
    if (bounds_keys()) bounds_ = thread_scratch.add<int32_t>(groups());
  }

  void run(const Frame& frame) const override {
    if (values_ < 0 && x_.inner >= 4 && x_.length <= INT32_MAX) return run_across(frame);
    frame.pool.run_ranges(
        x_.outer * x_.inner, ceil_div(kGrain / 8, x_.length), [&](int64_t first, int64_t last, int thread) {
          const std::span best(frame.scratch<uint64_t>(thread, entries_), k_);
          for (int64_t lane = first; lane < last; ++lane) {
            const float* input = frame.at<float>(x_.input) + lane / x_.inner * x_.length * x_.inner + lane % x_.inner;
            if (k_ == 1) {
              best[0] = best_entry(input);
            } else {
              select(input, best.data(), frame.scratch<int32_t>(thread, bounds_));
            }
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

  /// The wanted elements get the lowest keys. It has no branches, so that loops over it are vectorised.
  struct Order {
    int32_t flip, of_nan;

    int32_t key(float value) const {
      const auto bits = std::bit_cast<int32_t>(value + 0);  // Adding zero turns -0 into 0.
      const int32_t is_nan = -static_cast<int32_t>((bits & INT32_MAX) > 0x7f800000);
      return ((bits ^ (bits >> 31 & INT32_MAX) ^ flip) & ~is_nan) | (of_nan & is_nan);
    }
  };

  /// The index in the low half breaks ties.
  uint64_t entry(int32_t key, int64_t index) const {
    return uint64_t{static_cast<uint32_t>(key) ^ 0x80000000U} << 32 | (static_cast<uint32_t>(index) ^ index_flip_);
  }

  uint64_t best_entry(const float* input) const {
    if (x_.inner == 1 && index_flip_ == 0 && x_.length >= 16) {
      float extreme = 0;
      kernels_.reduce(largest_ ? Combiner::max : Combiner::min, input, 1, x_.length, 1, &extreme);
      if (!std::isnan(extreme)) return kernels_.find(input, x_.length, extreme);
    }
    uint64_t lowest = UINT64_MAX;
    for (int64_t i = 0; i < x_.length; ++i) lowest = std::min(lowest, entry(order_.key(input[i * x_.inner]), i));
    return lowest;
  }

  /// Elements that are passed over together, if none is within the bound.
  static constexpr int64_t kRun = 32;

  int64_t room() const { return std::min(4 * k_ + 64, x_.length + 1) + kRun; }
  int64_t groups() const { return round_up(2 * k_, 16); }
  bool bounds_keys() const { return k_ > 1 && x_.inner == 1 && x_.length >= 2 * groups(); }

  /// A key that k elements or more do not exceed: the k-th lowest among the lowest of each group.
  int32_t bound(const float* input, int32_t* lowest) const {
    const int64_t count = groups();
    const Order order = order_;
    std::fill_n(lowest, count, INT32_MAX);
    for (int64_t first = 0; first + count <= x_.length; first += count) {
      for (int64_t i = 0; i < count; ++i) lowest[i] = std::min(lowest[i], order.key(input[first + i]));
    }
    std::nth_element(lowest, lowest + k_ - 1, lowest + count);
    return lowest[k_ - 1];
  }

  /// Leaves the k lowest entries first, in order.
  void select(const float* input, uint64_t* entries, int32_t* bounds) const {
    const Order order = order_;
    const int64_t length = x_.length;
    const int64_t step = x_.inner;
    const uint64_t* const full = entries + room() - kRun;
    uint64_t* end = entries;
    const auto keep_best = [&] {
      std::nth_element(entries, entries + k_ - 1, end);
      end = entries + k_;
    };
    const int32_t highest = bounds_keys() ? bound(input, bounds) : INT32_MAX;
    uint64_t worst = entry(highest, 0) | UINT32_MAX;
    for (int64_t first = 0; first < length; first += kRun) {
      if (step == 1 && first + kRun <= length) {
        int wanted = 0;
        for (int64_t i = 0; i < kRun; ++i) wanted += order.key(input[first + i]) <= highest;
        if (wanted == 0) continue;
      }
      for (int64_t i = first; i < std::min(first + kRun, length); ++i) {
        *end = entry(order.key(input[i * step]), i);
        end += *end <= worst;
      }
      if (end < full) continue;
      keep_best();
      worst = end[-1];
    }
    if (end - entries > 2 * k_) keep_best();
    std::sort(entries, end);
  }

  AroundAxis x_;
  int values_;
  int indices_;
  int64_t k_;
  bool largest_;
  Order order_;
  uint32_t index_flip_;
  const RowKernels& kernels_;
  size_t entries_;
  size_t bounds_ = 0;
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
