// Softmax, LayerNorm and TopK.
#include <bit>
#include <cmath>

#include "cpu/steps/epilogue.h"
#include "cpu/kernels/rows.h"
#include "cpu/steps/steps.h"

namespace ingot::cpu {
namespace {

/// A layer's input as [outer, length, inner], around its attribute `axis`.
struct AroundAxis {
  AroundAxis(const Schedule& schedule, const Layer& layer) : input(layer.inputs[0]), output(layer.outputs[0]) {
    const Shape& shape = schedule.slot(input).shape;
    const int axis = normalize_axis(layer.attributes.integer("axis"), rank_of(shape));
    outer = element_count(shape, 0, axis);
    length = shape[axis];
    inner = element_count(shape, axis + 1, rank_of(shape));
  }
  int input, output;
  int64_t outer, length, inner;
};

bool is_float_layer(const Schedule& schedule, const Layer& layer, std::string_view op) {
  return layer.is(op) && schedule.slot(layer.inputs[0]).dtype == DType::float32;
}

class SoftmaxStep final : public Step {
 public:
  SoftmaxStep(const StepContext& context, const Layer& layer)
      : x_(context.schedule, layer),
        kernels_(row_kernels(context.target.isa)),
        log_(layer.attributes.integer("log") != 0) {
    kernel = "softmax";
  }

  void run(const Frame& frame) const override {
    const float* input = frame.at<float>(x_.input);
    auto* output = frame.at<float>(x_.output);
    const int64_t chunk = std::min(x_.inner, 4 * kernels_.lanes);
    const int64_t chunks = ceil_div(x_.inner, chunk);
    frame.pool.run_ranges(x_.outer * chunks, ceil_div(kGrain / 4, x_.length * chunk),
                          [&](int64_t first, int64_t last, int) {
                            if (x_.inner == 1) {
                              return kernels_.softmax(input + first * x_.length, output + first * x_.length,
                                                      last - first, x_.length, x_.length, log_);
                            }
                            for (int64_t task = first; task < last; ++task) {
                              const int64_t column = task % chunks * chunk;
                              const int64_t offset = task / chunks * x_.length * x_.inner + column;
                              kernels_.softmax_columns(input + offset, output + offset,
                                                       std::min(chunk, x_.inner - column), x_.length, x_.inner, log_);
                            }
                          });
  }

 private:
  AroundAxis x_;
  const RowKernels& kernels_;
  bool log_;
};

class LayerNormStep final : public Step {
 public:
  LayerNormStep(const StepContext& context, const Layer& layer)
      : x_(context.schedule, layer),
        output_(context.matrix(x_.output)),
        length_(x_.length * x_.inner),
        epsilon_(static_cast<float>(layer.attributes.real("epsilon"))),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer, Stages::none),
        batch_(ceil_div(context.target.caches.l1 / 8, length_)) {
    kernel = "layer norm";
    if (epilogue_.has_rest()) tile_ = thread_scratch.add<float>(batch_ * length_);
  }

  void run(const Frame& frame) const override {
    const int64_t rows = length_ / output_.columns;
    frame.pool.run_ranges(x_.outer, ceil_div(kGrain, length_), [&](int64_t first, int64_t last, int thread) {
      for (; first < last; first += batch_) {
        const int64_t count = std::min(batch_, last - first);
        auto* output = frame.at<float>(output_, first * rows);
        float* normalized = epilogue_.has_rest() ? frame.scratch<float>(thread, tile_) : output;
        kernels_.layer_norm(frame.at<float>(x_.input) + first * length_, normalized, count, length_, epsilon_);
        if (!epilogue_.has_rest()) continue;
        epilogue_.finish(frame, {first * rows, count * rows, 0, output_.columns, normalized, output_.columns, output,
                                 output_.pitch});
      }
    });
  }

 private:
  AroundAxis x_;
  Matrix output_;
  int64_t length_;
  float epsilon_;
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
  int64_t batch_;  ///< Groups that are normalised before the epilogue takes them.
  size_t tile_ = 0;
};

/// TopK, and ArgMax as its simplest case.
class TopKStep final : public Step {
 public:
  TopKStep(const StepContext& context, const Layer& layer)
      : x_(context.schedule, layer),
        values_(layer.is("TopK") ? layer.outputs[0] : -1),
        indices_(layer.outputs.back()),
        k_(element_count(context.slot(indices_).shape) / (x_.outer * x_.inner)),
        largest_(layer.attributes.integer("largest") != 0),
        nan_key_(largest_ || layer.is("ArgMax") ? 0 : ~uint32_t{0}),
        index_flip_(layer.is("ArgMax") && layer.attributes.integer("last") != 0 ? ~uint32_t{0} : 0) {
    kernel = "top k";
    heap_ = thread_scratch.add<uint64_t>(k_);
  }

  void run(const Frame& frame) const override {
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
  size_t heap_;
};

}  // namespace

const StepKind kSoftmaxStep = {
    .accepts = [](const Schedule& schedule, const Layer& layer) { return is_float_layer(schedule, layer, "Softmax"); },
    .make = make_step<SoftmaxStep>,
};

const StepKind kLayerNormStep = {
    .accepts = [](const Schedule& schedule,
                  const Layer& layer) { return is_float_layer(schedule, layer, "LayerNorm"); },
    .make = make_step<LayerNormStep>,
};

const StepKind kTopKStep = {
    .accepts =
        [](const Schedule& schedule, const Layer& layer) {
          return (is_float_layer(schedule, layer, "TopK") || is_float_layer(schedule, layer, "ArgMax")) &&
                 AroundAxis(schedule, layer).length <= std::numeric_limits<uint32_t>::max();
        },
    .make = make_step<TopKStep>,
};

}  // namespace ingot::cpu
