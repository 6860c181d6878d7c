// Softmax, and the norms over whole rows.
#include "cpu/kernels/rows.h"
#include "cpu/steps/around_axis.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

class SoftmaxStep final : public Step {
 public:
  SoftmaxStep(const StepContext& context, const Layer& layer)
      : x_(context.schedule, layer, layer.get<work::Softmax>().axis),
        kernels_(row_kernels(context.target.isa)),
        log_(layer.get<work::Softmax>().log) {}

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
      : x_(context.schedule, layer, layer.get<work::Norm>().axis),
        output_(context.matrix(x_.output)),
        length_(x_.length * x_.inner),
        epsilon_(static_cast<float>(layer.get<work::Norm>().epsilon)),
        centres_(layer.get<work::Norm>().centres),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer, Stages::none),
        batch_(ceil_div(context.target.caches.l1 / 8, length_)) {
    if (epilogue_.has_rest()) tile_ = thread_scratch.add<float>(batch_ * length_);
  }

  void run(const Frame& frame) const override {
    const int64_t rows = length_ / output_.columns;
    frame.pool.run_ranges(x_.outer, ceil_div(kGrain, length_), [&](int64_t first, int64_t last, int thread) {
      for (; first < last; first += batch_) {
        const int64_t count = std::min(batch_, last - first);
        auto* output = frame.at<float>(output_, first * rows);
        float* normalized = epilogue_.has_rest() ? frame.scratch<float>(thread, tile_) : output;
        kernels_.layer_norm(frame.at<float>(x_.input) + first * length_, normalized, count, length_, epsilon_,
                            centres_);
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
  bool centres_;
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
  int64_t batch_;  ///< Groups that are normalised before the epilogue takes them.
  size_t tile_ = 0;
};

}  // namespace

void add_norm_kernels(Kernels& table) {
  table.push_back({
      .name = "softmax",
      .summary = "FP32 softmax along any axis",
      .takes = takes_floats<work::Softmax>,
      .make = make_step<SoftmaxStep>,
      .example = [](Example& e) { return softmax(e.picture(e.size(1, 70)), e.size(1, 3)); },
  });
  table.push_back({
      .name = "layer norm",
      .summary = "FP32 norms over the last axes",
      .takes = takes_floats<work::Norm>,
      .make = make_step<LayerNormStep>,
      .example =
          [](Example& e) {
            const int64_t width = e.size(4, 70);
            return layer_norm(e.input({e.size(1, 9), width}), e.weights({width}), e.weights({width}));
          },
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cpu
