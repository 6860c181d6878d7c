// Maximum pools that keep the size, each of the one before. A block takes 16 bytes of every pixel of one picture, and
// keeps them in shared memory. Set by the host: Element, and STAGES.
#include "pool.cuh"

constexpr int V = 16 / sizeof(Element);
using Pixel = Pack<Element, V>;

/// Of the pixels up to `reach` from the one at `centre`, which is number `at` of `size` that lie `step` apart.
INLINE Pixel largest_along(const Element* centre, int step, int at, int size, int reach) {
  Pixel most = Pixel::load(centre);
  _Pragma("unroll 2") for (int distance = 1; distance <= reach; ++distance) {
    most = larger(most, Pixel::load(centre - min(distance, at) * step));
    most = larger(most, Pixel::load(centre + min(distance, size - 1 - at) * step));
  }
  return most;
}

KERNEL(PoolCascadeParams, 512) {
  extern __shared__ __align__(16) char memory[];
  const int pixels = p.height * p.width.value;
  Element* pooled = reinterpret_cast<Element*>(memory);
  Element* across = pooled + pixels * V;
  int image = blockIdx.x;
  const int channel = take(image, p.vectors) * V;
  const auto in = [&](const PoolCascadeParams::Picture& picture, int pixel) {
    return static_cast<Element*>(picture.data) + ((image * pixels + pixel) * picture.pitch + channel);
  };
  begin_kernel();
  for (int i = threadIdx.x; i < pixels; i += blockDim.x) Pixel::load(in(p.x, i)).store(pooled + i * V);
  UNROLL for (int stage = 0; stage < STAGES; ++stage) {
    __syncthreads();
    for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
      int y = i;
      largest_along(pooled + i * V, V, take(y, p.width), p.width.value, p.reaches[stage].x).store(across + i * V);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < pixels; i += blockDim.x) {
      const Pixel most =
          largest_along(across + i * V, p.width.value * V, quotient(i, p.width), p.height, p.reaches[stage].y);
      most.store(pooled + i * V);
      most.store(in(p.results[stage], i));
    }
  }
}
