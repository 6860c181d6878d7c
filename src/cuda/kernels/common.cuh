// Element types, vectors of them, and the ordering of kernels.
#pragma once

#include "params.h"

using namespace ingot::cuda;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
/// Every kernel has this name and one argument, `p`.
#define KERNEL(Params, ...) \
  extern "C" __global__ __launch_bounds__(__VA_ARGS__) void run(const __grid_constant__ Params p)

using int8 = signed char;
using uint8 = unsigned char;
using int16 = short;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 {
  uint16 bits;
};
struct bfloat16 {
  uint16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;
template <class T>
constexpr bool kIsHalf = kSame<T, float16> || kSame<T, bfloat16>;

/// The type that a stored type is computed in.
template <class T>
struct Widen {
  using Type = T;
};
template <>
struct Widen<float16> {
  using Type = float;
};
template <>
struct Widen<bfloat16> {
  using Type = float;
};
template <class T>
using Wide = typename Widen<T>::Type;

INLINE float infinity() { return __int_as_float(0x7f800000); }

template <class T>
INLINE T highest() {
  if constexpr (kIsFloat<T>) {
    return infinity();
  } else {
    return T(-1) > T(0) ? T(-1) : T(~0ULL >> (65 - 8 * sizeof(T)));
  }
}

template <class T>
INLINE T lowest() {
  if constexpr (kIsFloat<T>) {
    return -infinity();
  } else {
    return T(-1) > T(0) ? T(0) : T(-highest<T>() - 1);
  }
}

// Last steps of an expression that are cheaper on packed pairs than one by one, and so are left to `Pack::of`.

/// An integer that is yet to be saturated to `T`, counted from that type's lowest.
template <class T>
struct Saturating {
  static constexpr int kLowest = kSame<T, int8> ? -128 : 0;
  int value;
};
struct Rectified {
  float value;
};
struct Bounded {
  float value, low, high;
};

INLINE float unpacked(Rectified x) { return fmaxf(x.value, 0); }
INLINE float unpacked(Bounded x) { return fminf(fmaxf(x.value, x.low), x.high); }
template <class T>
INLINE float unpacked(T x) {
  return float(x);
}

/// Floats become integers by dropping the fraction and saturating, and NaN becomes 0.
template <class To, class From>
INLINE To convert(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (kSame<From, Saturating<uint8>> || kSame<From, Saturating<int8>>) {
    return To(min(max(x.value, 0), 255) + From::kLowest);
  } else if constexpr (kSame<From, float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (kSame<From, bfloat16>) {
    return convert<To>(__uint_as_float(uint32(x.bits) << 16));
  } else if constexpr (kSame<To, float16>) {
    To narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    return narrow;
  } else if constexpr (kSame<To, bfloat16>) {
    To narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    return narrow;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    return x != x ? To(0) : x <= From(lowest<To>()) ? lowest<To>() : x >= From(highest<To>()) ? highest<To>() : To(x);
  } else if constexpr (kSame<To, float> && (kSame<From, uint8> || kSame<From, int8>)) {
    // A byte is a subnormal float as it stands. Scaling that takes the multipliers, which are the least busy units.
    constexpr uint32 kBias = kSame<From, int8> ? 128 : 0;
    const float scaled = __uint_as_float(uint32(uint8(x)) ^ kBias) * 0x1p126F;
    return kBias ? fmaf(scaled, 0x1p23F, -128) : scaled * 0x1p23F;
  } else {
    return To(x);
  }
}

template <class T>
INLINE Wide<T> read(const void* data, int64 index) {
  return convert<Wide<T>>(static_cast<const T*>(data)[index]);
}

template <class To, class From>
INLINE To bits_as(From x) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both = {x};
  return both.to;
}

/// Two neighbours in one word of a 16-bit type.
template <class T, class From>
INLINE uint32 half_pair(From first, From second) {
  uint32 word;
#define HALF_PAIR(type)                                                                                         \
  if constexpr (kSame<From, Rectified>) {                                                                       \
    asm("cvt.rn.relu." type ".f32 %0, %1, %2;" : "=r"(word) : "f"(second.value), "f"(first.value));             \
  } else if constexpr (kSame<From, Bounded>) {                                                                  \
    asm("{.reg .b32 low, high; cvt.rn." type ".f32 low, %3, %3; cvt.rn." type ".f32 high, %4, %4; cvt.rn." type \
        ".f32 %0, %1, %2; max.NaN." type " %0, %0, low; min.NaN." type " %0, %0, high;}"                        \
        : "=r"(word)                                                                                            \
        : "f"(second.value), "f"(first.value), "f"(first.low), "f"(first.high));                                \
  } else {                                                                                                      \
    asm("cvt.rn." type ".f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));                              \
  }
  if constexpr (kSame<T, float16>) {
    HALF_PAIR("f16x2")
  } else {
    HALF_PAIR("bf16x2")
  }
#undef HALF_PAIR
  return word;
}

/// `V` elements, kept in whole registers. In memory it is aligned to its size, up to 16 bytes.
template <class T, int V>
struct Pack {
  static constexpr int kBytes = sizeof(T) * V;
  static constexpr int kWords = (kBytes + 3) / 4;
  uint32 words[kWords];

  INLINE Wide<T> operator[](int i) const {
    if constexpr (sizeof(T) == 8) {
      return bits_as<T>(uint64(words[2 * i + 1]) << 32 | words[2 * i]);
    } else if constexpr (sizeof(T) == 4) {
      return bits_as<T>(words[i]);
    } else if constexpr (sizeof(T) == 2) {
      return convert<Wide<T>>(bits_as<T>(uint16(words[i / 2] >> (i % 2 * 16))));
    } else if constexpr (kSame<T, bool>) {
      return uint8(words[i / 4] >> (i % 4 * 8)) != 0;
    } else {
      return T(words[i / 4] >> (i % 4 * 8));
    }
  }

  template <class From>
  static INLINE Pack of(const From (&values)[V]) {
    Pack pack = {};
    UNROLL for (int i = 0; i < V; ++i) {
      if constexpr (kSame<From, Rectified> || kSame<From, Bounded> ||
                    (kIsHalf<T> && kSame<From, float> && V % 2 == 0)) {
        if (i % 2) pack.words[i / 2] = half_pair<T>(values[i & ~1], values[i]);
      } else if constexpr (kSame<From, Saturating<T>> && V % 4 == 0) {
        // Each instruction shifts two more bytes in from below.
        const int pair = i / 4 * 4 + (i % 4 == 0 ? 2 : 0);
        uint32& word = pack.words[i / 4];
        if (i % 2 == 0)
          asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
              : "+r"(word)
              : "r"(values[pair + 1].value), "r"(values[pair].value));
        if (i % 4 == 3 && kSame<T, int8>) word ^= 0x80808080;
      } else if constexpr (sizeof(T) == 8) {
        const auto bits = bits_as<uint64>(convert<T>(values[i]));
        pack.words[2 * i] = uint32(bits);
        pack.words[2 * i + 1] = uint32(bits >> 32);
      } else if constexpr (sizeof(T) == 4) {
        pack.words[i] = bits_as<uint32>(convert<T>(values[i]));
      } else if constexpr (sizeof(T) == 2) {
        pack.words[i / 2] |= uint32(bits_as<uint16>(convert<T>(values[i]))) << (i % 2 * 16);
      } else {
        constexpr uint32 kInsert[] = {0x3214, 0x3240, 0x3410, 0x4210};
        pack.words[i / 4] = __byte_perm(pack.words[i / 4], uint32(convert<T>(values[i])), kInsert[i % 4]);
      }
    }
    return pack;
  }

  /// Only constants may take the read-only path: an activation can change while an early-launched kernel waits.
  template <bool kConstant = false>
  static INLINE Pack load(const T* from) {
    Pack pack;
    const auto get = [&](auto* typed, int i) { return kConstant ? __ldg(typed + i) : typed[i]; };
    if constexpr (kBytes >= 16) {
      UNROLL for (int i = 0; i < kWords; i += 4) {
        const uint4 v = get(reinterpret_cast<const uint4*>(from), i / 4);
        pack.words[i] = v.x, pack.words[i + 1] = v.y, pack.words[i + 2] = v.z, pack.words[i + 3] = v.w;
      }
    } else if constexpr (kBytes == 8) {
      const uint2 v = get(reinterpret_cast<const uint2*>(from), 0);
      pack.words[0] = v.x, pack.words[1] = v.y;
    } else if constexpr (kBytes == 4) {
      pack.words[0] = get(reinterpret_cast<const uint32*>(from), 0);
    } else if constexpr (kBytes == 2) {
      pack.words[0] = get(reinterpret_cast<const uint16*>(from), 0);
    } else {
      pack.words[0] = get(reinterpret_cast<const uint8*>(from), 0);
    }
    return pack;
  }

  INLINE void store(T* to) const {
    if constexpr (kBytes >= 16) {
      UNROLL for (int i = 0; i < kWords; i += 4) {
        reinterpret_cast<uint4*>(to)[i / 4] = make_uint4(words[i], words[i + 1], words[i + 2], words[i + 3]);
      }
    } else if constexpr (kBytes == 8) {
      *reinterpret_cast<uint2*>(to) = make_uint2(words[0], words[1]);
    } else if constexpr (kBytes == 4) {
      *reinterpret_cast<uint32*>(to) = words[0];
    } else if constexpr (kBytes == 2) {
      *reinterpret_cast<uint16*>(to) = uint16(words[0]);
    } else {
      *reinterpret_cast<uint8*>(to) = uint8(words[0]);
    }
  }

  /// For 4 bytes or more. Given a branch, the compiler would move all the arithmetic before a store into it, where
  /// that of one store cannot overlap that of the next.
  INLINE void store_if(bool condition, T* to) const {
    const uint64 address = __cvta_generic_to_global(to);
    if constexpr (kBytes == 4) {
      asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2;}" ::"r"(int(condition)),
                   "l"(address), "r"(words[0]));
    } else if constexpr (kBytes == 8) {
      asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3};}" ::"r"(int(condition)),
                   "l"(address), "r"(words[0]), "r"(words[1]));
    } else {
      UNROLL for (int i = 0; i < kWords; i += 4) asm volatile(
          "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(int(condition)),
          "l"(address + 4 * i), "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3]));
    }
  }
};

/// Into the cache that all multiprocessors share.
INLINE void prefetch(const void* data) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(data)));
}

INLINE int quotient(int n, const Divisor& by) { return int((__umulhi(n, by.multiplier) + uint32(n)) >> by.shift); }

/// Returns `n` modulo the divisor, and leaves the quotient in `n`.
INLINE int take(int& n, const Divisor& by) {
  const int whole = quotient(n, by);
  const int rest = n - whole * by.value;
  n = whole;
  return rest;
}

INLINE int thread_index() { return int(blockIdx.x * blockDim.x + threadIdx.x); }
INLINE bool within(int i, int size) { return uint32(i) < uint32(size); }

/// Counts a negative index from the end, and says whether it is in range.
INLINE bool resolve(int64& index, int size) {
  if (index < 0) index += size;
  return uint64(index) < uint64(size);
}

// From sm_90 on, a kernel is launched while the one before it still runs. It may read constants at once, but must
// `wait_for_inputs` before it touches any other memory. Every kernel waits, so each is ordered after all earlier ones.

INLINE void let_next_kernel_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

INLINE void begin_kernel() {
  let_next_kernel_launch();
  wait_for_inputs();
}

INLINE uint32 shared_address(const void* pointer) { return uint32(__cvta_generic_to_shared(pointer)); }
