// Reduce, in a pass for each run of neighbouring axes.
#include <cmath>
#include <numeric>
#include <optional>

#include "cpu/kernels/rows.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// From [outer, length, inner] to [outer, parts, inner].
struct ReducePass {
  int64_t outer = 1, length = 1, inner = 1, parts = 1;
  size_t scratch = 0;  ///< Where its result goes, unless it is the last.
};

/// The innermost run goes first, since it reads its elements in order.
std::vector<ReducePass> reduced_runs(const Shape& shape, const std::vector<bool>& reduced) {
  std::vector<ReducePass> passes;
  int64_t inner = 1;
  for (int axis = rank_of(shape); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!reduced[axis]) {
      inner *= shape[axis];
      continue;
    }
    if (passes.empty() || passes.back().inner != inner) passes.push_back({.inner = inner});
    passes.back().length *= shape[axis];
    passes.back().outer = element_count(shape, 0, axis);
  }
  if (passes.empty()) passes.push_back({.inner = inner});
  return passes;
}

/// Long runs are taken in parts, which bounds the rounding error of a sum and gives every thread work.
std::vector<ReducePass> reduce_passes(const Shape& shape, const std::vector<bool>& reduced, bool is_float) {
  std::vector<ReducePass> passes = reduced_runs(shape, reduced);
  for (auto pass = passes.begin(); pass != passes.end(); ++pass) {
    const bool are_rows = pass->inner == 1 && is_float;
    if (pass->length < (are_rows ? 4 * kGrain : 512)) continue;
    const int64_t parts = are_rows ? 8 : static_cast<int64_t>(std::sqrt(pass->length)) / 4;
    pass = passes.insert(pass, {pass->outer, pass->length, pass->inner, parts}) + 1;
    pass->length = parts;
  }
  return passes;
}

class ReduceStep final : public Step {
 public:
  ReduceStep(const StepContext& context, const Layer& layer)
      : input_(layer.inputs[0]),
        output_(layer.outputs[0]),
        kernels_(row_kernels(context.target.isa)),
        dtype_(context.slot(input_).dtype),
        passes_(
            reduce_passes(context.slot(input_).shape, layer.get<work::Reduce>().reduced, dtype_ == DType::float32)) {
    constexpr std::array kCombiners = {Combiner::sum, Combiner::sum, Combiner::max, Combiner::min, Combiner::product};
    const Reduction kind = layer.get<work::Reduce>().kind;
    combiner_ = kCombiners.at(static_cast<size_t>(kind));
    const int64_t terms = element_count(context.slot(input_).shape) / element_count(context.slot(output_).shape);
    divisor_ = kind == Reduction::mean ? static_cast<float>(terms) : 1;
    for (ReducePass& pass : std::span(passes_).first(passes_.size() - 1))
      pass.scratch = shared_scratch.add<float>(pass.outer * pass.parts * pass.inner);
  }

  void run(const Frame& frame) const override {
    const std::byte* from = frame.at<std::byte>(input_);
    DType dtype = dtype_;
    for (const ReducePass& pass : passes_) {
      const bool is_last = &pass == &passes_.back();
      std::byte* to = is_last ? frame.at<std::byte>(output_) : frame.shared<std::byte>(pass.scratch);
      if (pass.inner == 1 && dtype == DType::float32) {
        reduce_rows(frame, pass, reinterpret_cast<const float*>(from), is_last ? divisor_ : 1,
                    reinterpret_cast<float*>(to));
      } else {
        reduce_columns(frame, pass, from, dtype, is_last ? divisor_ : 1, to);
      }
      from = to;
      dtype = result_type();
    }
  }

 private:
  DType result_type() const { return combiner_ == Combiner::sum ? DType::float32 : dtype_; }

  void reduce_rows(const Frame& frame, const ReducePass& pass, const float* input, float divisor, float* output) const {
    frame.pool.run_ranges(pass.outer * pass.parts, ceil_div(kGrain, pass.length / pass.parts),
                          [&](int64_t first, int64_t last, int) {
                            if (pass.parts == 1)
                              return kernels_.reduce(combiner_, input + first * pass.length, last - first, pass.length,
                                                     divisor, output + first);
                            for (; first < last; ++first) {
                              const int64_t start = pass.length * first / pass.parts;
                              kernels_.reduce(combiner_, input + start, 1,
                                              pass.length * (first + 1) / pass.parts - start, divisor, output + first);
                            }
                          });
  }

  void reduce_columns(const Frame& frame, const ReducePass& pass, const std::byte* input, DType dtype, float divisor,
                      std::byte* output) const {
    const int64_t length = pass.length;
    const int64_t inner = pass.inner;
    const int64_t parts = pass.parts;
    const int64_t chunk = parts > 1 ? inner : 4 * kernels_.lanes;
    const int64_t chunks = ceil_div(inner, chunk);
    const PoolKernel pool = kernels_.pool(combiner_, dtype);
    frame.pool.run_ranges(pass.outer * parts * chunks, ceil_div(kGrain, length / parts * chunk),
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

  int input_, output_;
  const RowKernels& kernels_;
  DType dtype_;
  std::vector<ReducePass> passes_;
  Combiner combiner_;
  float divisor_;
};

/// Sums of int32 and int64 over one run of axes, such as a mask's counts. They wrap around.
template <class Unsigned>
class IntegerSumStep final : public Step {
 public:
  IntegerSumStep(const StepContext& context, const Layer& layer)
      : input_(layer.inputs[0]),
        output_(layer.outputs[0]),
        pass_(reduced_runs(context.slot(input_).shape, layer.get<work::Reduce>().reduced)[0]) {}

  void run(const Frame& frame) const override {
    const int64_t length = pass_.length;
    const int64_t inner = pass_.inner;
    frame.pool.run_ranges(pass_.outer, ceil_div(kGrain, length * inner), [&](int64_t outer, int64_t last, int) {
      for (; outer < last; ++outer) {
        const Unsigned* from = frame.at<Unsigned>(input_) + outer * length * inner;
        Unsigned* to = frame.at<Unsigned>(output_) + outer * inner;
        if (inner == 1) {
          *to = std::reduce(from, from + length, Unsigned{0});
          continue;
        }
        std::fill_n(to, inner, 0);
        for (int64_t i = 0; i < length; ++i) std::transform(to, to + inner, from + i * inner, to, std::plus());
      }
    });
  }

 private:
  int input_, output_;
  ReducePass pass_;
};

bool takes_integer_sum(const Schedule& schedule, const Layer& layer) {
  const auto* work = layer.as<work::Reduce>();
  if (!work || work->kind != Reduction::sum) return false;
  const Slot& x = schedule.slot(layer.inputs[0]);
  return (x.dtype == DType::int32 || x.dtype == DType::int64) && bytes_of(x) > 0 &&
         reduced_runs(x.shape, work->reduced).size() == 1;
}

bool takes_reduce(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Reduce>()) return false;
  const DType dtype = schedule.slot(layer.inputs[0]).dtype;
  const Reduction kind = layer.get<work::Reduce>().kind;
  return dtype == DType::float32 || (is_8bit(dtype) && kind != Reduction::product && kind != Reduction::sum);
}

}  // namespace

void add_reduce_kernels(Kernels& table) {
  table.push_back({
      .name = "reduce",
      .summary = "Any reduction of FP32, and the means and extremes of 8-bit tensors",
      .takes = takes_reduce,
      .make = make_step<ReduceStep>,
      .example =
          [](Example& e) {
            return reduce(e.picture(e.size(1, 40)), static_cast<Reduction>(e.size(0, 4)), {e.size(0, 1), e.size(2, 3)});
          },
  });
  table.push_back({
      .name = "integer sum",
      .summary = "Sums of int32 and int64 over neighbouring axes",
      .takes = takes_integer_sum,
      .make =
          [](const StepContext& context, const Layer& layer) {
            return context.slot(layer.inputs[0]).dtype == DType::int32
                       ? make_step<IntegerSumStep<uint32_t>>(context, layer)
                       : make_step<IntegerSumStep<uint64_t>>(context, layer);
          },
      .example =
          [](Example& e) {
            const Value x = e.input({3, e.size(1, 9), e.size(1, 40)}, e.size(0, 1) ? DType::int32 : DType::int64);
            return reduce(x, Reduction::sum, {e.size(0, 2)});
          },
  });
}

}  // namespace ingot::cpu
