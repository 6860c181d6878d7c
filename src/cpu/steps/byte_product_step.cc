// MatMulInteger of two activations. Both are widened to 16 bits, less their zero points, so the sums need no
// correction.
#include "base/dtype.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/matrices.h"
#include "cpu/table.h"
#include "graph/graph.h"
#include "ingot/interrupt.h"

namespace ingot::cpu {
namespace {

class ByteProductStep final : public Step {
 public:
  ByteProductStep(const StepContext& context, const Layer& layer)
      : output_(context.matrix(layer.outputs[0])),
        gemm_(integer_gemm(context.target.isa, IntegerFactors::int16_pairs)),
        kernels_(integer_kernels(context.target.isa)),
        epilogue_(context, layer, DType::int32),
        raw_(layer.epilogue.empty()) {
    const Shape& result = context.slot(output_.slot).shape;
    const Shape batch(result.begin(), result.end() - 2);
    const auto factor = [&](size_t i) {
      const Slot& stored = context.slot(layer.inputs[i]);
      return Factor{{layer.inputs[i], stored.shape, batch},
                    layer.has_input(i + 2) ? layer.inputs[i + 2] : -1,
                    static_cast<uint8_t>(stored.dtype == DType::int8 ? 0x80 : 0)};
    };
    a_ = factor(0);
    b_ = factor(1);
    words_ = ceil_div(a_.matrices.columns, 2);
    parts_ = row_parts(context.target, element_count(batch), a_.matrices.rows, words_ * 4);
    tasks_ = element_count(batch) * parts_;
    rows_ = thread_scratch.add<int32_t>(ceil_div(a_.matrices.rows, parts_) * words_ + 2 * kCacheLine);
    panel_ = thread_scratch.add<int32_t>(words_ * gemm_.panel_columns);
    tile_ = thread_scratch.add<int32_t>(kTileRows * gemm_.panel_columns);
  }

  void run(const Frame& frame) const override {
    const int64_t grain = ceil_div(kGrain, ceil_div(a_.matrices.rows, parts_) * (words_ + output_.columns));
    frame.pool.run_ranges(tasks_, grain, [&](int64_t first, int64_t last, int thread) {
      for (int64_t task = first; task < last; ++task) multiply(frame, thread, task / parts_, task % parts_);
    });
  }

 private:
  static constexpr int64_t kTileRows = 48;

  struct Factor {
    Matrices matrices;
    int zero_point = -1;  ///< A slot.
    uint8_t flip = 0;     ///< Makes its bytes unsigned.

    int16_t zero(const Frame& frame) const {
      return static_cast<int16_t>((zero_point < 0 ? 0 : *frame.at<uint8_t>(zero_point)) ^ flip);
    }
  };

  /// Each word has two neighbouring rows. Past the last is a row of zeros, which meets whatever lies after a row of a.
  void pack(const Frame& frame, int64_t entry, int64_t column, int64_t columns, int32_t* panel) const {
    const int64_t width = round_up(columns, gemm_.lanes);
    const int16_t zero = b_.zero(frame);
    const uint8_t flip = b_.flip;
    const uint8_t* from = b_.matrices.at<uint8_t>(frame, entry) + column;
    for (int64_t k = 0; k < b_.matrices.rows; k += 2, panel += width) {
      const bool has_second = k + 1 < b_.matrices.rows;
      const uint8_t* first = from + k * b_.matrices.pitch;
      const uint8_t* second = has_second ? first + b_.matrices.pitch : first;
      const uint32_t mask = has_second ? 0xffff : 0;
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) {
        panel[i] = static_cast<int32_t>(static_cast<uint16_t>((first[i] ^ flip) - zero) |
                                        (((second[i] ^ flip) - zero) & mask) << 16);
      }
    }
  }

  void multiply(const Frame& frame, int thread, int64_t entry, int64_t part) const {
    const int64_t first = a_.matrices.rows * part / parts_;
    const int64_t rows = a_.matrices.rows * (part + 1) / parts_ - first;
    auto* staged = frame.scratch<int32_t>(thread, rows_);
    auto* panel = frame.scratch<int32_t>(thread, panel_);
    kernels_.stage_widened({.rows = rows,
                            .input = a_.matrices.at<uint8_t>(frame, entry, first),
                            .input_pitch = a_.matrices.pitch,
                            .segments = 1,
                            .length = a_.matrices.columns,
                            .flip = a_.flip,
                            .zero_point = a_.zero(frame),
                            .output = staged,
                            .output_pitch = words_ * 4});
    for (int64_t column = 0; column < output_.columns; column += gemm_.panel_columns) {
      check_interrupt();
      const int64_t columns = std::min(gemm_.panel_columns, output_.columns - column);
      pack(frame, entry, column, columns, panel);
      for (int64_t done = 0; done < rows; done += kTileRows) {
        const int64_t row = entry * a_.matrices.rows + first + done;
        void* output = frame.at<void>(output_, row, column);
        const Gemm<int32_t> gemm{.rows = std::min(kTileRows, rows - done),
                                 .columns = columns,
                                 .a = staged + done * words_,
                                 .a_pitch = words_,
                                 .depth = words_,
                                 .b = panel,
                                 .c = raw_ ? static_cast<int32_t*>(output) : frame.scratch<int32_t>(thread, tile_),
                                 .c_pitch = raw_ ? output_.pitch : round_up(columns, gemm_.lanes)};
        gemm_.run(gemm);
        if (!raw_)
          epilogue_.finish(frame, {row, gemm.rows, column, columns, gemm.c, gemm.c_pitch, output, output_.pitch});
      }
    }
  }

  Factor a_, b_;
  Matrix output_;
  GemmKernel<int32_t> gemm_;
  const IntegerKernels& kernels_;
  IntegerEpilogue epilogue_;
  bool raw_;  ///< The sums are the result.
  int64_t words_, parts_, tasks_;
  size_t rows_, panel_, tile_;
};

bool takes_byte_product(const Schedule& schedule, const Layer& layer) {
  const auto* product = layer.as<work::Product>();
  if (!product || !product->is_matrices() || !product->integer || product->constant_weights) return false;
  const auto is_matrices = [&](size_t i) {
    const Slot& factor = schedule.slot(layer.inputs[i]);
    return factor.shape.size() >= 2 && bytes_of(factor) > 0 &&
           (!layer.has_input(i + 2) || bytes_of(schedule.slot(layer.inputs[i + 2])) == 1);
  };
  return is_matrices(0) && is_matrices(1);
}

}  // namespace

void add_byte_product_kernels(Kernels& table) {
  table.push_back({
      .name = "int8 batched gemm",
      .summary = "8-bit matrix products whose second factor is no constant matrix, with one zero point for each",
      .takes = takes_byte_product,
      .make = make_step<ByteProductStep>,
      .example =
          [](Example& e) {
            const int64_t depth = e.size(1, 70);
            return add_op(Op::MatMulInteger, {e.input({2, 1, e.size(1, 60), depth}, DType::uint8),
                                              e.input({3, depth, e.size(1, 70)}, DType::int8),
                                              e.weights({}, DType::uint8), e.input({}, DType::int8)});
          },
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cpu
