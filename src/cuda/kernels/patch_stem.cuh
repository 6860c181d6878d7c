// Fills a patch by computing a network's first convolution, whose large result then never leaves the multiprocessor.
// Each warpgroup keeps the pixels under its patch in FP16, padded to 4 channels. A kernel row, padded to 4 pixels, is
// then one step of the depth, and each thread reads its part of the operand straight into registers.
// Set by the host: Stem (the sizes), Source (the picture), StemEpilogue, and a wgmma() that takes registers.
#pragma once

struct PatchLoader {
  static constexpr int kWidth = (kPatchWidth - 1) * Stem::kStrideX + Stem::kKernelX;
  static constexpr int kPixels = ((kCells / kPatchWidth - 1) * Stem::kStrideY + Stem::kKernelY) * kWidth;
  static constexpr int kWeightBytes = Stem::kKernelY * 32 * CHANNELS;

  char* weights;

  /// For the whole block.
  INLINE PatchLoader(const PatchParams& p, char* memory) : weights(memory) {
    copy_weights(weights, p.stem_weights, kWeightBytes);
    commit_copies();
    wait_for_copies<0>();
    publish_to_async_units();
    __syncthreads();
  }

  INLINE char* pixels() const { return weights + kWeightBytes + warpgroup_index() * kPixels * 8; }

  INLINE void start(const PatchParams&, const PatchTile&) {}

  INLINE void complete(const PatchParams& p, const PatchTile& tile, char* patch) {
    load_pixels(p, tile);
    sync_warpgroup();
    _Pragma("unroll 1") for (int first = 0; first < kCells; first += 64) compute_cells(p, tile, patch, first);
  }

  /// Every load is made, from the nearest pixel inside, so that all can be in flight together.
  INLINE void load_pixels(const PatchParams& p, const PatchTile& tile) const {
    const Pair size = p.source.input;
    auto* to = reinterpret_cast<StemFactor*>(pixels());
    UNROLL for (int first = 0; first < kPixels; first += 128) {
      const uint32 at = min(first + thread_in_warpgroup(), kPixels - 1);
      const int y = (tile.y - p.pad.y) * Stem::kStrideY - p.source.pad.y + at / kWidth;
      const int x = (tile.x - p.pad.x) * Stem::kStrideX - p.source.pad.x + at % kWidth;
      const int nearest = (tile.image * size.y + min(max(y, 0), size.y - 1)) * size.x + min(max(x, 0), size.x - 1);
      float values[4] = {};
      UNROLL for (int channel = 0; channel < Stem::kChannels; ++channel) {
        float value[1];
        evaluate<Source>(p.source.io, nearest, channel, value);
        values[channel] = within(y, size.y) & within(x, size.x) ? value[0] : 0;
      }
      if (first + thread_in_warpgroup() < kPixels)
        narrowed<StemFactor, Source::kTest>(p.source.io, values).store(to + at * 4);
    }
  }

  /// A thread has two of the 64 cells, 8 apart.
  INLINE void compute_cells(const PatchParams& p, const PatchTile& tile, char* patch, int first) const {
    const uint32 thread = thread_in_warpgroup();
    const uint32 own = first + thread / 32 * 16 + thread % 32 / 4;
    uint32 operand[Stem::kKernelY][4];
    UNROLL for (int i = 0; i < 4; ++i) {
      const uint32 cell = min(own + i % 2 * 8, kCells - 1);
      const uint32 word = thread % 4 + i / 2 * 4;
      const auto* words = reinterpret_cast<const uint32*>(pixels()) + word +
                          2 * (cell / kPatchWidth * Stem::kStrideY * kWidth + cell % kPatchWidth * Stem::kStrideX);
      UNROLL for (int y = 0; y < Stem::kKernelY; ++y) operand[y][i] =
          word < 2 * Stem::kKernelX ? words[2 * kWidth * y] : 0;
    }

    float sums[CHANNELS / 2];
    const uint64 b = plain_descriptor(shared_address(weights), 16 * CHANNELS, 128);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int y = 0; y < Stem::kKernelY; ++y) wgmma(sums, operand[y], b + y * 2 * CHANNELS, y);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (float& sum : sums) pin(sum);

    UNROLL for (int g = 0; g < CHANNELS / 32; ++g) {
      const int plane = 4 * g + thread % 4;
      StemEpilogue::Values values;
      StemEpilogue::load_columns(p.stem, 8 * plane, values);
      UNROLL for (int r = 0; r < 2; ++r) {
        const uint32 cell = own + 8 * r;
        float fragment[8];
        UNROLL for (int i = 0; i < 8; ++i) fragment[i] = sums[16 * g + 4 * (i / 2) + 2 * r + i % 2];
        const bool inside = within(tile.y - p.pad.y + cell / kPatchWidth, p.input.y) &&
                            within(tile.x - p.pad.x + cell % kPatchWidth, p.input.x);
        if (g == 0) probe<StemEpilogue>(p.stem, fragment[0], [&] { return inside; });
        auto results = compute_results<StemEpilogue>(p.stem, fragment, values, [&] { return inside; });
        if (!inside) results = {};
        if (cell < kCells) results.store(reinterpret_cast<StemFactor*>(patch + plane * PLANE_BYTES + cell * 16));
      }
    }
  }
};
