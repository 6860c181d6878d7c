// CumSum. A team goes along a lane, and each thread takes a few neighbouring elements at a time.
// Set by the host: Element, Result, TEAM, EXCLUSIVE, REVERSE.

using T = Wide<Element>;
constexpr int kRun = 8;

/// The sum of `own` over the team's earlier threads, and in `all` over the whole team.
INLINE T sum_before(T own, T& all) {
  constexpr int kWidth = TEAM < 32 ? TEAM : 32;
  const int lane = threadIdx.x % kWidth;
  UNROLL for (int distance = 1; distance < kWidth; distance *= 2) {
    const T earlier = T(__shfl_up_sync(~0U, +own, distance, kWidth));
    if (lane >= distance) own = fn::add(earlier, own);
  }
  T before = T(__shfl_up_sync(~0U, +own, 1, kWidth));
  if (lane == 0) before = 0;
  all = T(__shfl_sync(~0U, +own, kWidth - 1, kWidth));
  if (TEAM > 32) {
    __shared__ T of_warp[256 / 32];
    __syncthreads();  // the round before may still be reading
    if (lane == 0) of_warp[threadIdx.x / 32] = all;
    __syncthreads();
    all = 0;
    UNROLL for (int warp = 0; warp < TEAM / 32; ++warp) {
      if (warp == threadIdx.x / 32) before = fn::add(all, before);
      all = fn::add<T>(all, of_warp[warp]);
    }
  }
  return before;
}

KERNEL(LaneParams, 256) {
  const int lane = blockIdx.x * (256 / TEAM) + threadIdx.x / TEAM;
  const int length = lane < p.lanes ? p.length : 0;
  const auto place = [&](int i) {
    return (lane / p.inner * p.length + (REVERSE ? p.length - 1 - i : i)) * p.inner + lane % p.inner;
  };
  begin_kernel();
  T carried = 0;
  for (int start = 0; start < p.length; start += TEAM * kRun) {
    const int first = start + threadIdx.x % TEAM * kRun;
    T values[kRun];
    T own = 0;
    UNROLL for (int i = 0; i < kRun; ++i) {
      values[i] = first + i < length ? read<Element>(p.x, place(first + i)) : T(0);
      own = fn::add(own, values[i]);
    }
    T all = own;
    T total = TEAM > 1 ? fn::add(carried, sum_before(own, all)) : carried;
    UNROLL for (int i = 0; i < kRun; ++i) {
      const T next = fn::add(total, values[i]);
      if (first + i < length)
        static_cast<Result*>(p.values)[place(first + i)] = convert<Result>(EXCLUSIVE ? total : next);
      total = next;
    }
    carried = fn::add(carried, all);
  }
}
