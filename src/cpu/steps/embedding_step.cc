// A dense layer over rows gathered from constant tables. Each table is multiplied by its part of the weights once, and
// a run only adds up rows of the products.
#include "cpu/steps/epilogue.h"
#include "cpu/steps/filters.h"
#include "cpu/steps/indices.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// `table` times the rows of `weights` from `first_row` on, with rows of `pitch`.
Buffer fold_table(const StepContext& context, const Tensor& table, const Tensor& weights, int64_t first_row,
                  int64_t pitch) {
  const GemmKernel<float> gemm = float_gemm(context.target.isa);
  const int64_t rows = table.shape()[0];
  const int64_t depth = table.shape()[1];
  const int64_t columns = weights.shape()[1];
  Buffer folded(checked_multiply(rows, pitch) * sizeof(float));
  context.fill(folded, ceil_div(columns, gemm.panel_columns), [&](int64_t index) {
    const int64_t column = index * gemm.panel_columns;
    const int64_t count = std::min(gemm.panel_columns, columns - column);
    CountedVector<float> panel(depth * gemm.panel_columns);
    pack_panel(row_kernels(context.target.isa), weights.values<float>().data() + first_row * columns + column, columns,
               1, depth, count, panel.data());
    gemm.run({.rows = rows,
              .columns = count,
              .a = table.data(),
              .a_pitch = depth,
              .depth = depth,
              .b = panel.data(),
              .c = folded.as<float>() + column,
              .c_pitch = pitch});
  });
  return folded;
}

class EmbeddingStep final : public RowStep {
 public:
  EmbeddingStep(const StepContext& context, const Layer& layer)
      : output_(context.matrix(layer.outputs[0])),
        kernels_(row_kernels(context.target.isa)),
        epilogue_(context, layer, Stages::bias_and_clamp),
        pitch_(round_up(output_.columns, kernels_.lanes)) {
    kernel = "folded embedding";
    const Tensor& weights = context.slot(layer.inputs[0]).constant;
    int64_t first_row = 0;
    for (size_t input = 1; input < layer.inputs.size(); input += 2) {
      const Tensor& table = context.slot(layer.inputs[input]).constant;
      const auto* folded = context.pack<float>(fmt::format("cpu folded table from row {}", first_row), {table, weights},
                                               [&] { return fold_table(context, table, weights, first_row, pitch_); });
      terms_.push_back({folded, Indices(context, layer.inputs[input + 1], table.shape(), 0)});
      first_row += table.shape()[1];
    }
    sources_ = thread_scratch.add<const float*>(kMostRows * std::ssize(terms_));
    if (epilogue_.has_rest()) tile_ = thread_scratch.add<float>(kMostRows * output_.columns);
  }

  void run(const Frame& frame) const override { run_rows(frame, output_, ceil_div(kGrain, pitch_)); }

  void compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const override {
    const auto** sources = frame.scratch<const float*>(thread, sources_);
    const int64_t count = std::ssize(terms_);
    for (int64_t term = 0; term < count; ++term) {
      const auto& [table, indices] = terms_[term];
      for (int64_t row = 0; row < rows; ++row)
        sources[row * count + term] = table + indices.at(frame, first + row) * pitch_;
    }
    const bool direct = !epilogue_.has_rest();
    float* sums = direct ? static_cast<float*>(output) : frame.scratch<float>(thread, tile_);
    kernels_.add_rows(sources, count, rows, output_.columns, epilogue_.bias, epilogue_.clamp, sums,
                      direct ? pitch : output_.columns);
    if (!direct) epilogue_.finish(frame, {first, rows, 0, output_.columns, sums, output_.columns, output, pitch});
  }

 private:
  struct Term {
    const float* table;
    Indices indices;
  };

  Matrix output_;
  const RowKernels& kernels_;
  FloatEpilogue epilogue_;
  int64_t pitch_;
  std::vector<Term> terms_;
  size_t sources_;
  size_t tile_ = 0;
};

}  // namespace

void add_embedding_kernels(Kernels& table) {
  table.push_back({
      .name = "folded embedding",
      .summary = "A dense layer over rows of constant tables",
      .takes = takes_all<work::Embedding>,
      .make = make_step<EmbeddingStep>,
      .example =
          [](Example& e) {
            return matmul(gather(e.weights({30, 12}), e.indices({e.size(1, 9)}, 30)), e.weights({12, e.size(1, 40)}));
          },
      .takes_pitch = [](const Schedule&, const Layer& layer, int slot) { return slot == layer.outputs[0]; },
      .make_rows = [](const StepContext& context, const Layer& layer, RowStepPtr) -> RowStepPtr {
        return std::make_unique<EmbeddingStep>(context, layer);
      },
  });
}

}  // namespace ingot::cpu
