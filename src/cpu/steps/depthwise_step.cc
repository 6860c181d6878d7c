// Convolutions with one channel per group, or a few. Without a dot product for them, 8-bit ones are summed in float32,
// which is exact for small windows.
#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "cpu/kernels/depthwise.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/input_lines.h"
#include "cpu/steps/integer_filters.h"
#include "cpu/steps/products.h"
#include "cpu/steps/windows.h"

namespace ingot::cpu {
namespace {

/// Each tap adds at most 2 * 255 * 255 to the magnitude of a partial sum, which must stay below 2^24.
constexpr int64_t kMostIntegerTaps = 128;

/// [channels / lanes, taps, lanes], and then for each channel the sum's starting value that cancels `input_zero`.
Buffer pack_depthwise(const Tensor& weights, const CountedVector<int32_t>& zeros, int32_t input_zero, int64_t lanes) {
  const Tensor floats = weights.cast(DType::float32);
  const int64_t channels = weights.shape()[0];
  const int64_t taps = weights.size() / channels;
  Buffer packed(round_up(channels, lanes) * (taps + 1) * sizeof(float));
  float* offsets = packed.as<float>() + round_up(channels, lanes) * taps;
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float weight = floats.values<float>()[channel * taps + tap] - static_cast<float>(zeros[channel]);
      packed.as<float>()[(channel / lanes * taps + tap) * lanes + channel % lanes] = weight;
      offsets[channel] -= weight * static_cast<float>(input_zero);
    }
  }
  return packed;
}

/// Whether each weight, less its zero point, is an int8.
bool fits_dots(const Tensor& weights, const CountedVector<int32_t>& zeros) {
  const CountedVector<int64_t> values = to_counted_ints(weights);
  const size_t taps = values.size() / zeros.size();
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::in_range<int8_t>(values[i] - zeros[i / taps])) return false;
  }
  return true;
}

/// As `pack_depthwise`, in the form that `depthwise_dot_kernel` takes.
Buffer pack_dots(const Tensor& weights, const CountedVector<int32_t>& zeros, int32_t input_zero, int64_t lanes) {
  const CountedVector<int64_t> values = to_counted_ints(weights);
  const int64_t padded = round_up(std::ssize(zeros), lanes);
  const int64_t side = weights.shape().back();
  const int64_t words = dot_words(side);
  Buffer packed(padded * (words + 1) * sizeof(int32_t));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = i / side / side;
    const int64_t row = i / side % side;
    const int64_t word = channel / lanes * words + row / 4 * side + i % side;
    const auto weight = static_cast<int8_t>(values[i] - zeros[channel]);
    packed.as<int8_t>()[(word * lanes + channel % lanes) * 4 + row % 4] = weight;
    packed.as<int32_t>()[padded * words + channel] -= weight * input_zero;
  }
  return packed;
}

/// The result's planes are a volume's slices, or a picture's lines. Where the input's under one window would crowd the
/// cache, they are cut into bands, and one band goes through all planes before the next.
struct Bands {
  Bands(const Geometry& geometry, const Matrix& input, int64_t run, int64_t cache_bytes)
      : plane(geometry.x.output * (geometry.is_volume() ? geometry.y.output : 1)),
        unit(geometry.is_volume() ? geometry.x.output : run) {
    const int64_t lines = geometry.is_volume() ? (geometry.z.kernel + 1) * geometry.y.input : geometry.y.kernel + 1;
    const int64_t bytes = lines * geometry.x.input * input.pitch * input.element_bytes;
    count = std::min(ceil_div(bytes, cache_bytes), plane / unit / 2);
  }
  int64_t start(int64_t band) const { return std::min(ceil_div(plane, unit) * band / count * unit, plane); }

  int64_t plane, unit;  ///< In pixels. A band has whole units.
  int64_t count;
};

class DepthwiseStep final : public RowStep {
 public:
  DepthwiseStep(const StepContext& context, const Layer& layer, RowStepPtr producer)
      : geometry_(geometry_of(context.schedule, layer)),
        row_kernels_(row_kernels(context.target.isa)),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        convolve_(depthwise_kernel(context.target.isa, geometry_.x, context.slot(input_.slot).dtype)),
        bands_(geometry_, input_, convolve_.length, context.target.caches.l2 / 2),
        lines_(geometry_, input_, std::move(producer), thread_scratch) {
    if (lines_.producer()) kernel = lines_.producer()->kernel + " + ";
    const int64_t lanes = row_kernels_.lanes;
    const int64_t channels = geometry_.output_channels;
    const bool integer = layer.get<work::Product>().integer;
    const int32_t zero = input_zero_point(context.schedule, layer);
    const std::vector<Tensor> sources = weight_sources(context.schedule, layer);
    const CountedVector<int32_t> zeros = weight_zero_points(context.schedule, layer, channels);
    const DType type = context.slot(input_.slot).dtype;
    const DepthwiseKernel dots =
        integer ? depthwise_dot_kernel(context.target.isa, geometry_, type) : DepthwiseKernel();
    const bool by_dots = dots.run && fits_dots(sources[0], zeros);
    if (by_dots) convolve_ = dots;
    const bool has_groups = geometry_.groups < geometry_.input_channels;
    if (!geometry_.is_depthwise())
      convolve_ = (has_groups ? narrow_group_kernel : multiplier_kernel)(context.target.isa, geometry_.x);
    const int32_t seen_zero = zero + (by_dots && type == DType::int8 ? 128 : 0);
    if (sources[0]) {
      weights_ = context.pack<float>(fmt::format("cpu depthwise, dots {}, zero {}", by_dots, seen_zero), sources, [&] {
        return (by_dots ? pack_dots : pack_depthwise)(sources[0], zeros, seen_zero, lanes);
      });
    } else {
      computed_weights_ = layer.inputs[1];
      packed_ = shared_scratch.add<float>(round_up(channels, lanes) * geometry_.taps());
    }
    padding_ = constant_bytes(context, channels * input_.element_bytes, static_cast<uint8_t>(zero));
    tile_pitch_ = round_up(channels, lanes);
    if (integer) {
      integer_epilogue_.emplace(context, layer, by_dots ? DType::int32 : DType::float32);
      bias_ = weights_ + tile_pitch_ * (by_dots ? dot_words(geometry_.x.kernel) : geometry_.taps());
    } else {
      bias_ = float_epilogue_.emplace(context, layer).bias;
    }
    kernel += integer ? "int8 depthwise" : has_groups ? "narrow groups" : "depthwise";
    table_ = thread_scratch.add<std::byte>(geometry_.z.kernel * geometry_.taps() * convolve_.bytes_per_tap);
    if (integer || float_epilogue_->has_rest()) {
      tile_rows_ =
          convolve_.length * std::max<int64_t>(context.target.caches.l1 / 4 / (convolve_.length * tile_pitch_ * 4), 1);
      tile_ = thread_scratch.add<float>(tile_rows_ * tile_pitch_);
    }
  }

  void run(const Frame& frame) const override {
    begin(frame);
    const int64_t taps = geometry_.taps();
    for (int64_t first = 0; !weights_ && first < input_.columns; first += row_kernels_.lanes) {
      pack_panel(row_kernels_, frame.at<float>(computed_weights_) + first * taps, 1, taps, taps,
                 std::min(row_kernels_.lanes, input_.columns - first), frame.shared<float>(packed_) + first * taps);
    }
    // Each band would have its lines made again.
    if (bands_.count > 1 && !lines_.producer()) return run_bands(frame);
    const int64_t width = geometry_.x.output;
    const int64_t lines = output_.rows / width;
    if (lines < frame.pool.size()) return run_rows(frame, output_, ceil_div(kGrain, output_.columns));
    frame.pool.run_ranges(lines, ceil_div(kGrain / 4, width * output_.columns),
                          [&](int64_t first, int64_t last, int thread) {
                            compute_rows(frame, thread, first * width, (last - first) * width,
                                         frame.at<void>(output_, first * width), output_.pitch);
                          });
  }

  void begin(const Frame& frame) const override { lines_.begin(frame); }

  void compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const override {
    if (tile_rows_ == 0) return sum_rows(frame, thread, first, rows, static_cast<float*>(output), pitch);
    auto* tile = frame.scratch<float>(thread, tile_);
    for (int64_t done = 0, count = 0; done < rows; done += count) {
      // Ending with a line of the picture keeps the runs whole.
      const int64_t past_line = (first + done + tile_rows_) % geometry_.x.output;
      count = std::min(rows - done, past_line < tile_rows_ ? tile_rows_ - past_line : tile_rows_);
      sum_rows(frame, thread, first + done, count, tile, tile_pitch_);
      void* to = static_cast<std::byte*>(output) + done * pitch * output_.element_bytes;
      const Block block{first + done, count, 0, output_.columns, tile, tile_pitch_, to, pitch};
      float_epilogue_ ? float_epilogue_->finish(frame, block) : integer_epilogue_->finish(frame, block);
    }
  }

  Upcoming inputs_of(const Frame& frame, int64_t first, int64_t rows) const override {
    return lines_.new_for(frame, first, rows);
  }

 private:
  /// With as much of the epilogue as the kernel applies.
  void sum_rows(const Frame& frame, int thread, int64_t first, int64_t rows, float* output, int64_t pitch) const {
    Depthwise job{.geometry = &geometry_,
                  .input_pitch = lines_.pitch(),
                  .padding = padding_,
                  .weights = weights_ ? weights_ : frame.shared<float>(packed_),
                  .bias = bias_,
                  .table = frame.scratch<void>(thread, table_),
                  .taps = geometry_.z.kernel * geometry_.taps(),
                  .group_size = geometry_.input_channels / geometry_.groups,
                  .halvings = std::countr_zero<uint64_t>(geometry_.output_channels / geometry_.input_channels),
                  .column = first % geometry_.x.output,
                  .output_pitch = pitch};
    for (int64_t done = 0, line = first / geometry_.x.output; done < rows; done += job.pixels, ++line, job.column = 0) {
      job.lines = lines_.under(frame, thread, line);
      job.pixels = std::min(rows - done, geometry_.x.output - job.column);
      job.output = output + done * pitch;
      if (float_epilogue_) {
        job.addend = frame.at<float>(float_epilogue_->addend, first + done);
        job.addend_pitch = float_epilogue_->addend.pitch;
        job.clamp = float_epilogue_->clamp;
      }
      convolve_.run(job);
    }
  }

  /// Each thread keeps its usual share of the rows.
  void run_bands(const Frame& frame) const {
    const int64_t shares = frame.pool.size();
    frame.pool.run(shares * bands_.count, [&](int64_t task, int thread) {
      const auto [share, band] = std::div(task, bands_.count);
      const int64_t begin = output_.rows * share / shares;
      const int64_t end = output_.rows * (share + 1) / shares;
      for (int64_t plane = begin - begin % bands_.plane; plane < end; plane += bands_.plane) {
        const int64_t first = std::max(plane + bands_.start(band), begin);
        const int64_t rows = std::min(plane + bands_.start(band + 1), end) - first;
        if (rows > 0) compute_rows(frame, thread, first, rows, frame.at<void>(output_, first), output_.pitch);
      }
    });
  }

  Geometry geometry_;
  const RowKernels& row_kernels_;
  Matrix input_;
  Matrix output_;
  DepthwiseKernel convolve_;
  Bands bands_;
  InputLines lines_;
  const float* weights_ = nullptr;  ///< Null if they are computed, and so packed in each run.
  int computed_weights_ = -1;
  size_t packed_ = 0;
  const float* bias_;
  const std::byte* padding_;
  std::optional<FloatEpilogue> float_epilogue_;
  std::optional<IntegerEpilogue> integer_epilogue_;
  int64_t tile_rows_ = 0;  ///< 0 if the kernel writes straight to the output.
  int64_t tile_pitch_;
  size_t table_;
  size_t tile_ = 0;
};

}  // namespace

RowStepPtr make_depthwise(const StepContext& context, const Layer& layer, RowStepPtr producer) {
  // A group that fills a vector wastes nothing as a matrix product.
  if (context.slot(layer.inputs[1]).shape[1] >= row_kernels(context.target.isa).lanes)
    return make_float_product(context, layer, nullptr);
  return std::make_unique<DepthwiseStep>(context, layer, std::move(producer));
}

bool takes_depthwise(const Schedule& schedule, const Layer& layer) {
  if (!has_constant_weights(layer) || layer.get<work::Product>().is_matrices()) return false;
  const Geometry geometry = geometry_of(schedule, layer);
  if (layer.get<work::Product>().integer) return geometry.is_depthwise() && geometry.taps() <= kMostIntegerTaps;
  const int64_t size = geometry.input_channels / geometry.groups;
  const bool narrow = geometry.groups > 1 && geometry.input_channels == geometry.output_channels &&
                      (size == 2 || size == 4 || size == 8) && geometry.x.kernel == 3 && geometry.x.dilation == 1 &&
                      geometry.x.stride <= 2;
  const int64_t multiplier = geometry.output_channels / geometry.groups;
  const bool repeats = geometry.groups > 1 && size == 1 && (multiplier == 2 || multiplier == 4);
  return (geometry.is_depthwise() || narrow || repeats) && schedule.slot(layer.inputs[0]).dtype == DType::float32;
}

void add_depthwise_kernels(Kernels& table) {
  table.push_back({
      .name = "depthwise",
      .summary = "FP32 and 8-bit convolutions with one channel to a group, and FP32 ones with up to 8",
      .takes = takes_depthwise,
      .make = [](const StepContext& context, const Layer& layer) -> StepPtr { return make_depthwise(context, layer); },
      .example =
          [](Example& e) {
            const int64_t channels = e.size(2, 40);
            return conv(e.picture(channels), e.weights({channels, 1, e.size(1, 5), e.size(1, 5)}), {},
                        {.groups = channels});
          },
      .takes_epilogue = true,
      .takes_pitch = takes_any_pitch,
      .in_place = true,
      .make_rows = make_depthwise,
  });
}

}  // namespace ingot::cpu
