// A product whose rows are turned into planes while they are in the cache.
#include "cpu/kernels/rows.h"
#include "cpu/steps/products.h"

namespace ingot::cpu {
namespace {

class PlanesStep final : public Step {
 public:
  PlanesStep(const StepContext& context, const Layer& layer)
      : producer_(make_rows(context, std::span(layer.parts).first(layer.parts.size() - 1))),
        kernels_(row_kernels(context.target.isa)),
        output_(layer.outputs[0]) {
    const Shape& shape = context.slot(output_).shape;
    samples_ = shape[0];
    channels_ = shape[1];
    pixels_ = element_count(shape, 2, rank_of(shape));
    kernel = producer_->kernel + " + planes";
    thread_scratch = producer_->thread_scratch;
    tile_ = thread_scratch.add<float>(RowStep::kMostRows * channels_);
  }

  void run(const Frame& frame) const override {
    const int64_t blocks = ceil_div(pixels_, RowStep::kMostRows);
    frame.pool.run(samples_ * blocks, [&](int64_t task, int thread) {
      const int64_t sample = task / blocks;
      const int64_t first = task % blocks * RowStep::kMostRows;
      const int64_t rows = std::min(RowStep::kMostRows, pixels_ - first);
      auto* tile = frame.scratch<float>(thread, tile_);
      producer_->compute_rows(frame, thread, sample * pixels_ + first, rows, tile, channels_);
      kernels_.transpose(tile, channels_, frame.at<float>(output_) + sample * channels_ * pixels_ + first, pixels_,
                         rows, channels_);
    });
  }

 private:
  RowStepPtr producer_;
  const RowKernels& kernels_;
  int output_;
  int64_t samples_, channels_, pixels_;
  size_t tile_;
};

}  // namespace

void add_planes_kernels(Kernels& table) {
  table.push_back({
      .name = "planes",
      .summary = "An FP32 product with a large result, and the transposition of that to channels first",
      .takes = [](const Schedule&, const Layer& layer) { return ends_in<work::Transpose>(layer); },
      .make = make_step<PlanesStep>,
      .example =
          [](Example& e) {
            return conv(e.input({1, 2, e.size(12000, 12200)}), e.weights({e.size(70, 80), 2, 3}));
          },
  });
}

}  // namespace ingot::cpu
