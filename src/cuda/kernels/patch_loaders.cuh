// How patch.cu fills a patch. `start` comes a whole tile before `complete`, which follows the products of the last.
#pragma once

#if INPUT == EXPRESSION

/// Reads cells into registers, and later evaluates and stores them. A thread takes one cell in each round.
struct PatchLoader {
  static constexpr int kRounds = (kCells + 127) / 128;
  static constexpr int kElements = FOLDED_ROWS * STRIDE_X * CHANNELS;
  static constexpr int kMostAtOnce = kElements > 12 ? 1 : kElements > 6 ? 2 : 4;
  static constexpr int kAtOnce = kRounds < kMostAtOnce ? kRounds : kMostAtOnce;

  Source::Values held[kAtOnce][kElements];

  template <class Visit>
  static INLINE void for_each_element(const PatchParams& p, const PatchTile& tile, int round, Visit visit) {
    const int cell = min(round * 128 + thread_in_warpgroup(), kCells - 1);
    const int top = tile.y * STRIDE_Y - p.pad.y + cell / kPatchWidth * ROW_STEP;
    const int left = (tile.x + cell % kPatchWidth) * STRIDE_X - p.pad.x;
    UNROLL for (int e = 0; e < kElements; ++e)
        visit(e, top + e / (STRIDE_X * CHANNELS), left + e / CHANNELS % STRIDE_X);
  }

  /// The last round may leave whole warps without a cell.
  static INLINE bool is_idle(int round) {
    return round * 128 + 128 > kCells && round * 128 + (thread_in_warpgroup() & ~31) >= kCells;
  }

  /// Codes are left unsaturated, since packing does that for nothing.
  static INLINE auto padded(const PatchParams& p, bool is_inside, Saturating<Element> code) {
    return Saturating<Element>{is_inside ? code.value : p.fill - code.kLowest};
  }
  template <class T>
  static INLINE Wide<Element> padded(const PatchParams& p, bool is_inside, T value) {
    return is_inside ? convert<Wide<Element>>(value) : Wide<Element>(sizeof(Element) == 1 ? p.fill : 0);
  }

  /// Every load is made, from the nearest pixel inside, so that all can be in flight together.
  INLINE void start(const PatchParams& p, const PatchTile& tile, int first = 0) {
    UNROLL for (int round = 0; round < kAtOnce; ++round) {
      if (is_idle(first + round)) return;
      for_each_element(p, tile, first + round, [&](int e, int y, int x) {
        // A line of the picture lies along the innermost axis.
        Row<Source::kRowAxes> pixel(p.source.io, (tile.image * p.input.y + min(max(y, 0), p.input.y - 1)) * p.input.x);
        pixel.at[0] += min(max(x, 0), p.input.x - 1);
        Source::load_row(p.source.io, pixel, e % CHANNELS, held[round][e]);
      });
    }
  }

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    UNROLL for (int first = 0; first < kRounds; first += kAtOnce) {
      if (first > 0) start(p, tile, first);
      UNROLL for (int round = 0; round < kAtOnce; ++round) {
        if (is_idle(first + round)) return;
        decltype(padded(p, true, Source::compute(p.source.io, 0, held[0][0], 0))) values[PLANES][kChunkElements] = {};
        for_each_element(p, tile, first + round, [&](int e, int y, int x) {
          Source::load_columns(p.source.io, e % CHANNELS, held[round][e]);
          values[e / kChunkElements][e % kChunkElements] = padded(p, within(y, p.input.y) & within(x, p.input.x),
                                                                  Source::compute(p.source.io, 0, held[round][e], 0));
        });
        const int cell = (first + round) * 128 + thread_in_warpgroup();
        UNROLL for (int plane = 0; plane < PLANES; ++plane) {
          auto* to = reinterpret_cast<Element*>(patch + plane * PLANE_BYTES + cell * 16);
          if (cell < kCells) narrowed<Element, Source::kTest>(p.source.io, values[plane]).store(to);
        }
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

/// Copies the input as it is stored. The copies are still in flight when `complete` returns.
struct PatchLoader {
  INLINE void start(const PatchParams&, const PatchTile&) {}

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    const int thread = thread_in_warpgroup();
    const int top = tile.y * STRIDE_Y - p.pad.y;
    const int left = tile.x * STRIDE_X - p.pad.x;
    constexpr int kPixelChunks = PLANES / STRIDE_X;
    int sample = tile.image;
    const int front = STACKED_SLICES > 1 ? take(sample, p.stack.outputs) * p.stack.stride - p.stack.pad : 0;
    constexpr uint32 kSliceChunks = kPixelChunks / STACKED_SLICES;
    const char* image = p.x + int64(sample) * p.stack.inputs * p.input.y * p.input.x * p.pixel_bytes;
    _Pragma("unroll 4") for (uint32 i = thread; i < kCells * PLANES; i += 128) {
      const uint32 plane = i % PLANES;
      const uint32 cell = i / PLANES;
      const int y = top + cell / kPatchWidth;
      const int x = left + cell % kPatchWidth * STRIDE_X + plane / kPixelChunks;
      const int z = front + plane % kPixelChunks / kSliceChunks * p.stack.dilation;
      const int byte = plane % kSliceChunks * 16;
      const bool inside =
          within(y, p.input.y) && within(x, p.input.x) && (STACKED_SLICES == 1 || within(z, p.stack.inputs));
      if (sizeof(Element) == 1 && !inside) {
        const uint32 zeros = uint8(p.fill) * 0x01010101U;
        *reinterpret_cast<uint4*>(patch + plane * PLANE_BYTES + cell * 16) = {zeros, zeros, zeros, zeros};
        continue;
      }
      copy_16(shared_address(patch) + plane * PLANE_BYTES + cell * 16,
              image + (inside ? uint32((z * p.input.y + y) * p.input.x + x) * p.pixel_bytes + byte : 0),
              inside ? min(16, p.channel_bytes - byte) : 0);
    }
    commit_copies();
  }
};

#endif
