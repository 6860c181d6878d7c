// A pointwise convolution and the depthwise one after it, on Hopper. A block takes a tile of the output for 32 or 64
// channels. It multiplies the patch of pixels that the tile's windows cover, and keeps the results in shared memory.
// Neighbouring tiles repeat the products of their borders, which costs far less than a launch and a trip to the cache.
// A thread runs most of its code only once, so as much as possible comes before the wait for the inputs.
// Set by the host: Accumulator, GROUPS (of 32 channels), BLOCKS (of the depth), BLOCK_BYTES, ELEMENT_BYTES,
// OFFSET_ROWS, wgmma(), Epilogue for the products, and what window.cuh needs.
#include "barrier.cuh"

constexpr int kWarpgroups = 2;
constexpr int kThreads = 128 * kWarpgroups;
constexpr int kColumns = 32 * GROUPS;
constexpr int kWeightRows = 32 + OFFSET_ROWS;
constexpr int kWeightBytes = kWeightRows * BLOCK_BYTES;  // of one group, in one block of the depth

struct FrameWindow : Window {
  static constexpr int kPitch = kColumns;
};
using Depthwise = WindowTile<FrameWindow, WindowEpilogue>;
using Product = Window::Element;

// Shared memory has the weights, a barrier and the patch for each block of the depth; and then the frame, which is the
// patch's products with the padding around them.
extern __shared__ __align__(1024) char memory[];

INLINE char* weights(int block, int group) { return memory + (block * GROUPS + group) * kWeightBytes; }
INLINE uint32 full(int block) { return shared_address(weights(BLOCKS, 0)) + 8 * block; }
INLINE char* patch(const PointwiseDepthwiseParams& p, int block) {
  return weights(BLOCKS, 0) + 1024 + block * p.patch_bytes;
}
INLINE Product* frame(const PointwiseDepthwiseParams& p) { return reinterpret_cast<Product*>(patch(p, BLOCKS)); }

struct Tile {
  int image, column;
  Pair first, end;          ///< Of its outputs.
  Pair corner;              ///< Of its frame, in the picture.
  Pair inside, inside_end;  ///< The frame without the padding.

  INLINE explicit Tile(const PointwiseDepthwiseParams& p) : image(blockIdx.x) {
    const WindowParams& window = p.window;
    column = take(image, p.column_tiles) * kColumns;
    first.x = take(image, p.tiles_x) * p.tile.x;
    first.y = take(image, p.tiles_y) * p.tile.y;
    end = {min(first.y + p.tile.y, window.output.y), min(first.x + p.tile.x, window.output.x)};
    corner = {first.y * Window::kStrideY - window.pad.y, first.x * Window::kStrideX - window.pad.x};
    inside = {max(corner.y, 0), max(corner.x, 0)};
    inside_end = {min(corner.y + p.frame.y, window.input.y), min(corner.x + p.frame.x, window.input.x)};
  }
};

/// The warps share the blocks of the depth, since starting a copy takes a while.
template <class Start>
INLINE void start_copies(Start start) {
  _Pragma("unroll 1") for (int block = __shfl_sync(~0U, threadIdx.x / 32, 0); block < BLOCKS; block += kThreads / 32) {
    if (is_elected()) start(block, block * (BLOCK_BYTES / ELEMENT_BYTES));
  }
}

INLINE void load_weights(const PointwiseDepthwiseParams& p, const Tile& tile) {
  start_copies([&](int block, int channel) {
    init_barrier(full(block), 1);
    publish_to_async_units();
    arrive_and_expect(full(block), (kColumns + p.patch_pixels) * BLOCK_BYTES);
    UNROLL for (int group = 0; group < GROUPS; ++group) {
      copy_box(shared_address(weights(block, group)), p.b_map, full(block), channel, tile.column + 32 * group);
    }
  });
  if constexpr (OFFSET_ROWS > 0) {
    // These rows hold the offset that every weight has, so their products are what it adds to each sum.
    constexpr int kChunks = OFFSET_ROWS * BLOCK_BYTES / 16;
    const uint32 word = uint8(p.weight_offset) * 0x01010101U;
    _Pragma("unroll 1") for (uint32 i = threadIdx.x; i < BLOCKS * GROUPS * kChunks; i += kThreads) {
      reinterpret_cast<uint4*>(weights(0, i / kChunks) + 32 * BLOCK_BYTES)[i % kChunks] = {word, word, word, word};
    }
    publish_to_async_units();
  }
}

INLINE void fill_frame_with_padding(const PointwiseDepthwiseParams& p) {
  constexpr int kCount = 16 / sizeof(Product);
  const auto padding = Depthwise::padding<kCount>(p.window);
  _Pragma("unroll 1") for (int i = threadIdx.x * kCount; i < p.frame.y * p.frame.x * kColumns; i += kThreads * kCount) {
    padding.store(frame(p) + i);
  }
}

INLINE void wait_for_products(Accumulator (&sums)[kWeightRows / 2]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (Accumulator& sum : sums) pin(sum);
}

/// 64 pixels of the patch from `first` on, for one group. Those past the patch are whatever follows it.
INLINE void multiply(const PointwiseDepthwiseParams& p, int first, int group, Accumulator (&sums)[kWeightRows / 2]) {
  uint64 a = swizzled_descriptor<BLOCK_BYTES>(shared_address(patch(p, 0)) + first * BLOCK_BYTES);
  uint64 b = swizzled_descriptor<BLOCK_BYTES>(shared_address(weights(0, group)));
  UNROLL for (int block = 0; block < BLOCKS; ++block) {
    wait_for(full(block), 0);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int chunk = 0; chunk < BLOCK_BYTES / 32; ++chunk) {
      wgmma(sums, a + 2 * chunk, b + 2 * chunk, chunk ? 1 : block);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#ifdef FINISH_EACH_STAGE
    wait_for_products(sums);
#endif
    a += uint32(p.patch_bytes) / 16;
    b += GROUPS * kWeightBytes / 16;
  }
  wait_for_products(sums);
}

/// A warpgroup keeps to one group of channels, of which a thread has 8 from `column` on.
INLINE void fill_frame_with_products(const PointwiseDepthwiseParams& p, const Tile& tile, int warpgroup, int column,
                                     const Epilogue::Values& operands) {
  _Pragma("unroll 1") for (int first = warpgroup / GROUPS * 64; first < p.patch_pixels;
                           first += kWarpgroups / GROUPS * 64) {
    int places[2];
    UNROLL for (int r = 0; r < 2; ++r) {
      int line = first + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r;
      const bool loaded = line < p.patch_pixels;
      const int x = tile.inside.x + take(line, p.patch_width);
      const int y = tile.inside.y + line;
      const int place = ((y - tile.corner.y) * p.frame.x + x - tile.corner.x) * kColumns + column;
      places[r] = loaded & y < tile.inside_end.y & x < tile.inside_end.x ? place : -1;
      pin(places[r]);
    }
    Accumulator sums[kWeightRows / 2];
    multiply(p, first, warpgroup % GROUPS, sums);
    UNROLL for (int r = 0; r < 2; ++r) {
      Accumulator fragment[8];
      UNROLL for (int i = 0; i < 8; ++i) {
        fragment[i] = sums[4 * (i / 2) + 2 * r + i % 2];
        if constexpr (OFFSET_ROWS > 0) fragment[i] -= sums[kWeightRows / 2 - 4 + 2 * r];
      }
      probe<Epilogue>(p.io, fragment[0], [&] { return places[r] >= 0; });
      const auto results = compute_results<Epilogue>(p.io, fragment, operands, [&] { return places[r] >= 0; });
      if (places[r] >= 0) results.store(frame(p) + places[r]);
    }
  }
}

KERNEL(PointwiseDepthwiseParams, kThreads, 2) {
  const Tile tile(p);
  if (threadIdx.x == kThreads - 1) prefetch_map(p.a_map);
  load_weights(p, tile);

  const int warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
  const int column = warpgroup % GROUPS * 32 + threadIdx.x % 4 * 8;
  Epilogue::Values operands;
  Epilogue::load_columns<false>(p.io, tile.column + column < p.io.columns ? tile.column + column : 0, operands);
  constexpr int kVectors = kColumns / Depthwise::V;
  const int channel = threadIdx.x % kVectors * Depthwise::V;
  const bool has_channel = tile.column + channel < Window::kChannels;
  Depthwise depthwise(p.window, has_channel ? tile.column + channel : 0);
  int origin = channel - (tile.corner.y * p.frame.x + tile.corner.x) * kColumns;
  int items =
      has_channel ? (tile.end.y - tile.first.y + Window::kTileY - 1) / Window::kTileY * p.items_across.value : 0;
  pin(origin), pin(items);
  fill_frame_with_padding(p);
  __syncthreads();

  start_copies([&](int block, int first_channel) {
    const uint32 to = shared_address(patch(p, block));
    wait_for_inputs();
    copy_patch(to, p.a_map, full(block), first_channel, tile.inside.x, tile.inside.y, tile.image);
  });
  wait_for_inputs();
  // Any sooner, the next kernel's blocks would crowd onto the multiprocessors that the one before leaves first.
  let_next_kernel_launch();
  fill_frame_with_products(p, tile, warpgroup, column, operands);
  __syncthreads();

  _Pragma("unroll 1") for (int item = threadIdx.x / kVectors; item < items; item += kThreads / kVectors) {
    int line = item;
    const int x = tile.first.x + take(line, p.items_across) * Window::kTileX;
    if (x >= tile.end.x) continue;
    depthwise.run({frame(p) + origin, p.frame.x, true}, tile.image, tile.first.y + line * Window::kTileY, x, tile.end,
                  [&](int, int, const auto& row, const auto& results) {
                    store_results<WindowEpilogue>(p.window.io, row, depthwise.channel, results);
                  });
  }
}
