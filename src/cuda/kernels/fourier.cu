// Stockham's FFT on a few lines in shared memory: each pass reads one buffer and fills the other, in natural order.
// Set by the host: STAGE, FROM_REAL, TO_REAL, INVERSE, and ACROSS_LINES if neighbouring lines lie closer than their
// samples.

/// A line is transformed whole; or by Bluestein's method (see `Chirp`); or as a matrix, whose columns one launch takes
/// and whose rows the next.
enum { kWhole, kChirped, kFirst, kSecond };

struct alignas(8) Complex {
  float re, im;

  INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  INLINE Complex conjugate() const { return {re, -im}; }
};

/// Calls `visit(place in the buffer, the operator's line, the part of that, the sample of that part)` for the block's.
template <class Visit>
INLINE void for_each_sample(const FourierParams& p, bool across_lines, Visit visit) {
  _Pragma("unroll 4") for (int item = threadIdx.x; item < p.block_lines.value * p.length.value; item += blockDim.x) {
    int slow = item;
    const int quick = take(slow, across_lines ? p.block_lines : p.length);
    const int own = across_lines ? quick : slow, sample = across_lines ? slow : quick;
    int line = blockIdx.x * p.block_lines.value + own;
    if (line >= p.lines) continue;
    const int part = STAGE >= kFirst ? take(line, p.parts) : 0;
    visit(own * p.length.value + sample, line, part, sample);
  }
}

INLINE int offset_in(const FourierParams& p, const FourierParams::Side& side, int line, int sample) {
  const int inner = take(line, p.inner);
  return line * side.outer + inner * side.inner + sample * side.sample;
}

// The inverse is the conjugate of the conjugate's transform.

INLINE Complex read_sample(const FourierParams& p, int line, int i) {
  const bool is_mirrored = TO_REAL && 2 * i > p.whole_length;
  const int sample = is_mirrored ? p.whole_length - i : i;
  if (sample >= p.from.count) return {};
  const float* parts = p.x + offset_in(p, p.from, line, sample);
  const float weight = p.window ? p.window[sample] : 1;
  return {weight * parts[0], FROM_REAL ? 0 : (INVERSE != is_mirrored ? -weight : weight) * parts[1]};
}

INLINE void write_bin(const FourierParams& p, int line, int bin, Complex y) {
  const int length = p.whole_length;
  float* parts = p.y + offset_in(p, p.to, line, bin);
  parts[0] = INVERSE ? y.re / length : y.re;
  if (!TO_REAL) parts[1] = FROM_REAL && (bin == 0 || 2 * bin == length) ? 0 : INVERSE ? -y.im / length : y.im;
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
      if (m > 0 && k > 0) x[m] = x[m] * roots[FourierParams::spaced(m * k * pass.root_step)];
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
      sum = sum + x[m * pass.butterflies.value] * roots[FourierParams::spaced(root)];
    }
    to[item] = sum;
  }
}

/// Leaves the result in `from`.
INLINE void transform(const FourierParams& p, int lines, const Complex* roots, Complex*& from, Complex*& to) {
  for (int i = 0; i < p.pass_count; ++i) {
    const FourierParams::Pass& pass = p.passes[i];
    __syncthreads();
    if (pass.radix == 4) {
      even_pass<4>(pass, lines, roots, from, to);
    } else if (pass.radix == 2) {
      even_pass<2>(pass, lines, roots, from, to);
    } else {
      odd_pass(pass, lines, p.length, roots, from, to);
    }
    Complex* const emptied = from;
    from = to, to = emptied;
  }
  __syncthreads();
}

KERNEL(FourierParams, 512, 2) {
  extern __shared__ Complex roots[];
  const int length = p.length.value;
  const int lines = min(p.block_lines.value, p.lines - int(blockIdx.x) * p.block_lines.value);
  const auto* chirp = static_cast<const Complex*>(p.chirp);
  auto* between = static_cast<Complex*>(p.between);
  Complex* from = roots + p.spaced(length);
  Complex* to = from + p.block_lines.value * length;
  _Pragma("unroll 4") for (int i = threadIdx.x; i < length; i += blockDim.x) roots[p.spaced(i)] =
      static_cast<const Complex*>(p.roots)[i];
  begin_kernel();

  for_each_sample(p, ACROSS_LINES && STAGE != kSecond, [&](int place, int line, int part, int i) {
    if (STAGE == kChirped) from[place] = i < p.whole_length ? read_sample(p, line, i) * chirp[i] : Complex();
    if (STAGE == kWhole || STAGE == kFirst) from[place] = read_sample(p, line, i * p.parts.value + part);
    if (STAGE == kSecond) from[place] = between[line * p.whole_length + part * length + i];
  });
  transform(p, lines, roots, from, to);
  if (STAGE == kChirped) {
    for_each_sample(p, false, [&](int place, int, int, int i) {
      from[place] = (from[place] * static_cast<const Complex*>(p.spectrum)[i]).conjugate();
    });
    transform(p, lines, roots, from, to);
  }
  for_each_sample(p, ACROSS_LINES, [&](int place, int line, int part, int i) {
    const int bin = i * p.parts.value + part;
    if (STAGE == kFirst) {
      Complex root;
      sincospif(-2.0F * (i * part) / p.whole_length, &root.im, &root.re);
      between[line * p.whole_length + bin] = from[place] * root;
    } else if (bin < p.to.count) {
      write_bin(p, line, bin,
                STAGE == kChirped ? from[place].conjugate() * chirp[i] * Complex{1.0F / length} : from[place]);
    }
  });
}
