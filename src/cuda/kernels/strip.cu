// Dense layers of 8 bits and the norms between them, on Hopper. A block takes a strip of rows through them all. Each
// part leaves its result in shared memory for the next: codes as [chunks of 16 bytes, rows], and halves in `Slab`s.
//
// The products are transposed. The rows are the second operand, so a strip need not have a multiple of 64; and the
// weights are the first, so they go straight to registers. A warpgroup computes 64 columns at a time, of which a thread
// has two neighbours, in two of every 8 rows.
//
// Set by the host: PARTS, and for each a Part<i> with Epilogue, Source, kNorm, kDepth, kColumns, where in shared memory
// it reads and writes (kFrom, kTo), whether it kStores to memory too, and a product's wgmma() or a norm's Code.
#include "barrier.cuh"

constexpr int kWarpgroups = kStripThreads / 128;
constexpr int kChunkBytes = 16 * kStripRows;

/// Rows past the end repeat the last one, with the same results.
INLINE int row_at(const StripParams& p, int in_strip) {
  return min(int(blockIdx.x) * kStripRows + in_strip, p.rows - 1);
}

/// 64 columns of halves, swizzled so that neither a row nor a column meets itself in a bank.
template <class T>
struct Slab {
  char* start;

  INLINE Slab(char* slabs, int index) : start(slabs + index * 128 * kStripRows) {}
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
      const Slab<T> slab(memory + P::kFrom, first / 64);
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

  INLINE void normalize() const {
    using E = typename P::Epilogue;
    const StripParams::Part& part = p.parts[kIndex];
    // Measured from one of the row's own values, the spread loses little to cancellation.
    const float origin = P::kNorm == 1 ? __shfl_sync(~0U, load(0)[0], threadIdx.x % 8) : 0;
    float sums[4] = {}, squares[4] = {};
#pragma unroll kIndex == 0 ? 8 : 2
    for (int first = 0; first < P::kDepth; first += 64) {
      const auto x = load(first);
      UNROLL for (int i = 0; i < 16; ++i) sums[i % 4] += x[i] - origin,
          squares[i % 4] += (x[i] - origin) * (x[i] - origin);
    }
    const float offset = P::kNorm == 1 ? mean(sums) : 0;
    const float centre = origin + offset, factor = rsqrtf(mean(squares) - offset * offset + part.epsilon);

    const Row<E::kRowAxes> row(part.io, row_at(p, in_strip));
    _Pragma("unroll 1") for (int first = 0; first < P::kDepth; first += 64) {
      const auto x = load(first);
      float values[16];
      UNROLL for (int i = 0; i < 16; ++i) values[i] = (x[i] - centre) * factor;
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

/// Of one pass over some of the depth. Those of the next, in whichever layer, are always on their way.
struct Weights {
  static constexpr int kMostSteps = 12;
  uint32 steps[kMostSteps][4];

  /// As many as divide the depth.
  template <int kIndex>
  static constexpr int steps_of(int most = kMostSteps) {
    return Part<kIndex>::kDepth / 32 % most == 0 ? most : steps_of<kIndex>(most - 1);
  }
  template <int kIndex>
  static INLINE const uint32* at(const StripParams& p, int column, int step) {
    return p.parts[kIndex].weights + ((column / 64 * (Part<kIndex>::kDepth / 32) + step) * 512 + threadIdx.x % 128 * 4);
  }
  /// Without a branch and volatile, so that they start before the epilogue.
  INLINE void load(const uint32* from, int count) {
    UNROLL for (int i = 0; i < kMostSteps; ++i) asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];}" :
        "=r"(steps[i][0]), "=r"(steps[i][1]), "=r"(steps[i][2]), "=r"(steps[i][3]) : "l"(from + 512 * i),
        "r"(int(i < count)));
  }
};

/// The first product from `kIndex` on, or else the last.
template <int kIndex>
constexpr int next_product() {
  if constexpr (kIndex >= PARTS) {
    return PARTS - 1;
  } else {
    return Part<kIndex>::kNorm ? kIndex + 1 : kIndex;
  }
}

template <int kIndex, class P = Part<kIndex>>
struct Multiplier {
  using E = typename P::Epilogue;
  using Stored = typename E::Stored;
  static constexpr int kRows = kStripRows / 4;
  static constexpr int kSteps = P::kDepth / 32, kPassSteps = Weights::steps_of<kIndex>();
  static constexpr bool kIsLast = kIndex + 1 == PARTS;

  const StripParams& p;
  char* memory;
  Weights& weights;
  const Io& io = p.parts[kIndex].io;
  const int warp = __shfl_sync(~0U, threadIdx.x / 32 % 4, 0), warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
  const int own = warp * 16 + threadIdx.x % 32 / 4 * 2;
  int first_row = threadIdx.x % 4 * 2;
  typename E::Values values[kRows];
  int sums[2 * kRows];

  INLINE void load_weights_after(int first, int step) {
    constexpr int kNext = next_product<kIndex + 1>();
    if ((step += kPassSteps) == kSteps) first += 64 * kWarpgroups, step = 0;
    const bool goes_on = first < P::kColumns;
    weights.load(goes_on ? Weights::at<kIndex>(p, first, step) : Weights::at<kNext>(p, 64 * warpgroup, 0),
                 goes_on   ? kPassSteps
                 : kIsLast ? 0
                           : Weights::steps_of<kNext>());
  }

  INLINE Row<E::kRowAxes> locate(int r) const { return {io, row_at(p, first_row + r / 2 * 8 + r % 2)}; }
  INLINE auto result(int r, int i) const { return E::compute(io, sums[r / 2 * 4 + 2 * i + r % 2], values[r], i); }

  INLINE void load_operands(int first) {
    // Hidden from the compiler, which would otherwise keep every row's address in registers.
    asm volatile("" : "+r"(first_row));
    E::load_columns(io, first + own, values[0]);
    UNROLL for (int r = 1; r < kRows; ++r) values[r] = values[0];
    UNROLL for (int r = 0; r < kRows; ++r) E::load_row(io, locate(r), first + own, values[r]);
  }

  INLINE void multiply(int first) {
    constexpr bool kTakesTurns = kSteps == kPassSteps;
    // Left alone, the warpgroups would all multiply at once, and then all run their epilogues.
    if (kTakesTurns && first > 0) asm volatile("bar.sync %0, 256;" ::"r"(4 + warpgroup) : "memory");
    _Pragma("unroll 1") for (int step = 0; step < kSteps; step += kPassSteps) {
      const uint64 codes =
          plain_descriptor(shared_address(memory) + P::kFrom + 2 * step * kChunkBytes, kChunkBytes, 128);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int i = 0; i < kPassSteps; ++i)
          P::wgmma(sums, weights.steps[i], codes + 2 * i * kChunkBytes / 16, i ? 1 : step);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      if (kTakesTurns && first + 64 < P::kColumns)
        asm volatile("bar.arrive %0, 256;" ::"r"(4 + (warpgroup + 1) % kWarpgroups) : "memory");
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      UNROLL for (int& sum : sums) pin(sum);
      load_weights_after(first, step);
    }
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

  /// A warp has only 32 bytes of each row, which the cache would take at half its speed. A slab gives it whole lines.
  INLINE void keep_halves(int first) const {
    const Slab<Stored> slab(memory + P::kTo, kIsLast ? warpgroup : first / 64);
    if (kIsLast) sync_warpgroup();
    decltype(result(0, 0)) all[2 * kRows];
    UNROLL for (int i = 0; i < 2 * kRows; ++i) all[i] = result(i / 2, i % 2);
    const auto pairs = narrowed<Stored, E::kTest>(io, all);
    UNROLL for (int r = 0; r < kRows; ++r) Pack<Stored, 2>{pairs.words[r]}.store(
        slab.at(threadIdx.x % 4 * 2 + r % 2, own) + r / 2 * 8 * 64);
    if (!P::kStores) return;
    sync_warpgroup();
    const int row = threadIdx.x % 128 / 8, column = threadIdx.x % 8 * 8;
    auto* const to = static_cast<Stored*>(const_cast<void*>(io.result.data)) + first + column;
    UNROLL for (int further = 0; further < kStripRows; further += 16)
        Pack<Stored, 8>::load(slab.at(row, column) + further * 64)
            .store(to + Row<E::kRowAxes>(io, row_at(p, row + further)).offset(io.result));
  }

  INLINE void run() {
    publish_to_async_units();
    __syncthreads();
    _Pragma("unroll 1") for (int first = warpgroup * 64; first < P::kColumns; first += 64 * kWarpgroups) {
      load_operands(first);
      multiply(first);
      if constexpr (sizeof(Stored) == 1) {
        keep_codes(first);
      } else if constexpr (sizeof(Stored) == 2) {
        keep_halves(first);
      } else {
        UNROLL for (int r = 0; r < kRows; ++r)
            store_results<E>(io, locate(r), first + own, Results<E>::of({result(r, 0), result(r, 1)}));
      }
    }
  }
};

/// All blocks want the same weights at once, and would each wait for the device's memory.
template <int kIndex = 0, class P = Part<kIndex>>
INLINE void prefetch_weights(const StripParams& p) {
  constexpr int kLines = P::kNorm ? 0 : P::kDepth * P::kColumns / 128;
  _Pragma("unroll 1") for (int line = thread_index(); line < kLines; line += gridDim.x * kStripThreads)
      prefetch(p.parts[kIndex].weights + 32 * line);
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
INLINE void run_parts(const StripParams& p, char* memory, Weights& weights) {
  if constexpr (Part<kIndex>::kNorm != 0) {
    if (kIndex > 0) __syncthreads();
    RowReader<kIndex>{p, memory}.normalize();
  } else {
    if constexpr (kIndex == 0) RowReader<0>{p, memory}.copy();
    Multiplier<kIndex>{p, memory, weights}.run();
  }
  if constexpr (kIndex + 1 < PARTS) run_parts<kIndex + 1>(p, memory, weights);
}

KERNEL(StripParams, kStripThreads, 1) {
  extern __shared__ __align__(128) char memory[];
  constexpr int kFirst = next_product<0>();
  Weights weights;
  weights.load(Weights::at<kFirst>(p, threadIdx.x / 128 * 64, 0), Weights::steps_of<kFirst>());
  prefetch_weights(p);
  prefetch_operands(p);
  begin_kernel();
  run_parts(p, memory, weights);
}
