// Convolutions and matrix products on the two matrix kernels.
#include <algorithm>

#include "base/dtype.h"
#include "cuda/steps/gemm_launcher.h"
#include "cuda/steps/wgmma.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// Rows that are no whole number of vectors would be stored an element at a time, each in a sector of its own. They
/// take the tensor cores' own order instead, in which neighbouring threads have neighbouring pairs.
bool stores_pairs(const ExpressionSpec& epilogue) {
  constexpr int64_t kFewestColumns = 16;
  const Strided& result = *epilogue.result;
  return epilogue.shape.back() % 8 != 0 && epilogue.shape.back() > kFewestColumns && size_of(result.dtype) > 1 &&
         result.strides.back() == 1 && (result.runs.empty() || result.runs.back().size() == 1);
}

/// All about a layer's launch that does not depend on the tile.
class GemmLayer {
 public:
  explicit GemmLayer(LayerScope& scope)
      : scope_(scope),
        form_(*scope.note.gemm),
        epilogue_(scope.epilogue()),
        launcher_(scope, form_, activation_strides(form_, scope.input(0), scope.pitch(scope.layer.inputs[0]))),
        a_(scope.address(scope.layer.inputs[0])) {
    epilogue_.vector = 8;
    GemmWork& work = launcher_.work();
    if (work.hopper && !scope.note.pool) form_.lane_columns = lane_columns_for(form_, epilogue_);
    if (!scope.note.pool && stores_pairs(epilogue_)) epilogue_.vector = form_.lane_columns = 2;
    work.lane_columns = form_.lane_columns;
    work.result_bytes = static_cast<int>(size_of(epilogue_.result->dtype));
    work.row_operand_bytes = epilogue_.operand_bytes(true);
    work.numbers_per_row = epilogue_.numbers_per_row() + (scope.note.row_places ? 1 : 0);
    work.column_operand_bytes = epilogue_.operand_bytes(false);
    if (scope.note.row_places) row_places_ = scope.add_table(scope.note.row_places);
    if (form_.corrects_border)
      border_corrections_ = scope.add_constant(border_corrections(scope.schedule, scope.layer));
  }

  const GemmWork& work() const { return launcher_.work(); }

  std::vector<Launch> launches(const GemmTiling& tiling) const {
    const bool tf32 = form_.element == DType::float32 && !work().exact_fp32;
    const Address b =
        form_.batches > 0
            ? scope_.address(scope_.layer.inputs[1])
            : scope_.add_constant(packed_weights(scope_.schedule, scope_.layer, form_, tf32, scope_.note.norm));
    std::vector<Launch> result = {launch(tiling.body, b, 0)};
    if (tiling.tail) result.push_back(launch(*tiling.tail, b, work().rows - tiling.tail->launch_rows));
    if (scope_.runs_backwards()) std::reverse(result.begin(), result.end());
    return result;
  }

 private:
  Launch launch(const GemmTile& tile, const Address& b, int64_t first_row) const {
    Draft<GemmParams> draft(scope_);
    GemmParams& p = draft.p;
    launcher_.describe(draft, p, tile, a_, b, first_row);
    if (scope_.note.row_places) draft.point(p.row_places, row_places_);
    if (form_.corrects_border) {
      draft.point(p.border_corrections, border_corrections_);
      p.border_y = border_of(window_of(scope_.layer), 0);
      p.border_x = border_of(window_of(scope_.layer), 1);
    }
    ExpressionSpec epilogue = epilogue_;
    epilogue.vector = tile.vector(work());
    draft.add_expression("Epilogue", p.io, epilogue, true);
    draft.add_code("using Params = GemmParams;\n");
    return launcher_.finish(draft, tile);
  }

  LayerScope& scope_;
  GemmForm form_;
  ExpressionSpec epilogue_;
  GemmLauncher launcher_;
  Address a_, row_places_, border_corrections_;
};

Offers gemm_offers(LayerScope& scope) {
  Offers offers;
  const auto layer = std::make_shared<GemmLayer>(scope);
  for (const GemmTiling& tiling : gemm_tilings(layer->work(), scope.options.target, scope.options.plan.units)) {
    offers.push_back(
        {tiling.name(layer->work()), tiling.estimate(), [layer, tiling] { return layer->launches(tiling); }});
  }
  return offers;
}

}  // namespace

void add_gemm_kernels(Kernels& table) {
  table.push_back({
      .name = "gemm",
      .summary = "Matrix products, and convolutions of one or two axes with constant weights, on the tensor cores",
      .takes =
          [](const Schedule&, const Layer& layer, const Note& note) {
            return note.gemm && layer.has_input(0) && !note.sums && note.gemm->block_bytes >= 32;
          },
      .offers = gemm_offers,
      .example =
          [](Example& e) {
            return relu(conv(e.picture(24), e.weights({e.size(1, 70), 24, e.size(1, 3), 3})));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
