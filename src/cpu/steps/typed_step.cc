// Arithmetic on int32, int64, float64 and bool, running sums, and products of float64.
#include <cstring>

#include "cpu/device/description.h"
#include "cpu/kernels/typed.h"
#include "cpu/steps/around_axis.h"
#include "cpu/steps/strided_runs.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// One function, and the slots of its arguments.
struct Application {
  Application(const Schedule& schedule, const Layer& layer, Isa isa) {
    Function function = Function::accumulator;
    if (const auto* arithmetic = layer.as<work::Arithmetic>()) {
      function = arithmetic->function;
      slots = layer.inputs;
    } else if (layer.is<work::Map>() && layer.epilogue.size() == layer.operands.size() + 1) {
      // Logic on whole tensors is quicker on their bytes than through floats.
      const Instruction& last = layer.epilogue.back();
      function = last.function;
      for (int i = 0; i < info(function).arity; ++i)
        slots.push_back(layer.operands[layer.epilogue[last.arguments[i]].arguments[0]]);
      const auto is_whole = [&](int slot) {
        return schedule.slot(slot).dtype == DType::boolean &&
               schedule.slot(slot).shape == schedule.slot(layer.outputs[0]).shape;
      };
      if (!std::ranges::all_of(slots, is_whole)) return;
    }
    if (!slots.empty())
      map = typed_kernels(isa).map(function, schedule.slot(slots.back()).dtype, schedule.slot(layer.outputs[0]).dtype);
  }

  TypedMap map = nullptr;
  std::vector<int> slots;
};

std::vector<Shape> broadcast_strides_of(const StepContext& context, const std::vector<int>& slots, const Shape& shape) {
  std::vector<Shape> strides;
  strides.reserve(slots.size());
  for (const int slot : slots) strides.push_back(broadcast_strides(context.slot(slot).shape, shape));
  return strides;
}

class ArithmeticStep final : public Step {
 public:
  ArithmeticStep(const StepContext& context, const Layer& layer)
      : job_(context.schedule, layer, context.target.isa),
        output_(context.matrix(layer.outputs[0])),
        runs_(context.slot(output_.slot).shape,
              broadcast_strides_of(context, job_.slots, context.slot(output_.slot).shape)) {
    for (const int slot : job_.slots) bytes_.push_back(context.matrix(slot).element_bytes);
  }

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(
        output_.rows * output_.columns, 8 * kGrain / bytes_.back(), [&](int64_t first, int64_t last, int) {
          runs_.for_each(first, last, kChunk, [&](int64_t at, int64_t count, const StridedRuns::Offsets& offsets) {
            alignas(64) std::byte repeated[3][kChunk * 8];
            const void* arguments[3] = {};
            for (size_t i = 0; i < bytes_.size(); ++i) {
              arguments[i] = frame.at<std::byte>(job_.slots[i]) + offsets[i] * bytes_[i];
              if (runs_.steps()[i] == 0) arguments[i] = repeat(arguments[i], bytes_[i], count, repeated[i]);
            }
            job_.map(arguments, frame.at<std::byte>(output_.slot) + at * output_.element_bytes, count);
          });
        });
  }

 private:
  static constexpr int64_t kChunk = 1024;

  static const void* repeat(const void* element, int64_t bytes, int64_t count, std::byte* to) {
    std::memcpy(to, element, bytes);
    for (int64_t done = bytes; done < count * bytes; done *= 2) std::memcpy(to + done, to, done);
    return to;
  }

  Application job_;
  Matrix output_;
  StridedRuns runs_;
  Shape bytes_;
};

class RunningSumStep final : public Step {
 public:
  RunningSumStep(const StepContext& context, const Layer& layer)
      : work_(layer.get<work::RunningSum>()),
        x_(context.schedule, layer, work_.axis),
        bytes_(context.matrix(x_.input).element_bytes),
        sum_(typed_kernels(context.target.isa).running_sum(context.slot(x_.input).dtype)) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kColumns = 256;
    const int64_t parts = ceil_div(x_.inner, kColumns);
    frame.pool.run_ranges(
        x_.outer * parts, ceil_div(kGrain, x_.length * std::min(x_.inner, kColumns)),
        [&](int64_t task, int64_t last, int) {
          for (; task < last; ++task) {
            const int64_t column = task % parts * kColumns;
            const int64_t at =
                ((task / parts * x_.length + (work_.reverse ? x_.length - 1 : 0)) * x_.inner + column) * bytes_;
            sum_(frame.at<std::byte>(x_.input) + at, frame.at<std::byte>(x_.output) + at, x_.length,
                 work_.reverse ? -x_.inner : x_.inner, std::min(kColumns, x_.inner - column), work_.exclusive);
          }
        });
  }

 private:
  work::RunningSum work_;
  AroundAxis x_;
  int64_t bytes_;
  RunningSum sum_;
};

bool takes_wide_product(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Product>() || !layer.get<work::Product>().is_matrices()) return false;
  const Slot& a = schedule.slot(layer.inputs[0]);
  const Shape& b = schedule.slot(layer.inputs[1]).shape;
  const bool pairs_up =
      a.shape.size() == b.size() && b.size() > 2 && std::equal(b.begin(), b.end() - 2, a.shape.begin());
  return a.dtype == DType::float64 && (b.size() == 2 || pairs_up);
}

class WideProductStep final : public Step {
 public:
  WideProductStep(const StepContext& context, const Layer& layer)
      : a_(context.matrix(layer.inputs[0])),
        b_(context.matrix(layer.inputs[1])),
        output_(layer.outputs[0]),
        rows_each_(a_.rows / (b_.rows / a_.columns)),
        kernels_(typed_kernels(context.target.isa)) {}

  void run(const Frame& frame) const override {
    constexpr int64_t kMostRows = 144;
    const int64_t matrices = a_.rows / rows_each_;
    const int64_t wanted = round_up(ceil_div(rows_each_, kMostRows), ceil_div(int64_t{frame.pool.size()}, matrices));
    const int64_t rows = round_up(ceil_div(rows_each_, wanted), 6);
    const int64_t parts = ceil_div(rows_each_, rows);
    frame.pool.run_ranges(
        matrices * parts, ceil_div(kGrain, a_.columns * b_.columns), [&](int64_t task, int64_t last, int) {
          for (; task < last; ++task) {
            const int64_t row = task / parts * rows_each_ + task % parts * rows;
            kernels_.multiply(frame.at<double>(a_, row), frame.at<double>(b_, task / parts * a_.columns),
                              frame.at<double>(output_) + row * b_.columns,
                              std::min(rows, rows_each_ - task % parts * rows), a_.columns, b_.columns);
          }
        });
  }

 private:
  Matrix a_, b_;
  int output_;
  int64_t rows_each_;
  const TypedKernels& kernels_;
};

Value arithmetic_example(Example& e) {
  constexpr Op kOps[] = {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::FMod, Op::Min, Op::Max, Op::Xor, Op::Or};
  const DType dtype = e.size(0, 1) ? DType::int32 : DType::int64;
  const Value a = e.picture(3, dtype);
  const Value b = e.input({3, 1, e.size(0, 1) ? 1 : a.shape().back()}, dtype);
  const Value chosen = add_op(Op::And, {add_op(Op::Less, {a, b}), add_op(Op::LessOrEqual, {b, -a})});
  const Value y = add_op(Op::Where, {chosen, add_op(kOps[e.size(0, 9)], {a, b}), add_op(kOps[e.size(0, 9)], {b, a})});
  return cast(y, DType::float64) / 3;
}

}  // namespace

void add_typed_kernels(Kernels& table) {
  table.push_back({
      .name = "arithmetic",
      .summary = "One of the common functions on int32, int64, float64 or bool",
      .takes = [](const Schedule& schedule,
                  const Layer& layer) { return Application(schedule, layer, Isa()).map != nullptr; },
      .make = make_step<ArithmeticStep>,
      .example = arithmetic_example,
      .estimate = [](const Schedule& schedule,
                     const Layer& layer) { return kZen5.tuned.microseconds(schedule, layer) / 2; },
  });
  table.push_back({
      .name = "running sum",
      .summary = "CumSum of FP32, int32 and int64",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return layer.is<work::RunningSum>() &&
                   typed_kernels(Isa()).running_sum(schedule.slot(layer.inputs[0]).dtype);
          },
      .make = make_step<RunningSumStep>,
      .example =
          [](Example& e) {
            const Value x = e.picture(3, e.size(0, 1) ? DType::float32 : DType::int64);
            return add_op(Op::CumSum, {x, ints_like(x, {e.size(1, 3)})},
                          {{attr::exclusive, e.size(0, 1)}, {attr::reverse, e.size(0, 1)}});
          },
  });
  table.push_back({
      .name = "float64 product",
      .summary = "Matrix products of float64",
      .tier = Tier::general,
      .takes = takes_wide_product,
      .make = make_step<WideProductStep>,
      .example =
          [](Example& e) {
            const int64_t columns = e.size(1, 40);
            return matmul(e.input({2, e.size(1, 40), 7}, DType::float64),
                          e.input(e.size(0, 1) ? Shape{2, 7, columns} : Shape{7, columns}, DType::float64));
          },
  });
}

}  // namespace ingot::cpu
