// The recurrence of RNN, GRU and LSTM layers. A chain is 8 samples in one direction. Each warp has 8 of its units, and
// a thread all the gates of one unit for two samples, so only the hidden state changes hands. It lies in shared memory
// as [unit][sample], in two buffers. A block, or a cluster of them, takes a chain through all its turns with the
// weights on the chip. If they do not fit, each turn is a launch of its own, which loads what it can while the one
// before runs. In FP32, several warps then share the depth of the same units.
// Set by the host, besides what recurrent.cuh lists: DEPTH (the width in whole 32s), ROWS (of a buffer), WARPS (with
// units of their own), PARTS (of the depth), CLUSTER (0 for a launch per turn), HELD (the blocks of weights that stay
// in registers), and STAGES_REST if the others go to shared memory.
#include "barrier.cuh"
#include "mma.cuh"
#include "recurrent.cuh"

constexpr int kTiles = (kGates + 1) / 2;  ///< Of two gates each.
/// A block of a warp's weights is 16 of the depth as fragments of mma, or in FP32 [4][unit][4][gate].
constexpr int kBlocks = DEPTH / 16;
constexpr int kBlockBytes = 16 * 16 * kTiles * sizeof(Factor);
constexpr int kBufferBytes = ROWS * 8 * sizeof(Factor);

constexpr int kBuffers = CLUSTER ? 2 : 1;
/// The turns whose shares are on their way. A narrow layer's turn is shorter than a load.
constexpr int kAhead = CLUSTER && DEPTH <= 128 ? 4 : 1;

INLINE int thread_in_part() { return PARTS > 1 ? threadIdx.x % (32 * WARPS) : threadIdx.x; }
INLINE int own_part() { return PARTS > 1 ? threadIdx.x / (32 * WARPS) : 0; }

using Fragment = Pack<uint32, 4>;

/// A warp's weights.
struct Weights {
  Fragment held[HELD ? HELD : 1][kTiles];
  const char* rest;  ///< From block `HELD` on.

  static INLINE Fragment fragment(const char* blocks, int block, int tile) {
    return Fragment::load(reinterpret_cast<const uint32*>(blocks + block * kBlockBytes + tile * 512) +
                          threadIdx.x % 32 * 4);
  }

  INLINE Weights(const char* all, char* shared) : rest(STAGES_REST ? shared : all + HELD * kBlockBytes) {
    UNROLL for (int block = 0; block < HELD; ++block) {
      UNROLL for (int tile = 0; tile < kTiles; ++tile) held[block][tile] = fragment(all, block, tile);
    }
    if (!STAGES_REST) return;
    _Pragma("unroll 4") for (int at = threadIdx.x % 32 * 16; at < (kBlocks - HELD) * kBlockBytes; at += 512) {
      copy_16(shared_address(shared + at), all + HELD * kBlockBytes + at, 16);
    }
    commit_copies();
  }

  /// `sums` is [gate][sample].
  INLINE void multiply(const char* buffer, float (&sums)[4 * kTiles]) const {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsHalf<Factor>) {
      // Two sums, since each product waits for the one before.
      float others[4 * kTiles] = {};
      const auto add_two = [&](int block, auto weights) {
        uint32 b[4];
        load_matrices<true>(b, shared_address(buffer) + (16 * block + lane) * 16);
        UNROLL for (int tile = 0; tile < kTiles; ++tile) {
          mma<Factor>(&sums[4 * tile], weights(block, tile).words, b[0], b[1]);
          mma<Factor>(&others[4 * tile], weights(block + 1, tile).words, b[2], b[3]);
        }
      };
      UNROLL for (int block = 0; block < HELD; block += 2)
          add_two(block, [&](int i, int tile) { return held[i][tile]; });
#pragma unroll CLUSTER ? 2 : 4
      for (int block = HELD; block < kBlocks; block += 2) {
        add_two(block, [&](int i, int tile) { return fragment(rest, i - HELD, tile); });
      }
      UNROLL for (int i = 0; i < 4 * kTiles; ++i) sums[i] += others[i];
    } else {
      // The four threads of a unit share the depth, so that each weight is read once, and then exchange their samples.
      float all[kGates][8] = {};
#pragma unroll PARTS> 1 ? 8 : 4
      for (int step = 0; step < DEPTH / PARTS; step += 4) {
        const int k = own_part() * (DEPTH / PARTS) + step;
        const auto gates =
            Pack<float, 2 * kTiles>::load(reinterpret_cast<const float*>(rest) + (8 * k + lane) * 2 * kTiles);
        const auto samples = Pack<float, 8>::load(reinterpret_cast<const float*>(buffer) + 8 * (k + lane % 4));
        UNROLL for (int i = 0; i < 8 * kGates; ++i) all[i / 8][i % 8] += gates[i / 8] * samples[i % 8];
      }
      UNROLL for (int gate = 0; gate < kGates; ++gate) {
        float(&own)[8] = all[gate];
        UNROLL for (int half = 4; half >= 2; half /= 2) {
          const bool is_upper = lane & half / 2;
          UNROLL for (int i = 0; i < half; ++i) own[i] =
              (is_upper ? own[half + i] : own[i]) + __shfl_xor_sync(~0U, is_upper ? own[i] : own[half + i], half / 2);
        }
        UNROLL for (int i = 0; i < 2; ++i) sums[2 * gate + i] += own[i];
      }
    }
  }
};

/// Adds the sums of the other parts of the depth to those of the first, and says whether the thread has that one.
INLINE bool add_parts(float (&sums)[4 * kTiles], float* shared) {
  if (PARTS == 1) return true;
  UNROLL for (int i = 0; i < 4 * kTiles; ++i) shared[i * blockDim.x + threadIdx.x] = sums[i];
  __syncthreads();
  if (own_part() > 0) return false;
  UNROLL for (int part = 1; part < PARTS; ++part) {
    UNROLL for (int i = 0; i < 4 * kTiles; ++i) sums[i] += shared[i * blockDim.x + part * 32 * WARPS + threadIdx.x];
  }
  return true;
}

/// Gives every block of the chain a thread's two values. In a cluster they count toward `barrier`.
INLINE void publish(char* place, uint32 barrier, const Factor (&values)[2]) {
  const auto pack = Pack<Factor, 2>::of(values);
#if CLUSTER > 1
  UNROLL for (int rank = 0; rank < CLUSTER; ++rank) {
    const uint32 to = in_block(shared_address(place), rank);
    if constexpr (kIsHalf<Factor>) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(to),
                   "r"(pack.words[0]), "r"(in_block(barrier, rank))
                   : "memory");
    } else {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::"r"(to),
                   "r"(pack.words[0]), "r"(pack.words[pack.kWords - 1]), "r"(in_block(barrier, rank))
                   : "memory");
    }
  }
#else
  pack.store(reinterpret_cast<Factor*>(place));
  if (CLUSTER) __syncthreads();
#endif
}

KERNEL(RecurrentParams, 32 * WARPS * PARTS, 1) {
  extern __shared__ __align__(16) char memory[];
  const auto barrier = [&](int turn) { return shared_address(memory) + turn % 2 * 8; };
  const auto buffer = [&](int turn) { return memory + 16 + (CLUSTER ? turn % 2 : 0) * kBufferBytes; };
  int chain = blockIdx.x;
  const int group = take(chain, p.blocks) * WARPS + thread_in_part() / 32;
  const int direction = chain % p.directions;
  const int first_sample = chain / p.directions * 8;
  const auto passed = [&](int turn) { return p.passed + int64(chain * 2 + turn % 2) * kBufferBytes; };
  const int own_unit = 8 * group + threadIdx.x % 32 / 4;
  // Threads past the last unit or sample read its operands, and give zeros.
  const int unit = min(own_unit, WIDTH - 1);
  const auto sample = [&](int i) { return min(first_sample + int(threadIdx.x) % 4 * 2 + i, p.batch - 1); };
  const auto is_real = [&](int i) { return own_unit < WIDTH && first_sample + threadIdx.x % 4 * 2 + i < p.batch; };
  const auto saved = [&](int i) -> Cell& {
    return reinterpret_cast<Cell*>(p.saved)[(direction * p.batch + sample(i)) * WIDTH + unit];
  };
  const int first_rows[2] = {(step_of(p, direction, 0) * p.batch + sample(0)) * p.directions + direction,
                             (step_of(p, direction, 0) * p.batch + sample(1)) * p.directions + direction};
  const int row_step = (step_of(p, direction, kPasses) - step_of(p, direction, 0)) * p.batch * p.directions;
  const auto row_of = [&](int turn, int i) { return first_rows[i] + turn / kPasses * row_step; };
  const int first_turn = CLUSTER ? 0 : p.turn;
  const int end_turn = CLUSTER ? p.steps * kPasses : p.turn + 1;

  constexpr int kGroups = (WIDTH + 7) / 8;
  const Weights weights(
      static_cast<const char*>(p.weights) + int64(direction * kGroups + unit / 8) * kBlocks * kBlockBytes,
      memory + 16 + kBuffers * kBufferBytes + thread_in_part() / 32 * (kBlocks - HELD) * kBlockBytes);
  float own[3] = {};
  load_own(p, direction, unit, own);
#if CLUSTER > 1
  if (threadIdx.x < 2) {
    init_barrier(barrier(threadIdx.x), 1);
    publish_barriers();
  }
#endif
  if (!CLUSTER) let_next_kernel_launch();
  wait_for_inputs();
  for (int at = 16 * threadIdx.x; first_turn > 0 && at < kBufferBytes; at += 512 * WARPS * PARTS)
    copy_16(shared_address(buffer(0) + at), passed(first_turn) + at, 16);
  commit_copies();

  InputShare next_shares[kAhead][2][kGates];
  const auto load_shares = [&](int turn, InputShare(&to)[2][kGates]) {
    UNROLL for (int i = 0; i < 2; ++i) {
      const auto* row =
          static_cast<const InputShare*>(p.shares) + (row_of(min(turn, end_turn - 1), i) * kGates * WIDTH + unit);
      UNROLL for (int gate = 0; gate < kGates; ++gate) to[i][gate] = row[kGateColumns[gate]];
    }
  };
  UNROLL for (int i = 0; i < kAhead; ++i) load_shares(first_turn + i, next_shares[i]);
  Cell cells[2];
  int lengths[2];
  UNROLL for (int i = 0; i < 2; ++i) {
    cells[i] = !is_real(i) ? Cell{} : first_turn > 0 ? saved(i) : Cell::first(p, direction, sample(i), unit);
    lengths[i] = length_of(p, sample(i));
  }
  _Pragma("unroll 1") for (int k = threadIdx.x; first_turn == 0 && k < ROWS; k += 32 * WARPS * PARTS) {
    Factor values[8] = {};
    if (CLUSTER) Pack<Factor, 8>::of(values).store(reinterpret_cast<Factor*>(buffer(1)) + 8 * k);
    UNROLL for (int i = 0; i < 8; ++i) {
      if (k >= WIDTH || first_sample + i >= p.batch) continue;
      values[i] = checked<Factor>(p, first_state<FirstHidden>(p.states[0], direction, first_sample + i, k));
    }
    Pack<Factor, 8>::of(values).store(reinterpret_cast<Factor*>(buffer(0)) + 8 * k);
  }
  wait_for_copies<0>();
  __syncthreads();
#if CLUSTER > 1
  // Other blocks write over the zeros, so those must be there first.
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif

  const auto take_turn = [&](int turn, InputShare(&loaded)[2][kGates]) {
    float shares[2][4] = {};
    UNROLL for (int i = 0; i < 2 * kGates; ++i) shares[i % 2][i / 2] = convert<float>(loaded[i % 2][i / 2]);
    if (CLUSTER) load_shares(turn + kAhead, loaded);
#if CLUSTER > 1
    // A turn's buffer fills only once every warp has sent its part, and so has read the other buffer. That is why two
    // buffers are enough, and why no warp can miss a phase.
    if (threadIdx.x == 0 && turn + 1 < end_turn)
      arrive_and_expect(barrier(turn + 1), CLUSTER * WARPS * 64 * sizeof(Factor));
    if (turn > 0) wait_for(barrier(turn), (turn - 1) / 2 % 2);
#endif
    float products[4 * kTiles] = {};
    weights.multiply(buffer(turn), products);
    if (!add_parts(products, reinterpret_cast<float*>(buffer(0) + kBufferBytes))) return;

    const bool ends_step = turn % kPasses == kPasses - 1;
    float results[2];
    bool is_active[2];
    UNROLL for (int i = 0; i < 2; ++i) {
      float sums[4] = {};
      UNROLL for (int gate = 0; gate < kGates; ++gate) sums[gate] = products[2 * gate + i];
      Cell next = cells[i];
      const float result = next.advance(p, direction, turn % kPasses, shares[i], sums, own);
      is_active[i] = !RAGGED || step_of(p, direction, turn) < lengths[i];
      results[i] = !is_real(i) ? 0 : is_active[i] ? result : cells[i].hidden;
      if (is_active[i]) cells[i] = next;
    }
    if (turn + 1 < p.steps * kPasses) {
      const Factor values[2] = {checked_hidden<Factor>(p, results[0]), checked_hidden<Factor>(p, results[1])};
      publish((CLUSTER ? buffer(turn + 1) : passed(turn + 1)) + (32 * group + threadIdx.x % 32) * 2 * sizeof(Factor),
              barrier(turn + 1), values);
    }
    UNROLL for (int i = 0; i < 2; ++i) {
      if (is_real(i) && ends_step)
        static_cast<Output*>(p.output)[row_of(turn, i) * WIDTH + unit] =
            checked_hidden<Output>(p, is_active[i] ? results[i] : 0);
    }
  };
  _Pragma("unroll 1") for (int turn = first_turn; turn < end_turn; turn += kAhead) {
    UNROLL for (int i = 0; i < kAhead; ++i) {
      if (turn + i >= end_turn) break;
      take_turn(turn + i, next_shares[i]);
    }
  }
  if (own_part() > 0) return;

  let_next_kernel_launch();
  UNROLL for (int i = 0; i < 2; ++i) {
    if (!is_real(i)) continue;
    if (end_turn < p.steps * kPasses) {
      saved(i) = cells[i];
      continue;
    }
    cells[i].store_as_last(p, direction, sample(i), unit);
  }
#if CLUSTER > 1
  sync_cluster();
#endif
}
