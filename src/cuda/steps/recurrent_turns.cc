// A recurrence as one matrix product for each turn, with the cell as its epilogue.
#include <fmt/core.h>

#include <memory>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/gemm_launcher.h"
#include "cuda/steps/recurrence.h"

namespace ingot::cuda {
namespace {

/// The samples fill whole tiles: the copy engine takes longer over rows that it has to make up than over real ones.
GemmForm form_of(const Recurrence& r, DType element) {
  GemmForm form{.element = element,
                .images = static_cast<int>(round_up(r.batch, element == DType::float32 ? 1 : 64)),
                .groups = static_cast<int>(r.directions),
                .group_columns = static_cast<int>(round_up(r.width * unit_columns(r), 32))};
  form.group_channels = static_cast<int>(round_up(r.width, form.block_bytes / form.element_bytes()));
  return form;
}

class Turns {
 public:
  explicit Turns(LayerScope& scope)
      : scope_(scope),
        r_(scope.layer.get<Recurrence>()),
        form_(form_of(r_, float_type(scope.layer.factors))),
        sample_bytes_(r_.directions * form_.tap_bytes()),
        launcher_(scope, form_, {sample_bytes_, sample_bytes_, sample_bytes_}) {
    GemmWork& work = launcher_.work();
    const int cell_bytes = 8 / unit_columns(r_);
    work.result_bytes = cell_bytes + 1;
    work.row_operand_bytes = cell_bytes + static_cast<int>(size_of(scope.input(Recurrence::kShares).dtype));
    work.numbers_per_row = 4;
  }

  const GemmWork& work() const { return launcher_.work(); }

  std::vector<Launch> launches(const GemmTile& tile) const {
    const int64_t states = form_.images * r_.directions * form_.group_channels;
    const Address saved = scope_.add_scratch(2 * states * sizeof(float));
    const Address passed = scope_.add_scratch(2 * form_.images * sample_bytes_);
    const Address weights = scope_.add_constant(
        turn_weights(scope_.input(Recurrence::kWeights).constant, r_, form_, scope_.layer.factors == Format::tf32));
    const auto buffer = [&](int which) {
      return Address{passed.space, passed.index, passed.offset + which * form_.images * sample_bytes_};
    };
    const auto describe = [&](LaunchDraft& draft, RecurrentParams& p, const Address& written) {
      describe_recurrence(scope_, draft, p);
      draft.define("DEPTH", form_.group_channels);
      p.rows = form_.images;
      draft.point(p.saved, saved);
      draft.point(p.passed, written);
    };

    Draft<RecurrentParams> ends(scope_);
    describe(ends, ends.p, passed);
    std::vector<Launch> launches = {ends.finish_for_items("turn_states.cu", states)};
    launches.resize(1 + turns_of(r_));
    for (const int parity : {0, 1}) {
      Draft<TurnParams> draft(scope_);
      launcher_.describe(draft, draft.p, tile, buffer(parity), weights);
      describe(draft, draft.p.recurrence, buffer(1 - parity));
      draft.point(draft.p.io.overflow, scope_.overflow_flag());
      draft.define("UNITS", form_.group_columns / unit_columns(r_));
      draft.define("UNIT_COLUMNS", unit_columns(r_));
      draft.define("IO_OFFSET", offsetof(GemmParams, io));
      draft.add_code("#include \"turn.cuh\"\n");
      for (int turn = parity; turn < turns_of(r_); turn += 2) {
        draft.p.recurrence.turn = turn;
        launches[1 + turn] = launcher_.finish(draft, tile);
      }
    }
    ends.p.turn = static_cast<int>(turns_of(r_));
    launches.push_back(ends.finish_for_items("turn_states.cu", states));
    return launches;
  }

 private:
  LayerScope& scope_;
  const Recurrence& r_;
  GemmForm form_;
  int64_t sample_bytes_;
  GemmLauncher launcher_;
};

/// Cells take far longer than the epilogues that a tile's estimate is fitted to, and the more so the more of them a
/// thread has. Blocks that share a multiprocessor hide each other's. From LSTMs of 512 to 2,048 units on an H100.
double microseconds(const GemmTile& tile, const LayerScope& scope) {
  const bool runs_in_pairs = tile.down == 1 && tile.tiles * tile.split > scope.options.plan.units;
  const double sums_each = tile.rows * tile.columns / (128.0 * tile.down * tile.split);
  return tile.estimate * (runs_in_pairs ? 0.85 : 1) + sums_each * (tile.columns > 32 ? 0.0375 : 0.0125);
}

}  // namespace

Offers turn_offers(LayerScope& scope) {
  const auto turns = std::make_shared<Turns>(scope);
  const auto count = static_cast<double>(turns_of(scope.layer.get<Recurrence>()));
  Offers offers;
  for (const GemmTiling& tiling : gemm_tilings(turns->work(), scope.options.target, scope.options.plan.units)) {
    // The cells of more rows to a warpgroup, or of a larger tile, would not fit a thread's registers.
    const GemmTile& tile = tiling.body;
    const bool is_tall = turns->work().hopper && (tile.take_turns || tile.rows > 64 * tile.down);
    if (tiling.tail || is_tall || tile.rows * tile.columns > 128 * 160) continue;
    offers.push_back({"recurrent by " + tiling.name(turns->work()), count * microseconds(tile, scope),
                      [turns, tile] { return turns->launches(tile); }});
  }
  return offers;
}

}  // namespace ingot::cuda
