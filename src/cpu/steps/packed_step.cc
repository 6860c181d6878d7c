// Products with weights that stay packed. One row takes them as they are; more share a panel that is unpacked for them.
#include <cstring>

#include "cpu/kernels/packed.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

class PackedProductStep final : public Step {
 public:
  PackedProductStep(const StepContext& context, const Layer& layer)
      : work_(layer.get<work::PackedProduct>()),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        gemm_(float_gemm(context.target.isa)),
        kernels_(packed_kernels(context.target.isa, work_.bits)),
        epilogue_(context, layer, input_.rows == 1 ? Stages::none : Stages::with_addend),
        panels_(ceil_div(output_.columns, gemm_.panel_columns)),
        block_words_(2 + ceil_div(work_.block * work_.bits, 32)),
        panel_words_(ceil_div(input_.columns, work_.block) * block_words_ * gemm_.panel_columns) {
    // Each part unpacks the weights again, so they are as large as the cache allows, or larger.
    parts_ = ceil_div(input_.rows, std::clamp<int64_t>(context.target.caches.l2 / 2 / (4 * input_.columns), 192, 768));
    const std::vector<Tensor> sources = context.schedule.constants({layer.inputs.begin() + 1, layer.inputs.end()});
    words_ = context.pack<uint32_t>(fmt::format("cpu packed {} {}", work_.bits, gemm_.panel_columns), sources,
                                    [&] { return arranged(context, sources); });
    if (input_.rows > 1) unpacked_ = thread_scratch.add<float>(input_.columns * gemm_.panel_columns);
    tile_ = thread_scratch.add<float>(ceil_div(input_.rows, parts_) * gemm_.panel_columns);
  }

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(parts_ * panels_, ceil_div(kGrain / 4, input_.rows * input_.columns),
                          [&](int64_t task, int64_t last, int thread) {
                            for (; task < last; ++task) multiply(frame, thread, task / panels_, task % panels_);
                          });
  }

 private:
  int64_t columns_of(int64_t panel) const {
    return std::min(gemm_.panel_columns, output_.columns - panel * gemm_.panel_columns);
  }

  Buffer arranged(const StepContext& context, const std::vector<Tensor>& sources) const {
    const Shape& shape = sources[0].shape();
    Buffer packed(panels_ * panel_words_ * 4);
    context.fill(packed, panels_, [&](int64_t panel) {
      const int64_t width = round_up(columns_of(panel), gemm_.lanes);
      for (int64_t i = 0; i < columns_of(panel) * shape[1]; ++i) {
        const int64_t at = panel * gemm_.panel_columns * shape[1] + i;
        uint32_t* to =
            packed.as<uint32_t>() + panel * panel_words_ + i % shape[1] * block_words_ * width + i / shape[1];
        std::memcpy(to, &sources[1].values<float>()[at], 4);
        std::memcpy(to + width, &sources[2].values<float>()[at], 4);
        const uint8_t* codes = &sources[0].values<uint8_t>()[at * shape[2]];
        for (int64_t byte = 0; byte < shape[2]; byte += 4)
          std::memcpy(to + (2 + byte / 4) * width, codes + byte, std::min<int64_t>(4, shape[2] - byte));
      }
    });
    return packed;
  }

  void multiply(const Frame& frame, int thread, int64_t part, int64_t index) const {
    const int64_t first = input_.rows * part / parts_;
    const int64_t rows = input_.rows * (part + 1) / parts_ - first;
    const int64_t column = index * gemm_.panel_columns;
    const int64_t columns = columns_of(index);
    const PackedPanel panel{words_ + index * panel_words_, round_up(columns, gemm_.lanes), input_.columns, work_.block};
    auto* output = frame.at<float>(output_, first, column);
    auto* tile = frame.scratch<float>(thread, tile_);
    const bool direct = !epilogue_.has_rest();
    if (input_.rows == 1) {
      kernels_.multiply_row(panel, frame.at<float>(input_), tile);
      if (direct) std::copy_n(tile, columns, output);
    } else {
      kernels_.unpack(panel, frame.scratch<float>(thread, unpacked_));
      gemm_.run({.rows = rows,
                 .columns = columns,
                 .a = frame.at<float>(input_, first),
                 .a_pitch = input_.pitch,
                 .depth = input_.columns,
                 .b = frame.scratch<float>(thread, unpacked_),
                 .c = direct ? output : tile,
                 .c_pitch = direct ? output_.pitch : columns,
                 .bias = epilogue_.bias + column,
                 .addend = frame.at<float>(epilogue_.addend, first, column),
                 .addend_pitch = epilogue_.addend.pitch,
                 .clamp = epilogue_.clamp,
                 .next_b = {panel.words + panel_words_, panel_words_ * 4}});
    }
    if (!direct) epilogue_.finish(frame, {first, rows, column, columns, tile, columns, output, output_.pitch});
  }

  work::PackedProduct work_;
  Matrix input_, output_;
  GemmKernel<float> gemm_;
  PackedKernels kernels_;
  FloatEpilogue epilogue_;
  int64_t panels_, block_words_, panel_words_;
  int64_t parts_ = 1;
  const uint32_t* words_ = nullptr;
  size_t unpacked_ = 0, tile_ = 0;
};

Value packed_example(Example& e) {
  const int64_t bits = int64_t{1} << e.size(1, 3);
  const int64_t block = 8 * e.size(1, 4);
  const int64_t depth = e.size(1, 100);
  const Shape per_block = {e.size(1, 90), ceil_div(depth, block)};
  const Value y = add_op(Op::PackedMatMul,
                         {e.input({e.size(0, 1) ? 1 : e.size(2, 20), depth}),
                          e.weights({per_block[0], per_block[1], block * bits / 8}, DType::uint8), e.weights(per_block),
                          e.weights(per_block)},
                         {{attr::bits, bits}});
  return e.size(0, 1) ? y : leaky_relu(y + e.weights({per_block[0]}), 0.1);
}

}  // namespace

void add_packed_kernels(Kernels& table) {
  table.push_back({
      .name = "packed product",
      .summary = "FP32 products with weights of 2, 4 or 8 bits, in blocks",
      .takes = takes_all<work::PackedProduct>,
      .make = make_step<PackedProductStep>,
      .example = packed_example,
      .takes_epilogue = true,
      .takes_pitch = takes_any_pitch,
      .in_place = true,
  });
}

}  // namespace ingot::cpu
