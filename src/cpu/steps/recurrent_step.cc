// The recurrence of RNN, GRU and LSTM layers.
#include <algorithm>
#include <cmath>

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
    states_ = shared_scratch.add<float>(chains_ * chain_pitch());
    sums_ = thread_scratch.add<float>(chain_rows_ * r_.gates() * stretch_);
  }

  void run(const Frame& frame) const override {
    const int64_t stretches = ceil_div(r_.width, stretch_);
    if (shares_steps_) {
      for (int64_t index = 0; index < chains_; ++index) load_states(frame, chain_of(frame, index, 0));
      for (int64_t turn = 0; turn < r_.steps * passes_; ++turn) {
        frame.pool.run(chains_ * stretches, [&](int64_t task, int thread) {
          if (turn % 2 == 1) task = frame.pool.mirrored(task, chains_ * stretches);
          advance(frame, chain_of(frame, task % chains_, thread), task / chains_ * stretch_, turn);
        });
      }
      for (int64_t index = 0; index < chains_; ++index) store_states(frame, chain_of(frame, index, 0));
      return;
    }
    frame.pool.run(chains_, [&](int64_t index, int thread) {
      const Chain chain = chain_of(frame, index, thread);
      load_states(frame, chain);
      for (int64_t turn = 0; turn < r_.steps * passes_; ++turn) {
        for (int64_t i = 0; i < stretches; ++i)
          advance(frame, chain, (turn % 2 == 0 ? i : stretches - 1 - i) * stretch_, turn);
      }
      store_states(frame, chain);
    });
  }

 private:
  /// Of a chain's states, each [rows, width]. The hidden state goes back and forth between the first two.
  static constexpr int64_t kExtra = 2, kReset = 3, kPlanes = 4;

  struct Chain {
    int64_t direction, first, rows;
    float* states;
    float* sums;  ///< [rows, gates, `stretch_`]
  };

  /// With a gap, or each core's prefetching would take the states of another's chain from it.
  int64_t chain_pitch() const { return round_up(kPlanes * chain_rows_ * r_.width, 16) + 1024; }

  Chain chain_of(const Frame& frame, int64_t index, int thread) const {
    const int64_t first = index / r_.directions * chain_rows_;
    return {index % r_.directions, first, std::min(chain_rows_, r_.batch - first),
            frame.shared<float>(states_) + index * chain_pitch(), frame.scratch<float>(thread, sums_)};
  }

  float* plane(const Chain& chain, int64_t which) const { return chain.states + which * chain_rows_ * r_.width; }

  void divide_work(const Target& target) {
    constexpr int64_t kMostChainRows = 48;
    // Threads meet after each shared step, which takes about as long as this many products.
    constexpr int64_t kWorthSharing = 1 << 16;
    const int64_t weights = r_.gates() * r_.width * r_.width;
    const int64_t wanted = ceil_div(target.threads, r_.directions);
    // A thread with a chain of its own reads all the weights at each step. On Zen 3, four samples hide that as long as
    // the weights come from the third cache.
    const int64_t bytes = weights * 4;
    const int64_t least_own_rows = bytes <= target.caches.l2 ? 1 : bytes <= 8 * target.caches.l2 ? 4 : r_.batch;
    shares_steps_ =
        wanted > 1 && blocks_ > 1 && weights * r_.batch >= kWorthSharing * wanted && r_.batch < wanted * least_own_rows;
    const int64_t chains = round_up(ceil_div(r_.batch, kMostChainRows), shares_steps_ ? 1 : wanted);
    chain_rows_ = ceil_div(r_.batch, chains);
    chains_ = r_.directions * ceil_div(r_.batch, chain_rows_);
    // On Zen 3, long runs of each sample's units gain more than the first cache would.
    constexpr int64_t kMostSums = 16 << 10;
    const int64_t most_blocks = shares_steps_ ? ceil_div(blocks_, 4 * wanted) : blocks_;
    stretch_ = gemm_.panel_columns *
               std::clamp<int64_t>(kMostSums / (chain_rows_ * r_.gates() * gemm_.panel_columns), 1, most_blocks);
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
    bias_.resize(r_.directions * r_.width);
    if (inputs_[Recurrence::kBias] >= 0)
      std::ranges::copy(context.slot(inputs_[Recurrence::kBias]).constant.values<float>(), bias_.begin());
  }

  void load_states(const Frame& frame, const Chain& chain) const {
    for (int64_t i = 0; i < r_.states(); ++i) {
      const float* given = frame.at<float>(inputs_[Recurrence::kHidden + i]);
      const int64_t held = initial_rows_[i];
      for (int64_t row = 0; row < chain.rows; ++row) {
        float* state = plane(chain, i == 0 ? 0 : kExtra) + row * r_.width;
        if (held == 0) {
          std::fill_n(state, r_.width, 0.0F);
        } else {
          std::copy_n(given + (chain.direction * held + (chain.first + row) % held) * r_.width, r_.width, state);
        }
      }
    }
  }

  void store_states(const Frame& frame, const Chain& chain) const {
    for (int64_t i = 0; i < r_.states(); ++i) {
      if (auto* last = frame.at<float>(outputs_[1 + i]))
        std::copy_n(plane(chain, i == 0 ? r_.steps % 2 : kExtra), chain.rows * r_.width,
                    last + (chain.direction * r_.batch + chain.first) * r_.width);
    }
  }

  int64_t length_of(const Frame& frame, int64_t sample) const {
    const int slot = inputs_[Recurrence::kLengths];
    return has_wide_lengths_ ? frame.at<int64_t>(slot)[sample] : frame.at<int32_t>(slot)[sample];
  }

  CellKernel cell_kernel(int64_t direction, bool is_last_pass) const {
    if (r_.cell == Cell::lstm) return cells_.lstm;
    if (r_.cell == Cell::gru)
      return r_.reset_last ? cells_.gru : is_last_pass ? cells_.gru_candidate : cells_.gru_gates;
    return r_.activation(direction, 0).kind == ActivationKind::relu ? cells_.rnn_relu : cells_.rnn_tanh;
  }

  /// The products of a stretch's gates, from `first_gate` to `end_gate`. `way` is 1 or -1.
  void multiply(const Chain& chain, const float* states, int64_t unit, int first_gate, int end_gate, int way,
                const Upcoming& next_shares) const {
    const int64_t count = std::min(stretch_, r_.width - unit);
    const int64_t full = gemm_.panel_columns;
    const int64_t pitch = r_.width * full;
    constexpr int64_t kMostStreamingRows = 4;  // On Zen 3, so few leave no time to fetch weights ahead.
    const int64_t last = round_up(count, full) - full;
    for (int64_t at = way > 0 ? 0 : last; at >= 0 && at <= last; at += way * full) {
      const int64_t units = std::min(full, count - at);
      const float* panels = weights_ + (chain.direction * blocks_ * full + unit + at) * r_.gates() * r_.width;
      if (chain.rows == 1) {
        cells_.multiply({end_gate - first_gate, units, states, r_.width, panels + first_gate * pitch, pitch,
                         chain.sums + first_gate * stretch_ + at, stretch_});
        continue;
      }
      for (int gate = way > 0 ? first_gate : end_gate - 1; gate >= first_gate && gate < end_gate; gate += way) {
        const float* panel = panels + gate * pitch;
        gemm_.run({.rows = chain.rows,
                   .columns = units,
                   .a = states,
                   .a_pitch = r_.width,
                   .depth = r_.width,
                   .b = panel,
                   .c = chain.sums + gate * stretch_ + at,
                   .c_pitch = r_.gates() * stretch_,
                   .next_a = next_shares.part((unit + at) / full * r_.gates() + gate, blocks_ * r_.gates()),
                   .next_b = chain.rows > kMostStreamingRows ? Upcoming{panel + way * pitch, pitch * 4} : Upcoming()});
      }
    }
  }

  int64_t share_pitch() const { return r_.directions * r_.gates() * r_.width; }

  /// One pass of one step, for a stretch of a chain's units.
  void advance(const Frame& frame, const Chain& chain, int64_t unit, int64_t turn) const {
    const int64_t count = passes_ == 2 ? turn / 2 : turn;
    const bool is_backward = r_.is_backward(chain.direction);
    const int64_t step = is_backward ? r_.steps - 1 - count : count;
    const bool is_second_pass = passes_ == 2 && turn % 2 == 1;
    const bool is_last_pass = passes_ == 1 || is_second_pass;
    const float* const shares = frame.at<float>(inputs_[0]);
    float* const outputs = is_last_pass ? frame.at<float>(outputs_[0]) : nullptr;
    const auto samples = [&](int64_t first, int64_t end) {
      const int64_t row = (step * r_.batch + chain.first + first) * r_.directions + chain.direction;
      const int64_t at = first * r_.width + unit;
      CellUnits cells{.rows = end - first,
                      .count = std::min(stretch_, r_.width - unit),
                      .sums = chain.sums + first * r_.gates() * stretch_,
                      .gate_pitch = stretch_,
                      .share_pitch = share_pitch(),
                      .bound = static_cast<float>(r_.bound),
                      .old_hidden = plane(chain, count % 2) + at,
                      .hidden = plane(chain, is_last_pass ? (count + 1) % 2 : kReset) + at,
                      .extra = plane(chain, kExtra) + at,
                      .state_pitch = r_.width,
                      .output = outputs ? outputs + row * r_.width + unit : nullptr,
                      .output_pitch = r_.directions * r_.width,
                      .bias = bias_.data() + chain.direction * r_.width + unit};
      for (int gate = 0; gate < r_.gates(); ++gate)
        cells.shares[gate] = shares + row * r_.gates() * r_.width + r_.column(gate) + unit;
      return cells;
    };
    const int64_t next_step = std::clamp<int64_t>(is_backward ? step - 1 : step + 1, 0, r_.steps - 1);
    const Upcoming next_shares{shares + (next_step * r_.batch + chain.first) * share_pitch(),
                               chain.rows * share_pitch() * 4};
    multiply(chain, plane(chain, is_second_pass ? kReset : count % 2), unit, is_second_pass ? 2 : 0,
             is_last_pass ? static_cast<int>(r_.gates()) : 2, turn % 2 == 0 ? 1 : -1, next_shares);

    const CellKernel kernel = cell_kernel(chain.direction, is_last_pass);
    if (inputs_[Recurrence::kLengths] < 0) return kernel(samples(0, chain.rows));
    for (int64_t i = 0; i < chain.rows; ++i) {
      const CellUnits one = samples(i, i + 1);
      if (step < length_of(frame, chain.first + i)) {
        kernel(one);
      } else {
        std::copy_n(one.old_hidden, one.count, one.hidden);
        if (one.output) std::fill_n(one.output, one.count, 0.0F);
      }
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
  int64_t chains_ = 0, chain_rows_ = 0;
  int64_t stretch_ = 0;  ///< How many units are multiplied before their cells advance: whole blocks.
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
