// A decoder's step through weights of a few bits, whose time is that of reading them. More rows share an unpacked copy.
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

bool takes_packed(const Schedule& schedule, const Layer& layer, const Note& note) {
  if (!takes_floats<work::PackedProduct>(schedule, layer, note)) return false;
  const auto [bits, block] = layer.get<work::PackedProduct>();
  const Shape& x = schedule.slot(layer.inputs[0]).shape;
  return element_count(x) == x.back() && x.back() * bits % 32 == 0 && block * bits % 32 == 0;
}

Launch packed_launch(LayerScope& scope) {
  const auto [bits, block] = scope.layer.get<work::PackedProduct>();
  const int64_t outputs = scope.output().shape.back();
  // Columns share a warp's loads of the row, if there are enough to keep each multiprocessor busy even so.
  const int64_t columns = outputs >= 8192 ? 4 : outputs >= 2048 ? 2 : 1;
  ExpressionSpec source = scope.prologue();
  source.vector = static_cast<int>(32 / bits);
  Draft<PackedParams> draft(scope);
  PackedParams& p = draft.p;
  draft.define("BITS", bits);
  draft.define("COLUMNS", columns);
  draft.add_expression("Source", p.source, source);
  draft.add_expression("Epilogue", p.io, scope.epilogue());
  draft.point(p.codes, scope.address(scope.layer.inputs[1]));
  draft.point(p.scales, scope.address(scope.layer.inputs[2]));
  draft.point(p.zeros, scope.address(scope.layer.inputs[3]));
  p.words = static_cast<int>(source.shape.back() / source.vector);
  p.blocks = static_cast<int>(scope.input(1).shape[1]);
  p.block_words = divisor(block / source.vector);
  return draft.finish_for_items("packed.cu", 32 * ceil_div(outputs, columns), 128);
}

Value packed_row_example(Example& e) {
  const int64_t bits = int64_t{1} << e.size(1, 3);
  const int64_t depth = 16 * e.size(1, 70);
  const Shape per_block = {e.size(1, 90), ceil_div(depth, 32)};
  const Value codes = e.weights({per_block[0], per_block[1], 4 * bits}, DType::uint8);
  return relu(add_op(Op::PackedMatMul, {e.input({1, depth}), codes, e.weights(per_block), e.weights(per_block)},
                     {{attr::bits, bits}}));
}

}  // namespace

void add_packed_kernels(Kernels& table) {
  table.push_back({
      .name = "packed row",
      .summary = "Products of one row with weights of 2, 4 or 8 bits, in blocks",
      .takes = takes_packed,
      .offers = one_launch<packed_launch>,
      .example = packed_row_example,
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cuda
