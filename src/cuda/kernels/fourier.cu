// Stockham's FFT on a few lines in shared memory: each pass reads one buffer and fills the other, in natural order.
// Set by the host: STAGE, FROM_REAL, TO_REAL, INVERSE, HAS_WINDOW, FIXED_PLAN if the length cannot change, and
// ACROSS_LINES if neighbouring lines lie closer than their samples.
#include "butterflies.cuh"

/// A line is transformed whole; or by Bluestein's method (see `Chirp`); or as a matrix, whose columns one launch takes
/// and whose rows the next.
enum { kWhole, kChirped, kFirst, kSecond };
constexpr int kRounds = STAGE == kChirped ? 2 : 1;

#ifdef FIXED_PLAN
__device__ constexpr FourierPlan kPlan = FIXED_PLAN;
INLINE const FourierPlan& plan_of(const FourierParams&) { return kPlan; }
#define EACH_PASS UNROLL
#else
INLINE const FourierPlan& plan_of(const FourierParams& p) { return p.plan; }
#define EACH_PASS _Pragma("unroll 1")
#endif

INLINE int offset_in(const FourierParams& p, const FourierParams::Side& side, int line, int sample) {
  const int inner = take(line, p.inner);
  return line * side.outer + inner * side.inner + sample * side.sample;
}

// The inverse is the conjugate of the conjugate's transform.

INLINE Complex read_sample(const FourierParams& p, int line, int i) {
  const bool is_mirrored = TO_REAL && 2 * i > plan_of(p).whole_length;
  const int sample = i >= plan_of(p).whole_length ? -1 : is_mirrored ? plan_of(p).whole_length - i : i;
  // Every load is made, so that a butterfly's are all in flight together.
  const int inside = within(sample, p.from.count) ? sample : 0;
  const float* parts = p.x + offset_in(p, p.from, line, inside);
  const float weight = HAS_WINDOW ? __ldg(p.window + inside) : 1;
  const Complex x = {weight * parts[0], FROM_REAL ? 0 : (INVERSE != is_mirrored ? -weight : weight) * parts[1]};
  return {inside == sample ? x.re : 0, inside == sample ? x.im : 0};
}

INLINE void write_bin(const FourierParams& p, int line, int bin, Complex y) {
  const int length = plan_of(p).whole_length;
  float* parts = p.y + offset_in(p, p.to, line, bin);
  if (INVERSE) y = y.conjugate() * (1.0F / length);
  parts[0] = y.re;
  if (!TO_REAL) parts[1] = FROM_REAL && (bin == 0 || 2 * bin == length) ? 0 : y.im;
}

/// A pass's view of one of the block's lines. The first pass reads the tensor itself, and the last writes the result.
struct Line {
  const FourierParams& p;
  int number;      ///< Of the pass. Bluestein's method goes through them all twice.
  int line, part;  ///< The operator's, and which part of that.
  Complex *from, *to;

  INLINE Line(const FourierParams& p, int number, int own, Complex* buffers) : p(p), number(number) {
    line = blockIdx.x * plan_of(p).block_lines.value + own;
    part = STAGE >= kFirst ? take(line, plan_of(p).parts) : 0;
    from = buffers + ((number + 1) % 2 * plan_of(p).block_lines.value + own) * plan_of(p).pitch;
    to = buffers + (number % 2 * plan_of(p).block_lines.value + own) * plan_of(p).pitch;
  }

  INLINE static Complex entry(const void* table, int i) { return static_cast<const Complex*>(table)[i]; }

  INLINE Complex input(int i) const {
    if (STAGE == kChirped) return read_sample(p, line, i) * entry(p.chirp, min(i, plan_of(p).whole_length - 1));
    if (STAGE == kSecond) return entry(p.between, line * plan_of(p).whole_length + part * plan_of(p).length.value + i);
    return read_sample(p, line, i * plan_of(p).parts.value + part);
  }

  INLINE void output(int i, Complex y) const {
    const int bin = i * plan_of(p).parts.value + part;
    if (STAGE == kFirst) {
      static_cast<Complex*>(p.between)[line * plan_of(p).whole_length + bin] =
          y * root_of_unity(i * part, plan_of(p).whole_length);
    } else if (bin < p.to.count) {
      write_bin(p, line, bin, y);
    }
  }

  template <int kCount>
  INLINE void load(Complex (&x)[kCount], int first, int step) const {
    if (number == 0) {
      UNROLL for (int m = 0; m < kCount; ++m) x[m] = input(first + m * step);
      return;
    }
    UNROLL for (int m = 0; m < kCount; ++m) x[m] = from[FourierPlan::spaced(first + m * step)];
    if (STAGE != kChirped || number != plan_of(p).pass_count) return;
    UNROLL for (int m = 0; m < kCount; ++m) x[m] = (x[m] * entry(p.spectrum, first + m * step)).conjugate();
  }

  template <int kCount>
  INLINE void store(Complex (&x)[kCount], int first, int step) const {
    if (number == kRounds * plan_of(p).pass_count - 1) {
      UNROLL for (int m = 0; m < (STAGE == kChirped ? kCount : 0); ++m) x[m] =
          x[m].conjugate() * entry(p.chirp, min(first + m * step, plan_of(p).whole_length - 1)) *
          (1.0F / plan_of(p).length.value);
      UNROLL for (int m = 0; m < kCount; ++m) output(first + m * step, x[m]);
    } else {
      UNROLL for (int m = 0; m < kCount; ++m) to[FourierPlan::spaced(first + m * step)] = x[m];
    }
  }
};

/// Calls `visit(line, i)` for each of the block's lines and each i below `count`.
template <class Visit>
INLINE void for_each_item(const FourierParams& p, int number, const Divisor& count, Complex* buffers, Visit visit) {
  const bool across_lines = ACROSS_LINES && (STAGE != kSecond || number > 0);
  _Pragma("unroll 1") for (int item = threadIdx.x; item < plan_of(p).block_lines.value * count.value;
                           item += plan_of(p).threads) {
    int slow = item;
    const int quick = take(slow, across_lines ? plan_of(p).block_lines : count);
    const int own = across_lines ? quick : slow;
    if (blockIdx.x * plan_of(p).block_lines.value + own < p.lines)
      visit(Line(p, number, own, buffers), across_lines ? slow : quick);
  }
}

/// For a small radix, a thread takes a whole butterfly.
template <int kRadix>
INLINE void whole_butterflies(const FourierParams& p, const FourierPlan::Pass& pass, int number, Complex* buffers) {
  for_each_item(p, number, pass.butterflies, buffers, [&](const Line& line, int whole) {
    Complex x[kRadix];
    line.load(x, whole, pass.butterflies.value);
    const int k = take(whole, pass.done);
    if (pass.done.value > 1) twiddle(x, k, pass.span.value);
    butterfly(x);
    line.store(x, whole * pass.span.value + k, pass.done.value);
  });
}

/// For the others it takes one result.
INLINE void single_results(const FourierParams& p, const FourierPlan::Pass& pass, int number, Complex* buffers) {
  for_each_item(p, number, plan_of(p).length, buffers, [&](const Line& line, int i) {
    int whole = i;
    int k = take(whole, pass.span);
    const int turn = k * pass.root_step;
    const int first = whole * pass.done.value + take(k, pass.done);
    Complex sum[1], x[1];
    line.load(sum, first, 0);
    for (int m = 1, root = turn; m < pass.radix;
         ++m, root += root + turn >= plan_of(p).length.value ? turn - plan_of(p).length.value : turn) {
      line.load(x, first + m * pass.butterflies.value, 0);
      sum[0] = sum[0] + x[0] * Line::entry(p.roots, root);
    }
    line.store(sum, i, 0);
  });
}

KERNEL(FourierParams, 256, 2) {
  extern __shared__ Complex buffers[];
  begin_kernel();
  EACH_PASS for (int number = 0; number < kRounds * plan_of(p).pass_count; ++number) {
    const FourierPlan::Pass& pass =
        plan_of(p).passes[number < plan_of(p).pass_count ? number : number - plan_of(p).pass_count];
    if (number > 0) __syncthreads();
    switch (pass.radix) {
      case 2:
        whole_butterflies<2>(p, pass, number, buffers);
        break;
      case 3:
        whole_butterflies<3>(p, pass, number, buffers);
        break;
      case 4:
        whole_butterflies<4>(p, pass, number, buffers);
        break;
      case 5:
        whole_butterflies<5>(p, pass, number, buffers);
        break;
      case 8:
        whole_butterflies<8>(p, pass, number, buffers);
        break;
      case 16:
        whole_butterflies<16>(p, pass, number, buffers);
        break;
      default:
        single_results(p, pass, number, buffers);
    }
  }
}
