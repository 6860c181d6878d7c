// How patch.cu fills a patch. `start` comes a whole tile before `complete`, which follows the products of the last.
#pragma once

#if INPUT == EXPRESSION

#include "cell.cuh"

/// Reads cells into registers, and later evaluates and stores them. A thread takes one cell in each round.
struct PatchLoader {
  static constexpr int kRounds = (kCells + 127) / 128;
  using Held = Cell<FOLDED_ROWS, STRIDE_X>;
  static constexpr int kMostAtOnce = Held::kElements > 12 ? 1 : Held::kElements > 6 ? 2 : 4;
  static constexpr int kAtOnce = kRounds < kMostAtOnce ? kRounds : kMostAtOnce;

  Held held[kAtOnce];

  static INLINE Pair first_pixel(const PatchParams& p, const PatchTile& tile, int round) {
    const int cell = min(round * 128 + thread_in_warpgroup(), kCells - 1);
    return {tile.y * STRIDE_Y - p.pad.y + cell / kPatchWidth * ROW_STEP,
            (tile.x + cell % kPatchWidth) * STRIDE_X - p.pad.x};
  }

  /// The last round may leave whole warps without a cell.
  static INLINE bool is_idle(int round) {
    return round * 128 + 128 > kCells && round * 128 + (thread_in_warpgroup() & ~31) >= kCells;
  }

  INLINE void start(const PatchParams& p, const PatchTile& tile, int first = 0) {
    UNROLL for (int round = 0; round < kAtOnce; ++round) {
      if (is_idle(first + round)) return;
      held[round].read(p, tile.image, first_pixel(p, tile, first + round));
    }
  }

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    UNROLL for (int first = 0; first < kRounds; first += kAtOnce) {
      if (first > 0) start(p, tile, first);
      UNROLL for (int round = 0; round < kAtOnce; ++round) {
        if (is_idle(first + round)) return;
        const int cell = (first + round) * 128 + thread_in_warpgroup();
        held[round].store_if(cell < kCells, p, first_pixel(p, tile, first + round), patch + cell * 16, PLANE_BYTES);
      }
    }
  }
};

#elif INPUT == DEPTHWISE

/// Computes a depthwise convolution, whose result then never leaves the multiprocessor. A cell is one of its pixels.
struct PatchLoader {
  INLINE void start(const PatchParams&, const PatchTile&) {}

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    constexpr int V = WindowEpilogue::kVector;
    constexpr uint32 kVectors = CHANNELS / V;
    constexpr uint32 kAcross = 8 / Window::kTileX;
    _Pragma("unroll 1") for (uint32 i = thread_in_warpgroup(); i < kVectors * kAcross * (8 * BLOCKS / Window::kTileY);
                             i += 128) {
      const uint32 channel = i % kVectors * V;
      const int left = i / kVectors % kAcross * Window::kTileX;
      const int top = i / kVectors / kAcross * Window::kTileY;
      char* corner = patch + channel / kChunkElements * PLANE_BYTES + (top * 8 + left) * 16 +
                     channel % kChunkElements * sizeof(Element);
      if (tile.y + top >= p.source.output.y || tile.x + left >= p.source.output.x) continue;
      WindowTile<Window, WindowEpilogue>(p.source, channel)
          .run(tile.image, tile.y + top, tile.x + left, [&](int y, int x, const auto&, const auto& results) {
            results.store(reinterpret_cast<Element*>(corner + (y * 8 + x) * 16));
          });
    }
  }
};

#else

/// Copies the input as it is stored, for which the host sets PIECES. The copies are still in flight when `complete`
/// returns.
struct PatchLoader {
  INLINE void start(const PatchParams&, const PatchTile&) {}

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    copy_pieces<0, 0, PIECES>(p, tile, patch);
    commit_copies();
  }

  /// The piece has `kBytes` of a pixel from chunk `kFirst` on, and its own pixels are shifted by `kDown` and `kAcross`.
  /// A thread keeps to one chunk of the patch's rows, so that it finds its place once.
  template <int kPiece, uint32 kFirst, uint32 kBytes, int kDown, int kAcross, int... kLater>
  static INLINE void copy_pieces(const PatchParams& p, const PatchTile& tile, char* patch) {
    constexpr uint32 kOwn = (kBytes + 15) / 16, kSliceChunks = kOwn / (STACKED_SLICES ? STACKED_SLICES : 1);
    constexpr uint32 kRows = kCells / kPatchWidth, kRowChunks = kPatchWidth * STRIDE_X * kOwn;
    constexpr uint32 kRounds = (kRowChunks + 127) / 128, kThreads = (kRowChunks + kRounds - 1) / kRounds;
    constexpr uint32 kRowsAtOnce = 128 / kThreads;
    const PatchParams::Piece& piece = p.pieces[kPiece];
    const Pair size = {p.input.y >> kDown, p.input.x >> kAcross};
    const uint32 thread = thread_in_warpgroup();
    const uint32 first_row = thread / kThreads;
    const int top = tile.y * STRIDE_Y - p.pad.y + first_row;
    int sample = tile.image;
    const int front = STACKED_SLICES ? take(sample, p.stack.outputs) * p.stack.stride - p.stack.pad : 0;
    _Pragma("unroll 1") for (uint32 round = 0; round < kRounds; ++round) {
      const uint32 along = round * kThreads + thread % kThreads;
      if (first_row >= kRowsAtOnce || along >= kRowChunks) break;
      const uint32 pixel = along / kOwn, chunk = along % kOwn;
      const int x = tile.x * STRIDE_X - p.pad.x + pixel;
      const int z = front + chunk / kSliceChunks * p.stack.dilation;
      const int image = STACKED_SLICES ? sample * p.stack.inputs + z : sample;
      const int byte = chunk % kSliceChunks * 16;
      const uint32 from = uint32(image * size.y * size.x + (x >> kAcross)) * piece.pixel_bytes + byte;
      char* to = patch + (pixel % STRIDE_X * (PLANES / STRIDE_X) + kFirst + chunk) * PLANE_BYTES +
                 (first_row * kPatchWidth + pixel / STRIDE_X) * 16;
      const int height = within(x, p.input.x) && (!STACKED_SLICES || within(z, p.stack.inputs)) ? p.input.y : 0;
      const auto for_each_row = [&](auto visit) {
        UNROLL for (uint32 row = 0; row < kRows; row += kRowsAtOnce) {
          if (row + kRowsAtOnce <= kRows || first_row + row < kRows)
            visit(top + int(row), to + row * kPatchWidth * 16, within(top + row, height));
        }
      };
      for_each_row([&](int y, char* place, bool is_inside) {
        const char* line = piece.x + (from + uint32(y >> kDown) * size.x * piece.pixel_bytes);
        const int bytes = kBytes % 16 == 0 ? 16 : min(16, kBytes - byte);
        if (sizeof(Element) > 1 || is_inside) copy_16_joined(shared_address(place), line, is_inside ? bytes : 0);
      });
      if (sizeof(Element) > 1 || (top >= 0 && top + int(kRows - 1 - first_row) < height)) continue;
      const uint32 zeros = uint8(p.fill) * 0x01010101U;
      for_each_row([&](int, char* place, bool is_inside) {
        if (!is_inside) *reinterpret_cast<uint4*>(place) = {zeros, zeros, zeros, zeros};
      });
    }
    if constexpr (sizeof...(kLater) > 0) copy_pieces<kPiece + 1, kFirst + kOwn, kLater...>(p, tile, patch);
  }
};

#endif
