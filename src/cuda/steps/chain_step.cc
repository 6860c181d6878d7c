// Small dense layers as one kernel.
#include <fmt/core.h>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// The weights as each lane's operand of mma.sync, [groups of 8 columns, steps of 16, lanes, 4]. `widths` are those of
/// the input's pieces, each of which is padded to a multiple of 8.
Constant chain_weights(const Tensor& weights, const Ints& widths, int64_t depth, DType factor) {
  const int64_t columns = weights.shape()[1];
  const int64_t steps = ceil_div(depth, 16);
  const Shape shape = {ceil_div(columns, 8), steps, 32, 4};
  const auto make = [=] {
    Tensor packed(DType::float32, shape);
    const Tensor floats = weights.cast(DType::float32);
    const float* next = floats.values<float>().data();
    int64_t start = 0;
    for (const int64_t width : widths) {
      for (int64_t k = start; k < start + width; ++k) {
        for (int64_t n = 0; n < columns; ++n) {
          const int64_t lane = n % 8 * 4 + k % 8 / 2;
          packed.values<float>()[((n / 8 * steps + k / 16) * 32 + lane) * 4 + k % 16 / 8 * 2 + k % 2] = *next++;
        }
      }
      start += round_up(width, 8);
    }
    return packed.cast(factor);
  };
  return {fmt::format("chain {} {}", to_string(factor), to_string(widths)),
          {weights},
          make,
          element_count(shape) * size_of(factor)};
}

Launch chain_launch(LayerScope& scope) {
  const std::vector<ChainPiece>& pieces = scope.note.pieces;
  const std::vector<Layer>& links = scope.layer.parts;
  Draft<ChainParams> draft(scope);
  ChainParams& p = draft.p;
  const DType factor = float_type(links[0].factors);
  draft.define_type("Factor", factor);
  draft.define("PIECES", std::ssize(pieces));
  draft.define("LAYERS", std::ssize(links));
  draft.add_code("template <int> struct Piece;\ntemplate <int> struct Link;\n");

  Ints widths;
  int64_t depth = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    const Slot& data = scope.schedule.slot(pieces[i].data);
    const int indices = pieces[i].indices;
    draft.add_code(fmt::format(
        "template <> struct Piece<{}> {{ using Element = {}; using Index = {}; static constexpr int kGathers = {}, "
        "kColumns = {}, kIsConstant = {}; }};\n",
        i, type_name(data.dtype), type_name(indices < 0 ? DType::int32 : scope.schedule.slot(indices).dtype),
        indices >= 0, data.shape.back(), bool(data.constant)));
    draft.point(p.pieces[i].data, scope.address(pieces[i].data));
    if (indices >= 0) draft.point(p.pieces[i].indices, scope.address(indices));
    p.pieces[i].table_rows = static_cast<int>(data.shape[0]);
    widths.push_back(data.shape.back());
    depth += round_up(widths.back(), 8);
  }
  for (size_t i = 0; i < links.size(); ++i) {
    const Tensor& weights = scope.schedule.slot(links[i].inputs[1]).constant;
    ExpressionSpec epilogue = scope.epilogue_of(links[i]);
    epilogue.vector = 2;
    if (i + 1 < links.size()) epilogue.test = ResultTest::none;  // the next link probes it
    p.rows = static_cast<int>(epilogue.rows());
    draft.add_expression(fmt::format("Epilogue{}", i), p.layers[i].io, epilogue, true);
    draft.add_code(
        fmt::format("template <> struct Link<{0}> {{ using Epilogue = Epilogue{0}; static constexpr int kDepth = {1}, "
                    "kColumns = {2}; }};\n",
                    i, depth, weights.shape()[1]));
    draft.point(p.layers[i].weights, scope.add_constant(chain_weights(weights, widths, depth, factor)));
    depth = weights.shape()[1];
    widths = {depth};
  }
  draft.point(p.status, {Address::Space::status});
  p.error = scope.index + 1;
  return draft.finish("chain.cu", ceil_div(p.rows, 32), 64);
}

}  // namespace

void add_chain_kernels(Kernels& table) {
  table.push_back({
      .name = "chain",
      .summary = "Small 16-bit dense layers in a row, with the embeddings that they start from",
      .takes = takes_all<work::Chain>,
      .offers = one_launch<chain_launch>,
      .example =
          [](Example& e) {
            const int64_t width = e.size(8, 64);
            return matmul(relu(matmul(e.input({e.size(1, 99), 24}), e.weights({24, width}))), e.weights({width, 5}));
          },
  });
}

}  // namespace ingot::cuda
