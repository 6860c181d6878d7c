// A first convolution that halves its picture, with at most 4x4 taps. It has little to multiply, so its time goes to
// reading, and to instructions that find places. Wide tiles read whole cache lines, and find each place once.
//
// A cell is 2x2 pixels, so the convolution has 2x2 cells for its taps. Cells and weights lie as in patch.cu.
// Set by the host: Element, Accumulator, CHANNELS, PLANES, AT_ONCE (cells that a thread has in flight), Source, and
// RESIDENT (blocks that share a multiprocessor).
#include "cell.cuh"
#include "mma.cuh"

constexpr int kWidth = kHalvingTile.x + 1;
constexpr int kCells = (kHalvingTile.y + 1) * kWidth;
constexpr int kSteps = 2 * PLANES;
constexpr int V = Epilogue::kVector;

using Cells = uint4[PLANES][kCells];

INLINE void load_cells(const PatchParams& p, int image, Pair corner, Cells& cells) {
  const auto first_pixel = [&](uint32 cell) {
    return Pair{int(corner.y + min(cell, kCells - 1) / kWidth) * 2 - p.pad.y,
                int(corner.x + min(cell, kCells - 1) % kWidth) * 2 - p.pad.x};
  };
  _Pragma("unroll 1") for (uint32 first = threadIdx.x; first < kCells; first += 256 * AT_ONCE) {
    Cell<2, 2> held[AT_ONCE];
    UNROLL for (int round = 0; round < AT_ONCE; ++round) held[round].read(p, image, first_pixel(first + 256 * round));
    UNROLL for (int round = 0; round < AT_ONCE; ++round) {
      const uint32 cell = first + 256 * round;
      held[round].store_if(cell < kCells, p, first_pixel(cell), reinterpret_cast<char*>(cells) + 16 * cell,
                           16 * kCells);
    }
  }
}

/// A thread's part of the weights of 32 columns, in an order that gives it the sums of V neighbouring ones.
struct Weights {
  uint32 words[kSteps][V / 2][2];

  INLINE Weights(const PatchParams& p, int pass) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int tile = 0; tile < V / 2; ++tile) {
      const int column = lane / 8 * V + 2 * tile + lane / 4 % 2;
      const int row = column % 8 / 2 * 8 + column / 8 * 2 + column % 2;
      const auto* own = reinterpret_cast<const uint32*>(p.weights) + (pass * 2 * kSteps * 32 + row) * 4 + lane % 4;
      UNROLL for (int chunk = 0; chunk < 2 * kSteps; ++chunk) words[chunk / 2][tile][chunk % 2] =
          __ldg(own + chunk * 32 * 4);
    }
  }
};

/// Each warp takes a strip of 16 pixels through half of the tile's rows.
INLINE void convolve(const PatchParams& p, int image, Pair corner, const Cells& cells, int pass) {
  constexpr int kStrips = kHalvingTile.x / 16, kRows = kHalvingTile.y / (8 / kStrips);
  const int lane = threadIdx.x % 32;
  const Pair start = {int(threadIdx.x / 32 / kStrips * kRows), int(threadIdx.x / 32 % kStrips * 16)};
  if (corner.x + start.x >= p.output.x) return;
  const Weights weights(p, pass);
  const int column = 32 * pass + lane % 4 * V;
  const int safe_column = column < p.io.columns ? column : 0;
  Epilogue::Values values;
  Epilogue::load_columns(p.io, safe_column, values);
  const int x = corner.x + start.x + lane / 4;
  const int rows = min(kRows, p.output.y - corner.y - start.y);
  int line = (image * p.output.y + corner.y + start.y) * p.output.x;
  uint32 address = shared_address(&cells[0][start.y * kWidth + start.x + lane % 16 + lane / 16]);
  _Pragma("unroll 1") for (int y = 0; y < rows; ++y, line += p.output.x, address += 16 * kWidth) {
    Accumulator sums[2 * V] = {};
    UNROLL for (int step = 0; step < kSteps; ++step) {
      uint32 factors[4];
      load_matrices(factors, address + 16 * (step / 2 * kCells + step % 2 * kWidth));
      UNROLL for (int tile = 0; tile < V / 2; ++tile)
          mma<Element>(sums + 4 * tile, factors, weights.words[step][tile][0], weights.words[step][tile][1]);
    }
    UNROLL for (int r = 0; r < 2; ++r) {
      const bool is_real = x + 8 * r < p.output.x && column < p.io.columns;
      const Row<Epilogue::kRowAxes> row(p.io, line + min(x + 8 * r, p.output.x - 1));
      Epilogue::load_row(p.io, row, safe_column, values);
      Accumulator fragment[V];
      UNROLL for (int i = 0; i < V; ++i) fragment[i] = sums[4 * (i / 2) + 2 * r + i % 2];
      probe<Epilogue>(p.io, fragment[0], [&] { return is_real; });
      const Results<Epilogue> results = compute_results<Epilogue>(p.io, fragment, values, [&] { return is_real; });
      store_results_if<Epilogue>(is_real, p.io, row, column, 0, results);
    }
  }
}

KERNEL(PatchParams, 256, RESIDENT) {
  __shared__ Cells cells;
  int image = p.backwards ? p.tiles - 1 - blockIdx.x : blockIdx.x;
  Pair corner;
  corner.x = take(image, p.tiles_x) * kHalvingTile.x;
  corner.y = take(image, p.tiles_y) * kHalvingTile.y;
  begin_kernel();
  load_cells(p, image, corner, cells);
  __syncthreads();
  _Pragma("unroll 1") for (int pass = 0; pass < p.passes; ++pass) convolve(p, image, corner, cells, pass);
}
