// Small dense layers in a row, in 16 bits. A warp takes 16 rows through all of them, and since one product's sums lie
// in its registers the way the next needs its factors, nothing is stored on the way. Set by the host: Factor, PIECES
// with a Piece<i> for each part of the first input, and LAYERS with a Link<i> for each layer.
#include "mma.cuh"

/// A thread's share of 16 rows: for each group of 8 columns, two of them in each of two rows.
template <int kColumns>
struct Factors {
  uint32 pairs[(kColumns + 15) / 16][4] = {};

  INLINE uint32& at(int group, int row) { return pairs[group / 2][group % 2 * 2 + row]; }
};

/// Sums that stop being finite with what they are made of. See cuda/fusion/overflow_watch.h.
struct Probes {
  float inputs = 0, products = 0;
};

/// Each piece starts a new group.
template <int kIndex, int kFirstGroup, class Input>
INLINE void load_pieces(const ChainParams& p, const int (&rows)[2], Input& input, Probes& probes) {
  if constexpr (kIndex < PIECES) {
    using P = Piece<kIndex>;
    constexpr int kGroups = (P::kColumns + 7) / 8;
    const ChainParams::Piece& piece = p.pieces[kIndex];
    UNROLL for (int r = 0; r < 2; ++r) {
      int64 row = rows[r];
      if (P::kGathers) {
        row = read<typename P::Index>(piece.indices, row);
        if (row < 0) row += piece.table_rows;
        if (uint64(row) >= uint64(piece.table_rows)) *p.status = p.error, row = 0;
      }
      UNROLL for (int group = 0; group < kGroups; ++group) {
        const int column = 8 * group + threadIdx.x % 4 * 2;
        float pair[2];
        UNROLL for (int i = 0; i < 2; ++i) {
          pair[i] =
              column + i < P::kColumns ? read<typename P::Element>(piece.data, row * P::kColumns + column + i) : 0;
        }
        if (!P::kIsConstant) probes.inputs += 0 * pair[0] + 0 * pair[1];
        input.at(kFirstGroup + group, r) = Pack<Factor, 2>::of(pair).words[0];
      }
    }
    load_pieces<kIndex + 1, kFirstGroup + kGroups>(p, rows, input, probes);
  }
}

template <int kIndex>
INLINE void run_layers(const ChainParams& p, int first_row, const int (&rows)[2], Factors<Link<kIndex>::kDepth>& input,
                       Probes& probes) {
  using L = Link<kIndex>;
  using E = typename L::Epilogue;
  constexpr int kSteps = (L::kDepth + 15) / 16;
  const Io& io = p.layers[kIndex].io;
  Factors<L::kColumns> output;
  UNROLL for (int group = 0; group < (L::kColumns + 7) / 8; ++group) {
    float sums[4] = {};
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const uint2 weights = __ldg(static_cast<const uint2*>(p.layers[kIndex].weights) +
                                  ((group * kSteps + step) * 32 + threadIdx.x % 32));
      mma<Factor>(sums, input.pairs[step], weights.x, weights.y);
    }
    if (group == 0) probes.products += sums[0] + sums[2];
    const int column = 8 * group + threadIdx.x % 4 * 2;
    const bool inside = column < L::kColumns;
    UNROLL for (int r = 0; r < 2; ++r) {
      const Row<E::kRowAxes> row(io, rows[r]);
      const float pair[2] = {sums[2 * r], sums[2 * r + 1]};
      const auto results =
          compute_results<E>(io, pair, load_operands<E>(io, row, inside ? column : 0), [&] { return inside; });
      if constexpr (kIndex + 1 < LAYERS) {
        output.at(group, r) = results.words[0] & (column + 1 < L::kColumns ? ~0U : inside ? 0xffff : 0);
      } else if (inside && first_row + 8 * r < p.rows) {
        store_results<E>(io, row, column, results);
      }
    }
  }
  if constexpr (kIndex + 1 < LAYERS) run_layers<kIndex + 1>(p, first_row, rows, output, probes);
}

KERNEL(ChainParams, 64) {
  const int first_row = thread_index() / 32 * 16 + threadIdx.x % 32 / 4;
  const int rows[2] = {min(first_row, p.rows - 1), min(first_row + 8, p.rows - 1)};
  Factors<Link<0>::kDepth> input;
  begin_kernel();
  Probes probes;
  load_pieces<0, 0>(p, rows, input, probes);
  run_layers<0>(p, first_row, rows, input, probes);
  if (probes.inputs != 0) p.layers[LAYERS - 1].io.overflow[kReadsNonFinite] = 1;
  if (!(fabsf(probes.products) < infinity())) p.layers[LAYERS - 1].io.overflow[kWritesInfinity] = 1;
}
