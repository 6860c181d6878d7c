// The recurrence of RNN, GRU and LSTM layers.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/recurrence.h"
#include "cuda/table.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kChainSamples = 8;
constexpr int64_t kWarpUnits = 8;

bool takes_recurrence(const Schedule& schedule, const Layer& layer, const Note& note) {
  if (!takes_floats<Recurrence>(schedule, layer, note)) return false;
  const auto& r = layer.get<Recurrence>();
  for (const int input : {Recurrence::kWeights, Recurrence::kBias, Recurrence::kPeepholes}) {
    if (layer.has_input(input) && !schedule.slot(layer.inputs[input]).constant) return false;
  }
  for (int which = 0; which <= static_cast<int>(r.cell); ++which) {
    if (r.activation(0, which).kind != r.activation(r.directions - 1, which).kind) return false;
  }
  return schedule.slot(layer.inputs[Recurrence::kWeights]).dtype == DType::float32;
}

/// How a chain's units are shared out. See kernels/recurrent.cu.
struct ChainTeam {
  int64_t cluster = 0, blocks = 0, warps = 0, held = 0, rows = 0;
  int64_t parts = 1;  ///< Of the depth.
  bool stages_rest = true;
  size_t shared_bytes = 0;
};

class RecurrentLayer {
 public:
  explicit RecurrentLayer(LayerScope& scope)
      : scope_(scope),
        r_(scope.layer.get<Recurrence>()),
        factor_(float_type(scope.layer.factors)),
        tiles_(ceil_div(r_.gates(), 2)),
        groups_(ceil_div(r_.width, kWarpUnits)),
        depth_(round_up(r_.width, 32)),
        block_bytes_(tiles_ * 256 * static_cast<int64_t>(size_of(factor_))),
        turns_(turns_of(r_)) {}

  /// With a `cluster` of 0, each turn is a launch.
  ChainTeam team(int64_t cluster) const {
    constexpr int64_t kRegisters = 64 << 10;
    constexpr int64_t kOtherRegisters = 104;  ///< That a thread needs besides its weights.
    ChainTeam team{.cluster = cluster, .warps = cluster > 0 ? ceil_div(groups_, cluster) : 2};
    team.blocks = cluster > 0 ? cluster : depth_ / (team.warps * kWarpUnits);
    team.rows = cluster > 0 ? std::max(depth_, cluster * team.warps * kWarpUnits) : depth_;
    const int64_t free_registers = std::min<int64_t>(kRegisters / round_up(team.warps, 4) / 32, 248) - kOtherRegisters;
    if (is_half(factor_)) team.held = std::clamp<int64_t>(free_registers / (8 * tiles_) * 2, 0, depth_ / 16);
    const size_t buffer_bytes = team.rows * kChainSamples * size_of(factor_);
    const size_t rest_bytes = team.warps * (depth_ / 16 - team.held) * block_bytes_;
    team.shared_bytes = 16 + (cluster > 0 ? 2 : 1) * buffer_bytes;
    if (cluster == 0 && !is_half(factor_)) {
      team.parts = 8;
      team.stages_rest = false;
      team.shared_bytes += team.warps * team.parts * 32 * 4 * tiles_ * sizeof(float);
      return team;
    }
    team.stages_rest =
        cluster > 0 || std::cmp_less_equal(team.shared_bytes + rest_bytes, scope_.options.target.shared_bytes);
    if (team.stages_rest) team.shared_bytes += rest_bytes;
    return team;
  }

  bool fits(const ChainTeam& team) const {
    constexpr int64_t kMostWarps = 16;
    const Target& target = scope_.options.target;
    const bool is_worth_sharing = team.cluster <= 1 || (target.hopper && team.warps >= 4);
    return is_worth_sharing && team.warps <= kMostWarps &&
           team.shared_bytes <= static_cast<size_t>(target.shared_bytes);
  }

  double microseconds(const ChainTeam& team) const {
    const Description& speeds = scope_.speeds();
    const int64_t blocks = team.warps * depth_ / 16;
    const auto weight_bytes = static_cast<double>(blocks * block_bytes_);
    const double rate = is_half(factor_) ? speeds.matrix.mma_products : speeds.matrix.fma_products;
    // Fitted to LSTMs of 256 to 2,048 units on an H100.
    constexpr double kCyclesPerStagedByte = 0.008;
    const double meeting = team.cluster == 0   ? 2 * speeds.matrix.start + weight_bytes / speeds.cache_bytes
                           : team.cluster == 1 ? 0
                                               : speeds.matrix.pair_start;
    const double turn = kCyclesPerStagedByte * static_cast<double>(team.shared_bytes) + meeting +
                        weight_bytes * kChainSamples / rate +
                        static_cast<double>(team.warps * 32 * r_.gates() * 40) / speeds.instructions;
    // Large clusters cannot use every multiprocessor.
    const int64_t usable = scope_.options.plan.units * (team.cluster > 8 ? 6 : team.cluster > 2 ? 7 : 8) / 8;
    const int64_t rounds = ceil_div(chains() * team.blocks, std::max<int64_t>(usable, 1));
    return (speeds.matrix.start + turn * static_cast<double>(turns_ * rounds)) / speeds.cycles_per_microsecond;
  }

  std::vector<Launch> launches(const ChainTeam& team) const {
    Draft<RecurrentParams> draft(scope_);
    describe_recurrence(scope_, draft, draft.p);
    draft.point(draft.p.weights, scope_.add_constant(packed()));
    draft.define("DEPTH", depth_);
    draft.define("ROWS", team.rows);
    draft.define("WARPS", team.warps);
    draft.define("PARTS", team.parts);
    draft.define("STAGES_REST", team.stages_rest);
    draft.define("CLUSTER", team.cluster);
    draft.define("HELD", team.held);
    draft.p.blocks = divisor(team.blocks);
    if (team.cluster == 0) {
      draft.point(draft.p.saved, scope_.add_scratch(2 * r_.directions * r_.batch * r_.width * sizeof(float)));
      draft.point(draft.p.passed, scope_.add_scratch(2 * chains() * team.rows * kChainSamples * size_of(factor_)));
    }
    std::vector<Launch> launches;
    for (int& turn = draft.p.turn; turn < (team.cluster > 0 ? 1 : turns_); ++turn) {
      launches.push_back(draft.finish("recurrent.cu", chains() * team.blocks,
                                      static_cast<int>(32 * team.warps * team.parts), spread_bytes(team)));
      launches.back().cluster = std::max<int64_t>(team.cluster, 1);
    }
    return launches;
  }

 private:
  int64_t chains() const { return r_.directions * ceil_div(r_.batch, kChainSamples); }

  /// Blocks that start while the kernel before still runs would crowd onto the first multiprocessors that it leaves,
  /// and slow each other through all their turns. So each takes enough shared memory to keep all but its share away.
  size_t spread_bytes(const ChainTeam& team) const {
    const int64_t share = ceil_div(chains() * team.blocks, scope_.options.plan.units);
    const size_t bytes = (scope_.options.target.shared_bytes + 1024) / (share + 1);
    return team.cluster > 0 ? std::max(team.shared_bytes, bytes) : team.shared_bytes;
  }

  /// [directions, groups of units, blocks of the depth], each block as the kernel's `Weights` reads it.
  Constant packed() const {
    const Tensor& weights = scope_.input(Recurrence::kWeights).constant;
    const Shape shape = {r_.directions * groups_, depth_ / 16, tiles_ * 256};
    const auto make = [weights, shape, r = r_, factor = factor_, tiles = tiles_] {
      Tensor result(DType::float32, shape);
      float* to = result.values<float>().data();
      const float* from = weights.values<float>().data();
      for (int64_t row = 0; row < r.directions * r.width; ++row) {
        const int64_t k = row % r.width;
        for (int gate = 0; gate < r.gates(); ++gate) {
          for (int64_t unit = 0; unit < r.width; ++unit) {
            const int64_t group = row / r.width * (shape[0] / r.directions) + unit / kWarpUnits;
            const int64_t lane = unit % kWarpUnits * 4 + k % 8 / 2;
            const int64_t place =
                is_half(factor) ? (gate / 2 * int64_t{32} + lane) * 8 + k % 16 / 8 * 4 + gate % 2 * int64_t{2} + k % 2
                                : (k % 16 / 4 * 32 + unit % kWarpUnits * 4 + k % 4) * 2 * tiles + gate;
            to[(group * shape[1] + k / 16) * shape[2] + place] =
                from[row * r.gates() * r.width + r.column(gate) + unit];
          }
        }
      }
      return result.cast(factor);
    };
    return {fmt::format("recurrent {} {}", to_string(factor_), to_string(r_.blocks)),
            {weights},
            make,
            element_count(shape) * size_of(factor_)};
  }

  LayerScope& scope_;
  const Recurrence& r_;
  DType factor_;
  int64_t tiles_, groups_, depth_, block_bytes_, turns_;
};

Offers recurrent_offers(LayerScope& scope) {
  const RecurrentLayer layer(scope);
  Offers offers = turn_offers(scope);
  const size_t turns = offers.size();
  const auto offer = [&](const std::string& name, const ChainTeam& team) {
    if (layer.fits(team))
      offers.push_back({name, layer.microseconds(team), [layer, team] { return layer.launches(team); }});
  };
  for (const int64_t cluster : {1, 2, 4, 8}) offer(fmt::format("recurrent x{}", cluster), layer.team(cluster));
  if (offers.size() > turns) return offers;
  offer("recurrent by steps", layer.team(0));
  // A cluster lies within one of the chip's eight groups, so only this many multiprocessors are sure to hold one of 16.
  if (scope.options.plan.units > 8 * 15) offer("recurrent x16", layer.team(16));
  return offers;
}

}  // namespace

void add_recurrent_kernels(Kernels& table) {
  table.push_back({
      .name = "recurrent",
      .summary = "RNN, GRU and LSTM with constant FP32 weights",
      .takes = takes_recurrence,
      .offers = recurrent_offers,
      .example = recurrent_example,
  });
}

}  // namespace ingot::cuda
