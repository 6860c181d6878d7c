// Dense layers at the smallest batches, such as a decoder's or a classifier's. They share the matrix kernels' weights.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

constexpr int kBlockRows = 8;
constexpr int kBlockColumns = 16;

bool takes_few_rows(const Schedule& /*schedule*/, const Layer& layer, const Note& note) {
  if (!note.gemm || !layer.has_input(0) || note.pool || note.row_places || note.sums) return false;
  const GemmForm& form = *note.gemm;
  return is_half(form.element) && form.is_pointwise() && form.batches == 0 && !form.stack && !form.folded_pitch &&
         !is_convolution(layer);
}

Launch few_rows_launch(LayerScope& scope) {
  constexpr int kStep = 256;
  const GemmForm& form = *scope.note.gemm;
  const FoldedNorm& norm = scope.note.norm;
  const ExpressionSpec epilogue = scope.epilogue();

  Draft<FewRowsParams> draft(scope);
  FewRowsParams& p = draft.p;
  draft.define_type("Element", form.element);
  draft.define("NORM", norm.kind());
  draft.define("RAGGED", form.group_channels % 8 != 0);
  draft.define("HELD", std::clamp(std::bit_ceil<unsigned>(ceil_div(form.group_channels, kStep)), 2U, 8U));
  draft.add_expression("Epilogue", p.io, epilogue, true);
  draft.point(p.x, scope.address(scope.layer.inputs[0]));
  draft.point(p.weights, scope.add_constant(packed_weights(scope.schedule, scope.layer, form, false, norm)));
  p.rows = static_cast<int>(epilogue.rows());
  p.depth = form.group_channels;
  p.pitch = static_cast<int>(scope.pitch(scope.layer.inputs[0]));
  p.weight_pitch = form.depth_bytes() / form.element_bytes();
  p.across = divisor(ceil_div(form.group_columns, kBlockColumns));
  p.epsilon = static_cast<float>(norm.epsilon.value_or(0));
  p.depth_share = 1.0F / static_cast<float>(p.depth);
  return draft.finish("few_rows.cu", ceil_div(p.rows, kBlockRows) * p.across.value);
}

Offers few_rows_offers(LayerScope& scope) {
  const GemmForm& form = *scope.note.gemm;
  const Description& speeds = scope.speeds();
  const int units = scope.options.plan.units;
  const int64_t rows = element_count(scope.output().shape) / form.group_columns;
  const int64_t rounds = ceil_div(ceil_div(rows, kBlockRows) * ceil_div(form.group_columns, kBlockColumns), units);
  const auto loaded = static_cast<double>((kBlockColumns + std::min<int64_t>(rows, kBlockRows)) * form.depth_bytes());
  const double cycles = static_cast<double>(rounds) * (speeds.few_rows.round + loaded / speeds.few_rows.cache_bytes);
  const auto bytes = static_cast<int64_t>(bytes_of(scope.input(0)) + bytes_of(scope.output()));
  return {{"", speeds.microseconds(cycles, bytes, speeds.few_rows.start, units),
           [&scope] { return std::vector{few_rows_launch(scope)}; }}};
}

}  // namespace

void add_few_rows_kernels(Kernels& table) {
  table.push_back({
      .name = "few rows",
      .summary = "16-bit dense layers, 8 rows at a time",
      .takes = takes_few_rows,
      .offers = few_rows_offers,
      .example =
          [](Example& e) {
            const int64_t depth = e.size(300, 2500);
            return relu(matmul(relu(e.input({e.size(1, 11), depth})), e.weights({depth, e.size(5, 70)})));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
