// A layer that is only an expression.
#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// As many trailing axes as can count as one, so that rows are long.
int first_mergeable_axis(const StepContext& context, const Layer& layer) {
  const Shape& result = context.slot(layer.outputs[0]).shape;
  const int rank = rank_of(result);
  const auto merges_from = [&](int axis, int slot) {
    const int64_t count = element_count(context.slot(slot).shape, axis, rank);
    const Matrix matrix = context.matrix(slot);
    return matrix.pitch == matrix.columns && (count == 1 || count == element_count(result, axis, rank));
  };
  int axis = std::max(rank - 1, 0);
  while (axis > 0 && merges_from(axis - 1, layer.outputs[0]) &&
         std::ranges::all_of(layer.operands, [&](int slot) { return merges_from(axis - 1, slot); })) {
    --axis;
  }
  return axis;
}

class ExpressionStep final : public RowStep {
 public:
  ExpressionStep(const StepContext& context, const Layer& layer, int first_column_axis)
      : program_(compile_program(context, layer, layer.epilogue, first_column_axis)),
        interpret_(interpreter(context.target.isa)),
        output_(context.matrix(layer.outputs[0])) {
    kernel = "expression";
    for (const int slot : layer.operands) {
      const Matrix operand = context.matrix(slot);
      if (operand.rows == output_.rows && operand.pitch <= output_.columns * 3 / 2) streamed_ = operand;
    }
    const int64_t rows = element_count(context.slot(output_.slot).shape, 0, first_column_axis);
    if (rows != output_.rows) {
      output_.columns = output_.pitch = output_.columns * output_.rows / rows;
      output_.rows = rows;
    }
  }

  void run(const Frame& frame) const override {
    const bool by_rows = output_.rows >= 4 * frame.pool.size() || output_.columns < kGrain;
    const int64_t grain = ceil_div(kGrain, by_rows ? output_.columns : output_.rows);
    frame.pool.run_ranges(by_rows ? output_.rows : output_.columns, grain, [&](int64_t first, int64_t last, int) {
      Block block =
          by_rows ? Block{first, last - first, 0, output_.columns} : Block{0, output_.rows, first, last - first};
      block.output = frame.at<void>(output_, block.row, block.column);
      block.output_pitch = output_.pitch;
      interpret_(program_, frame.addresses, block);
    });
  }

  void compute_rows(const Frame& frame, int /*thread*/, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const override {
    interpret_(program_, frame.addresses, {first, rows, 0, output_.columns, nullptr, 0, output, pitch});
  }

  Upcoming inputs_of(const Frame& frame, int64_t first, int64_t rows) const override {
    if (streamed_.slot < 0) return {};
    return {frame.at<void>(streamed_, first), rows * streamed_.pitch * streamed_.element_bytes};
  }

 private:
  Matrix streamed_;  ///< An operand as large as the result, if there is one whose rows are close together.
  Program program_;
  Interpreter interpret_;
  Matrix output_;
};

/// Dequantises an 8-bit tensor, perhaps adds another, clamps and quantises, all in one pass.
class RequantizeStep final : public RowStep {
 public:
  /// Null if the layer has some other form.
  static RowStepPtr match(const StepContext& context, const Layer& layer) {
    const Shape& shape = context.slot(layer.outputs[0]).shape;
    const Instruction& first = layer.epilogue.front();
    if (first.function != Function::operand || shape.empty() || shape.back() < 16) return nullptr;
    const int input = layer.operands[first.arguments[0]];
    if (!is_8bit(context.slot(input).dtype) || context.slot(input).shape != shape) return nullptr;
    Layer as_epilogue = layer;
    as_epilogue.epilogue.front() = {Function::accumulator, first.dtype};
    auto step = std::make_unique<RequantizeStep>(context, as_epilogue, input);
    return step->epilogue_.is_fused() ? std::move(step) : nullptr;
  }

  RequantizeStep(const StepContext& context, const Layer& layer, int input)
      : input_(context.matrix(input)),
        output_(context.matrix(layer.outputs[0])),
        epilogue_(context, layer, context.slot(input).dtype) {
    kernel = "int8 expression";
  }

  void run(const Frame& frame) const override { run_rows(frame, output_, ceil_div(kGrain, output_.columns)); }

  void compute_rows(const Frame& frame, int /*thread*/, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const override {
    epilogue_.finish(frame,
                     {first, rows, 0, output_.columns, frame.at<void>(input_, first), input_.pitch, output, pitch});
  }

 private:
  Matrix input_;
  Matrix output_;
  IntegerEpilogue epilogue_;
};

/// Any function from one 8-bit tensor to another, as a table.
class TableStep final : public RowStep {
 public:
  static bool suits(const StepContext& context, const Layer& layer) {
    constexpr size_t kLeastBytes = 4096;
    const Slot& result = context.slot(layer.outputs[0]);
    return layer.operands.size() == 1 && is_8bit(context.slot(layer.operands[0]).dtype) && is_8bit(result.dtype) &&
           context.slot(layer.operands[0]).shape == result.shape && bytes_of(result) >= kLeastBytes;
  }

  TableStep(const StepContext& context, const Layer& layer)
      : input_(context.matrix(layer.operands[0])),
        output_(context.matrix(layer.outputs[0])),
        kernels_(integer_kernels(context.target.isa)) {
    kernel = "int8 table";
    std::iota(table_.begin(), table_.end(), 0);
    const Tensor codes = Tensor::wrap(context.slot(input_.slot).dtype, {256}, table_.data());
    const Tensor results = evaluate(layer.epilogue, Tensor(), std::span(&codes, 1)).clone();
    std::memcpy(table_.data(), results.data(), table_.size());
  }

  void run(const Frame& frame) const override { run_rows(frame, output_, ceil_div(kGrain, output_.columns)); }

  void compute_rows(const Frame& frame, int /*thread*/, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const override {
    const int64_t joined = pitch == output_.columns && input_.pitch == pitch ? rows : 1;
    for (int64_t row = 0; row < rows; row += joined) {
      kernels_.look_up(table_.data(), frame.at<uint8_t>(input_, first + row),
                       static_cast<uint8_t*>(output) + row * pitch, joined * output_.columns);
    }
  }

 private:
  alignas(16) std::array<uint8_t, 256> table_{};
  Matrix input_;
  Matrix output_;
  const IntegerKernels& kernels_;
};

RowStepPtr make_expression(const StepContext& context, const Layer& layer, int first_column_axis) {
  if (RowStepPtr step = RequantizeStep::match(context, layer)) return step;
  if (TableStep::suits(context, layer)) return std::make_unique<TableStep>(context, layer);
  return std::make_unique<ExpressionStep>(context, layer, first_column_axis);
}

}  // namespace

void add_expression_kernels(Kernels& table) {
  table.push_back({
      .name = "expression",
      .summary = "Any run of elementwise operators on FP32 and bool, with casts at its ends",
      .takes = takes_all<work::Map>,
      .make = [](const StepContext& context, const Layer& layer) -> StepPtr {
        return make_expression(context, layer, first_mergeable_axis(context, layer));
      },
      .example =
          [](Example& e) {
            return tanh(e.picture(3) * e.input({3, 1, 1}));
          },
      .takes_pitch = takes_any_pitch,
      .in_place = true,
      .make_rows = [](const StepContext& context, const Layer& layer, RowStepPtr) -> RowStepPtr {
        return make_expression(context, layer, rank_of(context.slot(layer.outputs[0]).shape) - 1);
      },
  });
}

}  // namespace ingot::cpu
