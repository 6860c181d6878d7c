// How a thread treats subnormal numbers. Trained networks hold them in dead channels, and on Intel's cores a product
// with one takes a hundred times as long as any other.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ingot::cpu {

/// While it lasts, and if asked to, this thread reads and writes subnormal numbers as 0.
class FlushSubnormals {
 public:
#if defined(__x86_64__)
  explicit FlushSubnormals(bool flushes) {
    if (!flushes) return;
    before_ = _mm_getcsr();
    _mm_setcsr(before_ | kFlushBits);
  }
  ~FlushSubnormals() {
    if (before_ != kUnchanged) _mm_setcsr(before_);
  }
  static bool is_on() { return (_mm_getcsr() & kFlushBits) != 0; }
#else
  // Arm's cores take them at full speed.
  explicit FlushSubnormals(bool /*flushes*/) {}
  static bool is_on() { return false; }
#endif
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
  static constexpr unsigned kFlushBits = 0x8040;
  static constexpr unsigned kUnchanged = ~0U;

  [[maybe_unused]] unsigned before_ = kUnchanged;
};

}  // namespace ingot::cpu
