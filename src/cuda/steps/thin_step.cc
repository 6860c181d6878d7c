// Dense layers and pointwise convolutions of a few outputs, such as the last layer of a segmenter.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

bool takes_thin(const Schedule& schedule, const Layer& layer, const Note& note) {
  constexpr int kMostColumns = 4;
  constexpr int kMostDepth = 256;
  if (!note.gemm || !layer.has_input(0) || note.pool || note.row_places) return false;
  if (note.norm.scale || note.norm.centres || note.norm.epsilon) return false;
  const GemmForm& form = *note.gemm;
  return is_half(form.element) && form.is_pointwise() && form.batches == 0 && !form.stack && !form.repack &&
         form.group_columns <= kMostColumns && form.group_channels <= kMostDepth && form.group_channels % 8 == 0 &&
         schedule.slot(layer.inputs[1]).dtype == DType::float32 &&
         (!is_convolution(layer) || window_of(layer).groups == 1);
}

Launch thin_launch(LayerScope& scope) {
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  const GemmForm& form = *scope.note.gemm;
  const ExpressionSpec epilogue = scope.epilogue();
  const auto team = static_cast<int>(std::bit_ceil<unsigned>(form.group_channels / 8));
  const int rows = std::min(team, 4);

  Draft<ThinParams> draft(scope);
  ThinParams& p = draft.p;
  draft.define_type("Element", form.element);
  draft.define("COLUMNS", form.group_columns);
  draft.define("TEAM", team);
  draft.define("ROWS", rows);
  draft.add_expression("Epilogue", p.io, epilogue, true);
  draft.point(p.x, scope.address(scope.layer.inputs[0]));
  draft.point(p.weights, scope.address(scope.layer.inputs[1]));
  p.rows = static_cast<int>(epilogue.rows());
  p.batches = static_cast<int>(ceil_div(p.rows, int64_t{256} / team * rows));
  p.depth = form.group_channels;
  p.pitch = static_cast<int>(scope.pitch(scope.layer.inputs[0]));
  p.column_step = is_convolution(scope.layer) ? p.depth : 1;
  p.depth_step = is_convolution(scope.layer) ? 1 : form.group_columns;
  p.backwards = scope.runs_backwards();
  return draft.finish("thin.cu", std::min<int64_t>(p.batches, kBlocksPerMultiprocessor * scope.options.plan.units));
}

Offers thin_offers(LayerScope& scope) {
  const Description& speeds = scope.speeds();
  const auto bytes = static_cast<int64_t>(bytes_of(scope.input(0)));
  return {{"", speeds.microseconds(0, bytes, speeds.matrix.start, scope.options.plan.units),
           [&scope] { return std::vector{thin_launch(scope)}; }}};
}

}  // namespace

void add_thin_kernels(Kernels& table) {
  table.push_back({
      .name = "thin",
      .summary = "16-bit dense layers and pointwise convolutions of up to 4 outputs and 256 inputs",
      .takes = takes_thin,
      .offers = thin_offers,
      .example =
          [](Example& e) {
            return relu(conv(e.picture(24), e.weights({e.size(1, 4), 24, 1, 1})));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
