// Random samples, each a hash of its own address and of the clocks. So a replayed graph draws anew, and no state is
// shared between contexts. Set by the host: Result, UNIFORM.

/// SplitMix64's finaliser.
INLINE uint64 mixed(uint64 x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

/// Neither 0 nor 1.
INLINE float uniform(uint32 bits) { return (float(bits >> 9) + 0.5F) * 0x1p-23F; }

KERNEL(NoiseParams, 256) {
  begin_kernel();
  if (thread_index() >= p.items) return;
  Result* place = static_cast<Result*>(p.result) + thread_index();
  uint64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  const uint64 bits = mixed(mixed(mixed(nanoseconds) + clock64()) + uint64(place) * 0x9e3779b97f4a7c15);
  // Box and Muller's method.
  *place = convert<Result>(UNIFORM ? uniform(bits) : sqrtf(-2 * logf(uniform(bits))) * cospif(2 * uniform(bits >> 32)));
}
