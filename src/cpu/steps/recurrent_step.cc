// The recurrence of RNN, GRU and LSTM layers.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/kernels/cells.h"
#include "cpu/kernels/gemm.h"
#include "cpu/table.h"
#include "plan/examples.h"

namespace ingot::cpu {
namespace {

using Cell = Recurrence::Cell;
using ActivationKind = Recurrence::Activation::Kind;

bool has_usual_activations(const Recurrence& r) {
  for (int64_t direction = 0; direction < r.directions; ++direction) {
    const auto is = [&](int which, ActivationKind kind) { return r.activation(direction, which).kind == kind; };
    const bool usual = r.cell == Cell::rnn ? is(0, ActivationKind::tanh) || is(0, ActivationKind::relu)
                                           : is(0, ActivationKind::sigmoid) && is(1, ActivationKind::tanh) &&
                                                 (r.cell == Cell::gru || is(2, ActivationKind::tanh));
    if (!usual) return false;
  }
  return (r.bound == INFINITY || (r.bound >= 0 && !r.reset_last)) && !r.coupled;
}

bool takes_recurrence(const Schedule& schedule, const Layer& layer) {
  return takes_floats<Recurrence>(schedule, layer) && has_usual_activations(layer.get<Recurrence>()) &&
         schedule.slot(layer.inputs[Recurrence::kWeights]).constant && !layer.has_input(Recurrence::kPeepholes) &&
         (!layer.has_input(Recurrence::kBias) || schedule.slot(layer.inputs[Recurrence::kBias]).constant);
}

/// A chain is some samples in one direction, and needs no other chain. Threads take whole chains if there are enough,
/// and otherwise share the units of each step, so that each keeps its part of the weights in its own cache. They
/// go to and fro over those, so that weights which overfill the cache are still partly in it.
class RecurrentStep final : public Step {
 public:
  RecurrentStep(const StepContext& context, const Layer& layer)
      : r_(layer.get<Recurrence>()),
        inputs_(layer.inputs),
        outputs_(layer.outputs),
        gemm_(float_gemm(context.target.isa)),
        cells_(cell_kernels(context.target.isa)),
        blocks_(ceil_div(r_.width, gemm_.panel_columns)),
        passes_(r_.cell == Cell::gru && !r_.reset_last ? 2 : 1) {
    inputs_.resize(Recurrence::kLengths + 1, -1);
    for (const int input : {Recurrence::kHidden, Recurrence::kMemory})
      initial_rows_.push_back(inputs_[input] < 0 ? 0 : context.slot(inputs_[input]).shape[1]);
    has_wide_lengths_ = layer.has_input(Recurrence::kLengths) && context.slot(inputs_.back()).dtype == DType::int64;
    divide_work(context.target);
    pack(context);
    states_ = shared_scratch.add<float>(kPlanes * r_.directions * r_.batch * r_.width);
    sums_ = thread_scratch.add<float>(chain_rows_ * r_.gates() * gemm_.panel_columns);
  }

  void run(const Frame& frame) const override {
    load_states(frame);
    const int64_t chains = r_.directions * ceil_div(r_.batch, chain_rows_);
    if (shares_steps_) {
      for (int64_t turn = 0; turn < r_.steps * passes_; ++turn) {
        frame.pool.run(chains * blocks_, [&](int64_t task, int thread) {
          if (turn % 2 == 1) task = frame.pool.mirrored(task, chains * blocks_);
          advance(frame, thread, task % chains, task / chains, turn);
        });
      }
    } else {
      frame.pool.run(chains, [&](int64_t chain, int thread) {
        for (int64_t turn = 0; turn < r_.steps * passes_; ++turn) {
          for (int64_t i = 0; i < blocks_; ++i)
            advance(frame, thread, chain, turn % 2 == 0 ? i : blocks_ - 1 - i, turn);
        }
      });
    }
    const size_t bytes = r_.directions * r_.batch * r_.width * sizeof(float);
    for (int64_t i = 0; i < r_.states(); ++i) {
      if (void* last = frame.at<void>(outputs_[1 + i]))
        std::memcpy(last, plane(frame, i == 0 ? r_.steps % 2 : kExtra), bytes);
    }
  }

 private:
  /// Each is [directions, batch, width]. The hidden state goes back and forth between the first two.
  static constexpr int64_t kExtra = 2, kReset = 3, kPlanes = 4;

  float* plane(const Frame& frame, int64_t which) const {
    return frame.shared<float>(states_) + which * r_.directions * r_.batch * r_.width;
  }

  void divide_work(const Target& target) {
    constexpr int64_t kMostChainRows = 48;
    // Threads meet after each shared step, which takes about as long as this many products.
    constexpr int64_t kWorthSharing = 1 << 16;
    const int64_t weights = r_.gates() * r_.width * r_.width;
    const int64_t wanted = ceil_div(target.threads, r_.directions);
    const bool fits_cache = weights * 4 <= target.caches.l2;
    shares_steps_ = wanted > 1 && blocks_ > 1 && weights * r_.batch >= kWorthSharing * wanted &&
                    r_.batch < wanted * (fits_cache ? 1 : gemm_.tile_rows);
    const int64_t chains = round_up(ceil_div(r_.batch, kMostChainRows), shares_steps_ ? 1 : wanted);
    chain_rows_ = ceil_div(r_.batch, chains);
  }

  /// [directions, blocks, gates] panels. Those of the last block are narrower, but as far apart.
  void pack(const StepContext& context) {
    const int64_t full = gemm_.panel_columns;
    const Tensor& weights = context.slot(inputs_[Recurrence::kWeights]).constant;
    weights_ = context.pack<float>(
        fmt::format("recurrent {} {} {}", full, gemm_.lanes, ingot::to_string(r_.blocks)), {weights}, [&] {
          const int64_t panels = r_.directions * blocks_ * r_.gates();
          Buffer packed(panels * r_.width * full * sizeof(float));
          context.fill(packed, panels, [&](int64_t panel) {
            const int64_t first = panel / r_.gates() % blocks_ * full;
            const int64_t units = std::min(full, r_.width - first);
            const int64_t pitch = r_.gates() * r_.width;
            const float* from = weights.values<float>().data() + panel / r_.gates() / blocks_ * r_.width * pitch +
                                r_.column(static_cast<int>(panel % r_.gates())) + first;
            for (int64_t k = 0; k < r_.width; ++k)
              std::copy_n(from + k * pitch, units,
                          packed.as<float>() + panel * r_.width * full + k * round_up(units, gemm_.lanes));
          });
          return packed;
        });
    bias_.resize(r_.directions * r_.width + full);
    if (inputs_[Recurrence::kBias] >= 0)
      std::ranges::copy(context.slot(inputs_[Recurrence::kBias]).constant.values<float>(), bias_.begin());
  }

  void load_states(const Frame& frame) const {
    for (int64_t i = 0; i < r_.states(); ++i) {
      const float* given = frame.at<float>(inputs_[Recurrence::kHidden + i]);
      const int64_t held = initial_rows_[i];
      for (int64_t row = 0; row < r_.directions * r_.batch; ++row) {
        float* state = plane(frame, i == 0 ? 0 : kExtra) + row * r_.width;
        if (held == 0) {
          std::fill_n(state, r_.width, 0.0F);
        } else {
          std::copy_n(given + (row / r_.batch * held + row % held) * r_.width, r_.width, state);
        }
      }
    }
  }

  int64_t length_of(const Frame& frame, int64_t sample) const {
    const int slot = inputs_[Recurrence::kLengths];
    return slot < 0 ? r_.steps : has_wide_lengths_ ? frame.at<int64_t>(slot)[sample] : frame.at<int32_t>(slot)[sample];
  }

  CellKernel cell_kernel(int64_t direction, bool is_last_pass) const {
    if (r_.cell == Cell::lstm) return cells_.lstm;
    if (r_.cell == Cell::gru)
      return r_.reset_last ? cells_.gru : is_last_pass ? cells_.gru_candidate : cells_.gru_gates;
    return r_.activation(direction, 0).kind == ActivationKind::relu ? cells_.rnn_relu : cells_.rnn_tanh;
  }

  /// One pass of one step, for a block of a chain's units.
  void advance(const Frame& frame, int thread, int64_t chain, int64_t block, int64_t turn) const {
    const int64_t full = gemm_.panel_columns;
    const int64_t direction = chain % r_.directions;
    const int64_t first = chain / r_.directions * chain_rows_;
    const int64_t rows = std::min(chain_rows_, r_.batch - first);
    const int64_t unit = block * full;
    const int64_t units = std::min(full, r_.width - unit);
    const int64_t count = turn / passes_;
    const int64_t step = r_.is_backward(direction) ? r_.steps - 1 - count : count;
    const bool is_last_pass = turn % passes_ == passes_ - 1;
    const bool is_second_pass = turn % passes_ == 1;
    const int64_t state = (direction * r_.batch + first) * r_.width;
    const int64_t row = (step * r_.batch + first) * r_.directions + direction;
    const int64_t share_pitch = r_.directions * r_.gates() * r_.width;
    float* shares = frame.at<float>(inputs_[0]) + row * r_.gates() * r_.width + unit;
    auto* sums = frame.scratch<float>(thread, sums_);
    const auto bound = static_cast<float>(r_.bound);

    const int first_gate = is_second_pass ? 2 : 0;
    const int end_gate = is_last_pass ? r_.gates() : 2;
    const int way = turn % 2 == 0 ? 1 : -1;
    for (int gate = way > 0 ? first_gate : end_gate - 1; gate >= first_gate && gate < end_gate; gate += way) {
      const float* panel = weights_ + ((direction * blocks_ + block) * r_.gates() + gate) * r_.width * full;
      const bool is_kept_apart = r_.reset_last && gate == Recurrence::kFresh;
      gemm_.run({.rows = rows,
                 .columns = units,
                 .a = plane(frame, is_second_pass ? kReset : count % 2) + state,
                 .a_pitch = r_.width,
                 .depth = r_.width,
                 .b = panel,
                 .c = sums + gate * full,
                 .c_pitch = r_.gates() * full,
                 .bias = is_kept_apart ? bias_.data() + direction * r_.width + unit : nullptr,
                 .addend = is_kept_apart ? nullptr : shares + r_.column(gate),
                 .addend_pitch = share_pitch,
                 .clamp = {-bound, bound},
                 .next_b = rows > 2 ? Upcoming{panel + way * r_.width * full, r_.width * full * 4} : Upcoming()});
    }
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t at = state + i * r_.width + unit;
      const CellUnits cell{
          units,
          sums + i * r_.gates() * full,
          full,
          plane(frame, count % 2) + at,
          plane(frame, is_last_pass ? (count + 1) % 2 : kReset) + at,
          r_.reset_last ? shares + i * share_pitch + r_.column(Recurrence::kFresh) : plane(frame, kExtra) + at};
      const bool is_active = step < length_of(frame, first + i);
      if (is_active) {
        cell_kernel(direction, is_last_pass)(cell);
      } else {
        std::copy_n(cell.old_hidden, units, cell.hidden);
      }
      float* output = frame.at<float>(outputs_[0]);
      if (!output || !is_last_pass) continue;
      output += (row + i * r_.directions) * r_.width + unit;
      is_active ? std::copy_n(cell.hidden, units, output) : std::fill_n(output, units, 0.0F);
    }
  }

  Recurrence r_;
  std::vector<int> inputs_, outputs_;
  GemmKernel<float> gemm_;
  const CellKernels& cells_;
  int64_t blocks_, passes_;
  Shape initial_rows_;  ///< Of each state, per direction.
  bool has_wide_lengths_ = false;
  bool shares_steps_ = false;
  int64_t chain_rows_ = 0;
  const float* weights_ = nullptr;
  CountedVector<float> bias_;
  size_t states_ = 0, sums_ = 0;
};

}  // namespace

void add_recurrent_kernels(Kernels& table) {
  table.push_back({
      .name = "recurrent",
      .summary = "FP32 RNN, GRU and LSTM with constant weights and the usual activations",
      .takes = takes_recurrence,
      .make = make_step<RecurrentStep>,
      .example = recurrent_example,
  });
}

}  // namespace ingot::cpu
