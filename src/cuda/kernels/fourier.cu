// Stockham's FFT on a few lines in shared memory: each pass reads one buffer and fills the other, in natural order.
// Set by the host: FROM_REAL, TO_REAL, INVERSE, and ACROSS_LINES if neighbouring lines lie closer than their samples.

struct alignas(8) Complex {
  float re, im;

  INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
};

/// Calls `visit(line in the block, sample, offset in the tensor)` for the block's part of a side.
template <class Visit>
INLINE void for_each_sample(const FourierParams& p, const FourierParams::Side& side, Visit visit) {
  for (int item = threadIdx.x; item < p.block_lines.value * side.count.value; item += blockDim.x) {
    int slow = item;
    const int quick = take(slow, ACROSS_LINES ? p.block_lines : side.count);
    const int line = ACROSS_LINES ? quick : slow;
    int outer = blockIdx.x * p.block_lines.value + line;
    if (outer >= p.lines) continue;
    const int inner = take(outer, p.inner);
    visit(line, ACROSS_LINES ? slow : quick, outer * side.outer + inner * side.inner);
  }
}

/// For a radix of 2 or 4, a thread takes a whole butterfly.
template <int kRadix>
INLINE void even_pass(const FourierParams::Pass& pass, int lines, const Complex* roots, const Complex* from,
                      Complex* to) {
  const int count = pass.butterflies.value;
  for (int item = threadIdx.x; item < lines * count; item += blockDim.x) {
    int line = item;
    const int first = take(line, pass.butterflies);
    int whole = first;
    const int k = take(whole, pass.done);
    Complex x[4];
    UNROLL for (int m = 0; m < kRadix; ++m) {
      x[m] = from[(line * kRadix + m) * count + first];
      if (m > 0 && k > 0) x[m] = x[m] * roots[m * k * pass.root_step];
    }
    Complex y[4] = {x[0] + x[1], x[0] - x[1]};
    if constexpr (kRadix == 4) {
      const Complex turned = {x[1].im - x[3].im, x[3].re - x[1].re};
      y[0] = (x[0] + x[2]) + (x[1] + x[3]), y[1] = (x[0] - x[2]) + turned;
      y[2] = (x[0] + x[2]) - (x[1] + x[3]), y[3] = (x[0] - x[2]) - turned;
    }
    UNROLL for (int m = 0; m < kRadix; ++m) to[line * kRadix * count + (whole * kRadix + m) * pass.done.value + k] =
        y[m];
  }
}

/// For the others it takes one result.
INLINE void odd_pass(const FourierParams::Pass& pass, int lines, const Divisor& length, const Complex* roots,
                     const Complex* from, Complex* to) {
  for (int item = threadIdx.x; item < lines * length.value; item += blockDim.x) {
    int line = item;
    int whole = take(line, length);
    int k = take(whole, pass.span);
    const int turn = k * pass.root_step;
    const Complex* x = from + line * length.value + whole * pass.done.value + take(k, pass.done);
    Complex sum = *x;
    for (int m = 1, root = turn; m < pass.radix;
         ++m, root += root + turn >= length.value ? turn - length.value : turn) {
      sum = sum + x[m * pass.butterflies.value] * roots[root];
    }
    to[item] = sum;
  }
}

KERNEL(FourierParams, 1024) {
  extern __shared__ Complex roots[];
  const int length = p.from.count.value;
  const int lines = min(p.block_lines.value, p.lines - int(blockIdx.x) * p.block_lines.value);
  Complex* from = roots + length;
  Complex* to = from + p.block_lines.value * length;
  for (int i = threadIdx.x; i < length; i += blockDim.x) roots[i] = static_cast<const Complex*>(p.roots)[i];
  begin_kernel();

  // The inverse is the conjugate of the conjugate's transform.
  for_each_sample(p, p.from, [&](int line, int i, int start) {
    const bool is_mirrored = TO_REAL && 2 * i > length;
    const int sample = is_mirrored ? length - i : i;
    Complex x = {};
    if (sample < p.samples) {
      const float* parts = p.x + start + sample * p.from.sample;
      const float weight = p.window ? p.window[sample] : 1;
      x = {weight * parts[0], FROM_REAL ? 0 : (INVERSE != is_mirrored ? -weight : weight) * parts[1]};
    }
    from[line * length + i] = x;
  });
  for (int i = 0; i < p.pass_count; ++i) {
    const FourierParams::Pass& pass = p.passes[i];
    __syncthreads();
    if (pass.radix == 4) {
      even_pass<4>(pass, lines, roots, from, to);
    } else if (pass.radix == 2) {
      even_pass<2>(pass, lines, roots, from, to);
    } else {
      odd_pass(pass, lines, p.from.count, roots, from, to);
    }
    Complex* const emptied = from;
    from = to, to = emptied;
  }
  __syncthreads();
  for_each_sample(p, p.to, [&](int line, int bin, int start) {
    const Complex y = from[line * length + bin];
    float* parts = p.y + start + bin * p.to.sample;
    parts[0] = INVERSE ? y.re / length : y.re;
    if (!TO_REAL) parts[1] = FROM_REAL && (bin == 0 || 2 * bin == length) ? 0 : INVERSE ? -y.im / length : y.im;
  });
}
