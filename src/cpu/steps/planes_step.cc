// Products whose results have their channels first.
#include "cpu/kernels/rows.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/products.h"
#include "cpu/steps/windows.h"

namespace ingot::cpu {
namespace {

/// Turns the rows into planes while they are in the cache.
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
    producer_->begin(frame);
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

/// With so few terms, turning the windows is less work than turning the results. The filters are then the left factor.
class ShallowPlanesStep final : public Step {
 public:
  static bool suits(const Schedule& schedule, const Layer& layer) {
    constexpr int64_t kMostDepth = 32;
    if (layer.parts.size() != 2) return false;
    const Layer& product = layer.parts[0];
    const Geometry geometry = geometry_of(schedule, product);
    return product.precision != Precision::bf16 && !geometry.is_pointwise() && geometry.groups == 1 &&
           geometry.taps() * geometry.input_channels <= std::min(kMostDepth, geometry.output_channels / 2) &&
           ExpressionPrefix(schedule, product, Stages::bias_and_clamp).rest.empty();
  }

  ShallowPlanesStep(const StepContext& context, const Layer& layer)
      : gemm_(float_gemm(context.target.isa)),
        geometry_(geometry_of(context.schedule, layer.parts[0])),
        layout_(context.cache, geometry_, gemm_.lanes, gemm_.panel_columns),
        input_(context.matrix(layer.parts[0].inputs[0])),
        windows_(context, geometry_, layout_, input_, 0),
        is_signal_(geometry_.y.input == 1 && geometry_.y.is_identity() && geometry_.x.pad_begin == 0 &&
                   geometry_.x.pad_end == 0 && windows_.segments() == 1 &&
                   geometry_.batch == context.slot(layer.outputs[0]).shape[0]),
        output_(layer.outputs[0]),
        samples_(context.slot(output_).shape[0]),
        depth_(layout_.depth()),
        pitch_(round_up(depth_, 16)),
        transpose_(row_kernels(context.target.isa).transpose),
        filters_(geometry_.output_channels * depth_) {
    kernel = "turned direct + planes";
    const Layer& product = layer.parts[0];
    const FloatEpilogue epilogue(context, product, Stages::bias_and_clamp);
    bias_ = epilogue.bias;
    clamp_ = epilogue.clamp;
    const float* packed = pack_float_filters(context, context.slot(product.inputs[1]).constant, geometry_, layout_);
    for (const Panel& panel : layout_.panels) {
      transpose_(packed + panel.start * layout_.depth(), panel.width, &filters_[panel.column * depth_], depth_,
                 layout_.depth(), panel.columns);
    }
    windows_.reserve(thread_scratch, kPixels);
    rows_ = thread_scratch.add<float>(gemm_.panel_columns * pitch_);
    panels_ = thread_scratch.add<float>(kPixels * pitch_);
  }

  void run(const Frame& frame) const override {
    const int64_t channels = geometry_.output_channels;
    const int64_t pixels = geometry_.output_pixels() / samples_;
    const int64_t blocks = ceil_div(pixels, kPixels);
    frame.pool.run(samples_ * blocks, [&](int64_t task, int thread) {
      const int64_t first = task % blocks * kPixels;
      const int64_t count = std::min(kPixels, pixels - first);
      const float* panels = turn_windows(frame, thread, task / blocks * pixels + first, count);
      float* planes = frame.at<float>(output_) + task / blocks * channels * pixels + first;
      for (int64_t pixel = 0; pixel < count; pixel += gemm_.panel_columns) {
        gemm_.run({.rows = channels,
                   .columns = std::min(gemm_.panel_columns, count - pixel),
                   .a = filters_.data(),
                   .a_pitch = depth_,
                   .depth = depth_,
                   .b = panels + pixel * pitch_,
                   .c = planes + pixel,
                   .c_pitch = pixels,
                   .row_bias = bias_,
                   .clamp = clamp_});
      }
    });
  }

 private:
  static constexpr int64_t kPixels = 256;

  const float* turn_windows(const Frame& frame, int thread, int64_t first, int64_t count) const {
    windows_.list(frame, thread, first, count);
    const void* const* runs = windows_.table(frame, thread);
    auto* panels = frame.scratch<float>(thread, panels_);
    auto* rows = frame.scratch<float>(thread, rows_);
    const int64_t segments = windows_.segments();
    const int64_t length = windows_.segment_length();
    const int64_t step = geometry_.x.stride * input_.pitch;
    for (int64_t pixel = 0; pixel < count; pixel += gemm_.panel_columns) {
      const int64_t columns = std::min(gemm_.panel_columns, count - pixel);
      const int64_t width = round_up(columns, gemm_.lanes);
      const auto run = [&](int64_t index) { return static_cast<const float*>(runs[pixel * segments + index]); };
      float* panel = panels + pixel * pitch_;
      if (is_signal_ && frame.at<float>(input_, input_.rows - 1) - run(0) >= width * step + pitch_) {
        transpose_(run(0), step, panel, width, width, pitch_);
      } else {
        for (int64_t column = 0; column < columns; ++column) {
          for (int64_t segment = 0; segment < segments; ++segment)
            std::copy_n(run(column * segments + segment), length, rows + column * pitch_ + segment * length);
        }
        transpose_(rows, pitch_, panel, width, width, pitch_);
      }
    }
    return panels;
  }

  GemmKernel<float> gemm_;
  Geometry geometry_;
  FilterLayout layout_;
  Matrix input_;
  Windows windows_;
  bool is_signal_;  ///< A sample's windows are evenly spaced runs of the input.
  int output_;
  int64_t samples_, depth_;
  int64_t pitch_;  ///< The depth in whole squares of a transposition.
  decltype(RowKernels::transpose) transpose_;
  CountedVector<float> filters_;
  const float* bias_;
  Clamp clamp_;
  size_t rows_, panels_;
};

}  // namespace

void add_planes_kernels(Kernels& table) {
  table.push_back({
      .name = "planes",
      .summary = "An FP32 product with a large result, and the transposition of that to channels first",
      .takes = [](const Schedule&, const Layer& layer) { return ends_in<work::Transpose>(layer); },
      .make =
          [](const StepContext& context, const Layer& layer) {
            return ShallowPlanesStep::suits(context.schedule, layer) ? make_step<ShallowPlanesStep>(context, layer)
                                                                     : make_step<PlanesStep>(context, layer);
          },
      .example =
          [](Example& e) {
            return conv(e.input({1, 2, e.size(12000, 12200)}), e.weights({e.size(70, 80), 2, 3}));
          },
  });
}

}  // namespace ingot::cpu
