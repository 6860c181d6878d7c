// Reduce over neighbouring axes.
#include <cmath>
#include <optional>

#include "cpu/kernels/rows.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// A tensor as [outer, length, inner], of which the middle is reduced.
struct ReducedShape {
  int64_t outer = 1, length = 1, inner = 1;
};

std::optional<ReducedShape> reduced_shape(const Schedule& schedule, const Layer& layer) {
  const Shape& shape = schedule.slot(layer.inputs[0]).shape;
  const std::vector<bool>& reduced = layer.get<work::Reduce>().reduced;
  ReducedShape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (reduced[axis] && result.inner > 1) return std::nullopt;
    (reduced[axis] ? result.length : result.length > 1 ? result.inner : result.outer) *= shape[axis];
  }
  return result;
}

class ReduceStep final : public Step {
 public:
  ReduceStep(const StepContext& context, const Layer& layer)
      : shape_(reduced_shape(context.schedule, layer).value_or(ReducedShape())),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        kernels_(row_kernels(context.target.isa)),
        dtype_(context.slot(input_.slot).dtype) {
    const Reduction kind = layer.get<work::Reduce>().kind;
    combiner_ = kind == Reduction::max ? Combiner::max : kind == Reduction::min ? Combiner::min : Combiner::sum;
    divisor_ = kind == Reduction::mean ? static_cast<float>(shape_.length) : 1;
    // Long columns are taken in parts, which bounds the rounding error of a sum and gives every thread work.
    if (shape_.length < 512 || (shape_.inner == 1 && dtype_ == DType::float32)) return;
    parts_ = static_cast<int64_t>(std::sqrt(shape_.length)) / 4;
    partial_ = shared_scratch.add<float>(shape_.outer * parts_ * shape_.inner);
  }

  void run(const Frame& frame) const override {
    const auto [outer, length, inner] = shape_;
    if (inner == 1 && dtype_ == DType::float32) {
      frame.pool.run_ranges(outer, ceil_div(kGrain, length), [&](int64_t first, int64_t last, int) {
        kernels_.reduce(combiner_, frame.at<float>(input_.slot) + first * shape_.length, last - first, shape_.length,
                        divisor_, frame.at<float>(output_.slot) + first);
      });
      return;
    }
    if (parts_ == 1)
      return reduce_columns(frame, frame.at<std::byte>(input_), dtype_, length, 1, divisor_,
                            frame.at<std::byte>(output_));
    std::byte* partial = frame.shared_scratch + partial_;
    reduce_columns(frame, frame.at<std::byte>(input_), dtype_, length, parts_, 1, partial);
    reduce_columns(frame, partial, result_type(), parts_, 1, divisor_, frame.at<std::byte>(output_));
  }

 private:
  DType result_type() const { return combiner_ == Combiner::sum ? DType::float32 : dtype_; }

  /// From [outer, length, inner] to [outer, parts, inner].
  void reduce_columns(const Frame& frame, const std::byte* input, DType dtype, int64_t length, int64_t parts,
                      float divisor, std::byte* output) const {
    const int64_t inner = shape_.inner;
    const int64_t chunk = parts > 1 ? inner : 4 * kernels_.lanes;
    const int64_t chunks = ceil_div(inner, chunk);
    const PoolKernel pool = kernels_.pool(combiner_, dtype);
    frame.pool.run_ranges(shape_.outer * parts * chunks, ceil_div(kGrain, length / parts * chunk),
                          [&](int64_t first, int64_t last, int) {
                            for (int64_t task = first; task < last; ++task) {
                              const int64_t result = task / chunks;
                              const int64_t row = length * result / parts;
                              const int64_t column = task % chunks * chunk;
                              pool({.input = input + (row * inner + column) * size_of(dtype),
                                    .height = 1,
                                    .width = length * (result + 1) / parts - row,
                                    .column_step = inner,
                                    .pixels = 1,
                                    .channels = std::min(chunk, inner - column),
                                    .divisor = divisor,
                                    .output = output + (result * inner + column) * size_of(result_type())});
                            }
                          });
  }

  ReducedShape shape_;
  Matrix input_;
  Matrix output_;
  const RowKernels& kernels_;
  DType dtype_;
  Combiner combiner_;
  float divisor_;
  int64_t parts_ = 1;
  size_t partial_ = 0;
};

bool takes_reduce(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Reduce>()) return false;
  const DType dtype = schedule.slot(layer.inputs[0]).dtype;
  const Reduction kind = layer.get<work::Reduce>().kind;
  return has_pool_kernel(dtype) && kind != Reduction::product && (kind != Reduction::sum || dtype == DType::float32) &&
         reduced_shape(schedule, layer);
}

}  // namespace

void add_reduce_kernels(Kernels& table) {
  table.push_back({
      .name = "reduce",
      .summary = "FP32 and 8-bit sums, means and extremes over neighbouring axes",
      .takes = takes_reduce,
      .make = make_step<ReduceStep>,
      .example = [](Example& e) { return reduce(e.picture(e.size(1, 40)), Reduction::max, {e.size(0, 3)}); },
  });
}

}  // namespace ingot::cpu
