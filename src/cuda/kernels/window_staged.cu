// Depthwise convolution with a large filter, whose weights leave a thread no registers for loads from memory. A block
// first copies the pixels that its tiles cover to shared memory, padding included, for 32 channels.
// Set by the host: TILES_Y and TILES_X, the threads' tiles in a block's.
#include "mma.cuh"

struct StagedWindow : Window {
  static constexpr int kPitch = 32;
};
using Element = Window::Element;
constexpr int kVectors = StagedWindow::kPitch / WindowEpilogue::kVector;
constexpr int kThreads = TILES_Y * TILES_X * kVectors;
constexpr int kHeight = TILES_Y * Window::kTileY + Window::kKernelY - 1;
constexpr int kWidth = TILES_X * Window::kTileX + Window::kKernelX - 1;
constexpr uint32 kChunkElements = 16 / sizeof(Element);
constexpr uint32 kPixelChunks = StagedWindow::kPitch / kChunkElements;

KERNEL(WindowParams, kThreads, 384 / kThreads) {
  extern __shared__ __align__(16) Element frame[];
  int image = p.backwards ? p.items - 1 - blockIdx.x : blockIdx.x;
  const int first_channel = take(image, p.vectors) * StagedWindow::kPitch;
  const int first_x = take(image, p.tiles_x) * TILES_X * Window::kTileX;
  const int first_y = take(image, p.tiles_y) * TILES_Y * Window::kTileY;
  const Pair corner = {first_y - p.pad.y, first_x - p.pad.x};
  begin_kernel();

  const int copied = first_channel + threadIdx.x % kPixelChunks * kChunkElements;
  const Element* picture = static_cast<const Element*>(p.x) + image * p.input.y * p.input.x * Window::kPitch;
  UNROLL for (uint32 first = 0; first < kHeight * kWidth; first += kThreads / kPixelChunks) {
    const uint32 pixel = first + threadIdx.x / kPixelChunks;
    const int y = corner.y + pixel / kWidth;
    const int x = corner.x + pixel % kWidth;
    const bool inside = within(y, p.input.y) & within(x, p.input.x) & copied < Window::kChannels;
    if (pixel < kHeight * kWidth) {
      copy_16(shared_address(frame) + 16 * (first * kPixelChunks + threadIdx.x),
              picture + (inside ? (y * p.input.x + x) * Window::kPitch + copied : 0), inside ? 16 : 0);
    }
  }
  commit_copies();
  const int own = threadIdx.x % kVectors * WindowEpilogue::kVector;
  const bool has_channel = first_channel + own < Window::kChannels;
  WindowTile<StagedWindow, WindowEpilogue> tile(p, has_channel ? first_channel + own : 0);
  wait_for_copies<0>();
  __syncthreads();

  const int x = first_x + threadIdx.x / kVectors % TILES_X * Window::kTileX;
  const int y = first_y + threadIdx.x / kVectors / TILES_X * Window::kTileY;
  if (!has_channel || x >= p.output.x || y >= p.output.y) return;
  tile.run({frame + own - (corner.y * kWidth + corner.x) * StagedWindow::kPitch, kWidth, true}, image, y, x, p.output,
           [&](int, int, const auto& row, const auto& results) {
             store_results<WindowEpilogue>(p.io, row, tile.channel, results);
           });
}
