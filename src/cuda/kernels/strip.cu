// Dense layers of 8 bits and the norms between them, on Hopper. A block takes a strip of rows through them all. Each
// part leaves its result in shared memory for the next: codes as [chunks of 16 bytes, rows], and halves in `Slab`s.
//
// The products are transposed: the rows are the second operand, so a strip need not have a multiple of 64. The
// warpgroups take turns, each with 64 columns, of which a thread has two neighbours in two of every 8 rows. Further
// warps feed them the weights of all parts through a ring.
//
// Set by the host: PARTS, TENSOR_BYTES, BARRIERS (where they start), PLACES for the stages, and a Part<i> for each
// part. That has Epilogue, Source, kNorm, kDepth, kColumns, kStageSteps, where in shared memory it reads and writes
// codes (kFrom, kTo), whether it kStores to memory too and through which kMap, and whether its epilogue kReadsRows. A
// product's has wgmma(), says whether it kOverlaps what it reads, and which operand is a kResidual that `residual`
// finds among the values. A norm's has Code, and says whether it kOnlyQuantizes.
#include "barrier.cuh"
#include "mma.cuh"
#include "norm_factor.cuh"

constexpr int kWarpgroups = kStripThreads / 128;
constexpr int kChunkBytes = 16 * kStripRows;

/// Where a stage lies. It is fetched when the one that it is `ahead` of is done, and all before that.
struct Place {
  int sixteenths, ahead;
};
__constant__ const Place kPlaces[] = {PLACES};

/// Rows past the end repeat the last one, with the same results.
INLINE int row_at(const StripParams& p, int in_strip) {
  return min(int(blockIdx.x) * kStripRows + in_strip, p.rows - 1);
}

/// 64 columns of halves, swizzled so that neither a row nor a column meets itself in a bank.
template <class T>
struct Slab {
  static constexpr int kBytes = 128 * kStripRows;
  char* start;

  /// Even parts write at the end of the memory. Their slabs count from there, so the last lie nearest what they read.
  INLINE Slab(char* memory, int writer, int index)
      : start(memory + (writer % 2 ? index * kBytes : TENSOR_BYTES - (index + 1) * kBytes)) {}
  INLINE T* at(int row, int column) const {
    return reinterpret_cast<T*>(start + 128 * row + (2 * column ^ row % 8 * 16));
  }
};

/// Puts whole rows into shared memory as codes. Four threads share a row, and take 16 of every 64 columns each.
template <int kIndex, class P = Part<kIndex>>
struct RowReader {
  static_assert(kStripThreads == 4 * kStripRows);
  using T = typename P::Source;
  const StripParams& p;
  char* memory;
  const int in_strip = threadIdx.x / 32 * 8 + threadIdx.x % 8, own = threadIdx.x % 32 / 8 * 16;

  INLINE Pack<T, 16> load(int first) const {
    if constexpr (kIndex == 0) {
      return Pack<T, 16>::load(static_cast<const T*>(p.x) + (row_at(p, in_strip) * p.pitch + first + own));
    } else {
      const Slab<T> slab(memory, kIndex - 1, first / 64);
      Pack<T, 16> both;
      UNROLL for (int i = 0; i < 8; ++i) both.words[i] =
          Pack<T, 8>::load(slab.at(in_strip, own + i / 4 * 8)).words[i % 4];
      return both;
    }
  }
  template <class Code>
  INLINE void keep(int start, int first, const Pack<Code, 16>& codes) const {
    codes.store(reinterpret_cast<Code*>(memory + start + (first + own) * kStripRows + 16 * in_strip));
  }
  static INLINE float mean(const float (&sums)[4]) {
    float sum = sums[0] + sums[1] + (sums[2] + sums[3]);
    sum += __shfl_xor_sync(~0U, sum, 8);
    return (sum + __shfl_xor_sync(~0U, sum, 16)) * (1.0F / P::kDepth);
  }

  INLINE void copy() const {
    _Pragma("unroll 8") for (int first = 0; first < P::kDepth; first += 64) keep(P::kFrom, first, load(first));
  }

  /// A normalised value is (x - centre) * factor.
  struct Moments {
    float centre, factor;
  };

  /// The product of a warp's rows and themselves has their squares on its diagonal. Below it, ones give their sums.
  INLINE Moments measure_in_slabs(float epsilon) const {
    const int lane = threadIdx.x % 32;
    const uint32 ones = half_pair<T>(1.0F, 1.0F);
    float products[2][4] = {};
    UNROLL for (int first = 0; first < P::kDepth; first += 32) {
      uint32 x[4];
      load_matrices(x, shared_address(Slab<T>(memory, kIndex - 1, first / 64).at(in_strip, first % 64 + lane / 8 * 8)));
      UNROLL for (int i = 0; i < 4; i += 2) mma<T>(products[i / 2], {x[i], ones, x[i + 1], ones}, x[i], x[i + 1]);
    }
    const auto of_row = [&](int i) {
      const float own = lane / 4 % 2 ? products[0][i + 1] + products[1][i + 1] : products[0][i] + products[1][i];
      return __shfl_sync(~0U, own, lane % 8 * 4 + lane % 8 / 2);
    };
    const float sum = P::kNorm == 1 ? of_row(2) : 0;
    return {sum * (1.0F / P::kDepth), norm_factor(sum, of_row(0), 1.0F / P::kDepth, epsilon)};
  }

  INLINE Moments measure(float epsilon) const {
    // Measured from one of the row's own values, the spread loses little to cancellation.
    const float origin = P::kNorm == 1 ? __shfl_sync(~0U, load(0)[0], threadIdx.x % 8) : 0;
    float sums[4] = {}, squares[4] = {};
    _Pragma("unroll 8") for (int first = 0; first < P::kDepth; first += 64) {
      const auto x = load(first);
      UNROLL for (int i = 0; i < 16; ++i) sums[i % 4] += x[i] - origin,
          squares[i % 4] += (x[i] - origin) * (x[i] - origin);
    }
    const float offset = P::kNorm == 1 ? mean(sums) : 0;
    return {origin + offset, rsqrtf(mean(squares) - offset * offset + epsilon)};
  }

  /// For a norm whose only result is its codes. A row that is not finite, or has no spread and no epsilon, gives NaN
  /// or 0, and so the zero point.
  template <class Code>
  INLINE void quantize(const StripParams::Part& part, const Moments& moments) const {
    const float factor = moments.factor * part.codes_per_unit, offset = -moments.centre * factor;
    const bool has_codes = moments.factor > 0 && moments.factor < infinity();
    const uint32 zeros = uint8(int(part.zero)) * 0x01010101U;
    _Pragma("unroll 2") for (int first = 0; first < P::kDepth; first += 64) {
      const auto x = load(first);
      Saturating<Code> codes[16];
      UNROLL for (int i = 0; i < 16; ++i) codes[i] = fn::quantize_quickly<Code>(fmaf(x[i], factor, offset), part.zero);
      auto pack = Pack<Code, 16>::of(codes);
      UNROLL for (uint32& word : pack.words) word = has_codes ? word : zeros;
      keep(P::kTo, first, pack);
    }
  }

  INLINE void normalize() const {
    using E = typename P::Epilogue;
    const StripParams::Part& part = p.parts[kIndex];
    Moments moments;
    if constexpr (kIndex > 0) {
      moments = measure_in_slabs(part.epsilon);
    } else {
      moments = measure(part.epsilon);
    }
    if constexpr (P::kOnlyQuantizes) return quantize<typename E::Stored>(part, moments);
    const Row<E::kRowAxes> row(part.io, row_at(p, in_strip));
    _Pragma("unroll 1") for (int first = 0; first < P::kDepth; first += 64) {
      const auto x = load(first);
      float values[16];
      UNROLL for (int i = 0; i < 16; ++i) values[i] = (x[i] - moments.centre) * moments.factor;
      const auto results = compute_results<E>(part.io, values, load_operands<E>(part.io, row, first + own));
      if constexpr (P::kStores) {
        store_results<E>(part.io, row, first + own, results);
        Saturating<typename P::Code> codes[16];
        UNROLL for (int i = 0; i < 16; ++i) codes[i] =
            fn::quantize<typename P::Code>(fn::zero_for_nan(results[i] * part.codes_per_unit), part.zero);
        keep(P::kTo, first, Pack<typename P::Code, 16>::of(codes));
      } else {
        keep(P::kTo, first, results);
      }
    }
  }
};

/// A stage holds kStageSteps of 32 rows of the weights, for 64 columns. The stages of all parts are numbered in one
/// run, and go round the barriers.
struct Ring {
  // A feeder must have seen a barrier's phase before the next one can end.
  static_assert(kMostStripStagesAhead + kStripFeeders <= kStripBarriers);
  uint32 base;

  INLINE explicit Ring(char* memory) : base(shared_address(memory)) {}
  INLINE uint32 full(uint32 stage) const { return base + BARRIERS + stage % kStripBarriers * 16; }
  INLINE uint32 empty(uint32 stage) const { return full(stage) + 8; }
  static INLINE uint32 parity(uint32 stage) { return stage / kStripBarriers % 2; }

  template <int kIndex, class P = Part<kIndex>>
  static constexpr int stages_of() {
    return P::kNorm ? 0 : P::kDepth * P::kColumns / (P::kStageSteps * 32 * 64);
  }
  template <int kIndex>
  static constexpr int stages_before() {
    if constexpr (kIndex > 0) {
      return stages_before<kIndex - 1>() + stages_of<kIndex - 1>();
    } else {
      return 0;
    }
  }

  template <int kIndex = 0>
  INLINE void feed(const StripParams& p, int stage, int done = 0) const {
    constexpr int kFirst = stages_before<kIndex>(), kStageBytes = Part<kIndex>::kStageSteps * 32 * 64;
    _Pragma("unroll 1") for (; stage < kFirst + stages_of<kIndex>(); stage += kStripFeeders) {
      const Place place = kPlaces[stage];
      // The kernel before may run for longer than a barrier's patience.
      if (done == 0 && stage >= place.ahead) wait_for_inputs();
      _Pragma("unroll 1") for (; done <= stage - place.ahead; ++done) wait_for(empty(done), parity(done));
      if (!is_elected()) continue;
      arrive_and_expect(full(stage), kStageBytes);
      copy_bytes(base + place.sixteenths * 16, p.parts[kIndex].weights + (stage - kFirst) * kStageBytes, kStageBytes,
                 full(stage));
    }
    if constexpr (kIndex + 1 < PARTS) feed<kIndex + 1>(p, stage, done);
  }
};

/// Without the warps that feed the ring.
INLINE void sync_warpgroups() { asm volatile("bar.sync 7, %0;" ::"n"(kStripThreads) : "memory"); }

/// Before a product, which may write over the slabs of the last, or read what that stored.
template <class P>
INLINE void wait_for_earlier_stores() {
  P::kReadsRows ? wait_until_boxes_are_stored() : wait_until_boxes_are_read();
}

template <int kIndex, class P = Part<kIndex>>
struct Multiplier {
  using E = typename P::Epilogue;
  using Stored = typename E::Stored;
  static constexpr int kRows = kStripRows / 4;
  static constexpr int kSteps = P::kDepth / 32;
  static constexpr bool kIsLast = kIndex + 1 == PARTS;
  /// A residual comes in whole lines to the slabs, where the results then take its place.
  static constexpr bool kStagesResidual = P::kResidual >= 0 && !kIsLast && !P::kOverlaps;
  static constexpr int kLastRound = (P::kColumns - 1) / (64 * kWarpgroups) * (64 * kWarpgroups);

  const StripParams& p;
  char* memory;
  const Ring ring = Ring(memory);
  const Io& io = p.parts[kIndex].io;
  const int warp = __shfl_sync(~0U, threadIdx.x / 32 % 4, 0), warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
  const int own = warp * 16 + threadIdx.x % 32 / 4 * 2;
  int first_row = threadIdx.x % 4 * 2;
  typename E::Values values[kRows];
  int sums[2 * kRows];

  INLINE Row<E::kRowAxes> locate(int r) const { return {io, row_at(p, first_row + r / 2 * 8 + r % 2)}; }
  INLINE auto result(int r, int i) const { return E::compute(io, sums[r / 2 * 4 + 2 * i + r % 2], values[r], i); }

  INLINE void load_operands(int first) {
    // Hidden from the compiler, which would otherwise keep every row's address in registers.
    asm volatile("" : "+r"(first_row));
    E::load_columns(io, first + own, values[0]);
    UNROLL for (int r = 1; r < kRows; ++r) values[r] = values[0];
    UNROLL for (int r = 0; r < (kStagesResidual ? 0 : kRows); ++r) E::load_row(io, locate(r), first + own, values[r]);
  }

  INLINE void stage_residual() const {
    const Access& residual = io.operands[kStagesResidual ? P::kResidual : 0];
    const int row = threadIdx.x % 128 / 8, column = threadIdx.x % 8 * 8;
    UNROLL for (int further = 0; further < (kStagesResidual ? kStripRows : 0); further += 16) {
      const Stored* from =
          static_cast<const Stored*>(residual.data) + Row<E::kRowAxes>(io, row_at(p, row + further)).offset(residual);
      UNROLL for (int before = 0; before < P::kColumns; before += 64 * kWarpgroups) {
        const int first = before + 64 * warpgroup;
        if (P::kColumns % (64 * kWarpgroups) == 0 || first < P::kColumns)
          copy_16(shared_address(Slab<Stored>(memory, kIndex, first / 64).at(row, column) + further * 64),
                  from + first + column, 16);
      }
    }
    if (kStagesResidual) commit_copies();
  }

  INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int& sum : sums) pin(sum);
  }

  INLINE void multiply(int first) {
    int at = Ring::stages_before<kIndex>() + first / 64 * (kSteps / P::kStageSteps);
    // A parity tells only two laps apart, so a warpgroup looks at the ring only once the one before is through.
    if (first > 0) asm volatile("bar.sync %0, 256;" ::"r"(4 + warpgroup) : "memory");
    constexpr int kStages = kSteps / P::kStageSteps;
    const uint64 codes = plain_descriptor(shared_address(memory) + P::kFrom, kChunkBytes, 128);
    const uint64 first_weights = plain_descriptor(ring.base, 1024, 128);
#pragma unroll kStages <= 4 ? kStages : kStages % 3 ? 1 : 3
    for (int stage = 0; stage < kStages; ++stage, ++at) {
      const uint64 weights = first_weights + uint32(__shfl_sync(~0U, kPlaces[at].sixteenths, 0));
      wait_for(ring.full(at), ring.parity(at));
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int i = 0; i < P::kStageSteps; ++i)
          P::wgmma(sums, weights + i * 2048 / 16, codes + uint32(2 * (stage * P::kStageSteps + i) * kChunkBytes / 16),
                   i ? 1 : stage);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      if (stage + 1 == kStages && first + 64 < P::kColumns)
        asm volatile("bar.arrive %0, 256;" ::"r"(4 + (warpgroup + 1) % kWarpgroups) : "memory");
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
#ifdef FINISH_EACH_STAGE
      wait_for_products();
#endif
      arrive_if(stage > 0 & threadIdx.x % 128 == 0, ring.empty(at - 1));
    }
    wait_for_products();
    arrive_if(threadIdx.x % 128 == 0, ring.empty(at - 1));
  }

  /// A pair of columns is an element of the matrices that the instruction transposes.
  INLINE void keep_codes(int first) const {
    const uint32 chunk = shared_address(memory) + P::kTo + (first / 16 + warp) * kChunkBytes;
    UNROLL for (int start = 0; start < kRows; start += 8) {
      uint32 words[4];
      UNROLL for (int i = 0, r = start; i < 4; ++i, r += 2) words[i] =
          Pack<Stored, 4>::of({result(r, 0), result(r, 1), result(r + 1, 0), result(r + 1, 1)}).words[0];
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       chunk + (4 * start + threadIdx.x % 32) * 16),
                   "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
    }
  }

  INLINE void sync_warpgroup() const { asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup) : "memory"); }

  /// A warp has only 32 bytes of each row, which the cache would take at half its speed. The copy engine stores a slab
  /// in whole lines, and keeps no warp waiting.
  INLINE void keep_halves(int first) {
    const Slab<Stored> slab(memory, kIndex, kIsLast ? warpgroup : first / 64);
    const auto place = [&](int r) { return slab.at(threadIdx.x % 4 * 2 + r % 2, own) + r / 2 * 8 * 64; };
    if (kStagesResidual) wait_for_copies<0>();
    if (kIsLast) wait_until_boxes_are_read();
    if (kIsLast || kStagesResidual) sync_warpgroup();
    if constexpr (kStagesResidual) {
      UNROLL for (int r = 0; r < kRows; ++r) P::residual(values[r]) = Pack<Stored, 2>::load(place(r));
    }
    decltype(result(0, 0)) all[2 * kRows];
    UNROLL for (int i = 0; i < 2 * kRows; ++i) all[i] = result(i / 2, i % 2);
    const auto pairs = narrowed<Stored, E::kTest>(io, all);
    UNROLL for (int r = 0; r < kRows; ++r) Pack<Stored, 2>{pairs.words[r]}.store(place(r));
    if (!P::kStores) return;
    publish_to_async_units();
    sync_warpgroup();
    store_box_if(threadIdx.x % 128 == 0, p.results[P::kMap], shared_address(slab.start), first,
                 blockIdx.x * kStripRows);
  }

  INLINE void run() {
    if constexpr (kIndex == 0) RowReader<0>{p, memory}.copy();
    if (kIndex > 0) wait_for_earlier_stores<P>();
    publish_to_async_units();
    sync_warpgroups();
    stage_residual();
    _Pragma("unroll 1") for (int first = warpgroup * 64; first < P::kColumns; first += 64 * kWarpgroups) {
      load_operands(first);
      multiply(first);
      if (P::kOverlaps && first >= kLastRound) sync_warpgroups();
      if constexpr (sizeof(Stored) == 1) {
        keep_codes(first);
      } else if constexpr (sizeof(Stored) == 2) {
        keep_halves(first);
      } else {
        UNROLL for (int r = 0; r < kRows; ++r)
            store_results<E>(io, locate(r), first + own, Results<E>::of({result(r, 0), result(r, 1)}));
      }
    }
    if (P::kOverlaps && kLastRound + 64 * warpgroup >= P::kColumns) sync_warpgroups();
  }
};

/// All blocks want the same weights at once, and would each wait for the device's memory.
template <int kIndex = 0, class P = Part<kIndex>>
INLINE void prefetch_weights(const StripParams& p) {
  constexpr int kLines = P::kNorm ? 0 : P::kDepth * P::kColumns / 128;
  _Pragma("unroll 1") for (int line = thread_index(); line < kLines; line += gridDim.x * blockDim.x)
      prefetch(p.parts[kIndex].weights + 128 * line);
  if constexpr (kIndex + 1 < PARTS) prefetch_weights<kIndex + 1>(p);
}

/// The first product's residual comes from the device's memory too, and has nothing to hide behind.
template <class P = Part<0>, class E = typename P::Epilogue>
INLINE void prefetch_operands(const StripParams& p) {
  const Row<E::kRowAxes> row(p.parts[0].io, row_at(p, threadIdx.x / 4));
  for (int column = threadIdx.x % 4 * 32; column < P::kColumns; column += 128)
    E::prefetch_row(p.parts[0].io, row, column);
}

template <int kIndex = 0>
INLINE void run_parts(const StripParams& p, char* memory) {
  if constexpr (Part<kIndex>::kNorm != 0) {
    if (Part<kIndex>::kReadsRows) wait_until_boxes_are_stored();
    if (kIndex > 0) sync_warpgroups();
    RowReader<kIndex>{p, memory}.normalize();
  } else {
    Multiplier<kIndex>{p, memory}.run();
  }
  if constexpr (kIndex + 1 < PARTS) run_parts<kIndex + 1>(p, memory);
}

KERNEL(StripParams, kStripThreads + 32 * kStripFeeders, 1) {
  extern __shared__ __align__(1024) char memory[];
  const Ring ring(memory);
  if (threadIdx.x < 2 * kStripBarriers) {
    init_barrier(ring.full(0) + 8 * threadIdx.x, 1);
    publish_barriers();
    publish_to_async_units();
  }
  prefetch_weights(p);
  __syncthreads();
  let_next_kernel_launch();
  if (const int feeder = __shfl_sync(~0U, threadIdx.x / 32, 0) - 4 * kWarpgroups; feeder >= 0)
    return ring.feed(p, feeder);
  prefetch_operands(p);
  wait_for_inputs();
  run_parts(p, memory);
  wait_until_boxes_are_read();
}
