// Group and instance norms of pictures whose channels are last.
#include <cmath>

#include "cpu/kernels/rows.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"
#include "plan/examples.h"

namespace ingot::cpu {
namespace {

/// Sums up runs of pixels channel by channel, merges those sums for each group, and then scales.
class GroupNormStep final : public Step {
 public:
  GroupNormStep(const StepContext& context, const Layer& layer)
      : norm_(layer.get<work::GroupNorm>()),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        samples_(context.slot(input_.slot).shape[0]),
        pixels_(input_.rows / samples_),
        run_(std::clamp<int64_t>(context.target.caches.l1 / 8 / input_.columns, 16, 128)),
        runs_(ceil_div(pixels_, run_)),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer, Stages::none),
        sums_(shared_scratch.add<float>(samples_ * runs_ * 2 * input_.columns)),
        terms_(shared_scratch.add<float>(samples_ * 3 * input_.columns)),
        tile_(thread_scratch.add<float>(run_ * input_.columns)) {}

  void run(const Frame& frame) const override {
    const int64_t channels = input_.columns;
    for_each_run(frame, [&](int64_t run, int64_t row, int64_t rows, int /*thread*/) {
      float* sums = sums_of(frame, run);
      kernels_.column_distances(frame.at<float>(input_, row), rows, channels, sums, sums + channels);
    });
    frame.pool.run_ranges(samples_ * norm_.groups, ceil_div(kGrain / 8, runs_ * channels / norm_.groups),
                          [&](int64_t first, int64_t last, int /*thread*/) {
                            for (; first < last; ++first)
                              settle_group(frame, first / norm_.groups, first % norm_.groups);
                          });
    for_each_run(frame, [&](int64_t run, int64_t row, int64_t rows, int thread) {
      auto* output = frame.at<float>(output_, row);
      float* scaled = epilogue_.has_rest() ? frame.scratch<float>(thread, tile_) : output;
      kernels_.scale_columns(frame.at<float>(input_, row), terms_of(frame, run / runs_), scaled, rows, channels);
      if (epilogue_.has_rest())
        epilogue_.finish(frame, {row, rows, 0, channels, scaled, channels, output, output_.pitch});
    });
  }

 private:
  int64_t rows_in(int64_t run) const { return std::min(run_, pixels_ - run % runs_ * run_); }
  int64_t first_row(int64_t run) const { return run / runs_ * pixels_ + run % runs_ * run_; }
  float* sums_of(const Frame& frame, int64_t run) const {
    return frame.shared<float>(sums_) + run * 2 * input_.columns;
  }
  float* terms_of(const Frame& frame, int64_t sample) const {
    return frame.shared<float>(terms_) + sample * 3 * input_.columns;
  }

  template <class Visit>
  void for_each_run(const Frame& frame, const Visit& visit) const {
    frame.pool.run_ranges(samples_ * runs_, ceil_div(kGrain, run_ * input_.columns),
                          [&](int64_t first, int64_t last, int thread) {
                            for (; first < last; ++first) visit(first, first_row(first), rows_in(first), thread);
                          });
  }

  /// Distances are moved to the group's first element, so that a large mean cannot swallow the variance.
  void settle_group(const Frame& frame, int64_t sample, int64_t group) const {
    const int64_t channels = input_.columns;
    const int64_t width = channels / norm_.groups;
    const double origin = *frame.at<float>(input_, sample * pixels_, group * width);
    double sum = 0;
    double squares = 0;
    for (int64_t run = sample * runs_; run < (sample + 1) * runs_; ++run) {
      const float* centres = frame.at<float>(input_, first_row(run), group * width);
      const float* sums = sums_of(frame, run) + group * width;
      const auto rows = static_cast<double>(rows_in(run));
#pragma omp simd reduction(+ : sum, squares)
      for (int64_t i = 0; i < width; ++i) {
        const double shift = centres[i] - origin;
        sum += sums[i] + rows * shift;
        squares += sums[channels + i] + shift * (2.0 * sums[i] + rows * shift);
      }
    }
    const auto count = static_cast<double>(pixels_ * width);
    const double mean = origin + sum / count;
    const double variance = std::max(squares / count - sum / count * (sum / count), 0.0);
    float* terms = terms_of(frame, sample) + group * width;
    std::fill_n(terms, width, static_cast<float>(mean));
    std::fill_n(terms + channels, width, static_cast<float>(mean - terms[0]));
    std::fill_n(terms + 2 * channels, width, static_cast<float>(1 / std::sqrt(variance + norm_.epsilon)));
  }

  work::GroupNorm norm_;
  Matrix input_, output_;
  int64_t samples_, pixels_;
  int64_t run_, runs_;  ///< Pixels in a run, and runs in a sample.
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
  size_t sums_, terms_, tile_;
};

}  // namespace

void add_group_norm_kernels(Kernels& table) {
  table.push_back({
      .name = "group norm",
      .summary = "FP32 group and instance norms",
      .takes = takes_floats<work::GroupNorm>,
      .make = make_step<GroupNormStep>,
      .example = group_norm_example,
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cpu
