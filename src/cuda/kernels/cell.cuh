// Pixels of a first layer's input, which is the expression Source, as patch.cu and halving.cu keep them.
#pragma once

#include "padding.cuh"

/// `kDown` by `kAcross` pixels. They are read into registers, and later evaluated and stored as PLANES chunks.
template <int kDown, int kAcross>
struct Cell {
  static constexpr int kElements = kDown * kAcross * CHANNELS;
  Source::Values held[kElements];

  static INLINE Pair pixel_of(int e, Pair corner) {
    return {corner.y + e / (kAcross * CHANNELS), corner.x + e / CHANNELS % kAcross};
  }

  INLINE void read(const PatchParams& p, int image, Pair corner) {
    UNROLL for (int e = 0; e < kElements; ++e) {
      const Pair at = pixel_of(e, corner);
      Source::load_row(p.source.io, nearest_pixel(p, image, at.y, at.x), e % CHANNELS, held[e]);
    }
  }

  INLINE void store_if(bool condition, const PatchParams& p, Pair corner, char* to, int plane_bytes) {
    constexpr int kInChunk = 16 / sizeof(Element);
    decltype(padded(p, true, Source::compute(p.source.io, 0, held[0], 0))) values[PLANES][kInChunk] = {};
    UNROLL for (int e = 0; e < kElements; ++e) {
      const Pair at = pixel_of(e, corner);
      Source::load_columns(p.source.io, e % CHANNELS, held[e]);
      values[e / kInChunk][e % kInChunk] =
          padded(p, within(at.y, p.input.y) & within(at.x, p.input.x), Source::compute(p.source.io, 0, held[e], 0));
    }
    UNROLL for (int plane = 0; plane < PLANES; ++plane) {
      const auto chunk = narrowed<Element, Source::kTest>(p.source.io, values[plane]);
      if (condition) chunk.store(reinterpret_cast<Element*>(to + plane * plane_bytes));
    }
  }
};
