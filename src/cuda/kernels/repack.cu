// Prepares the input of a matrix product whose layout or type the tensor cores cannot read as it is.
// Set by the host: Element, THREADS, VECTOR, and FOLDED_CHANNELS with FOLDED_TAPS if a thread takes a whole pixel. It
// STAGES a large one in shared memory, so that a warp's stores are neighbours.

KERNEL(RepackParams, THREADS) {
  int item = thread_index();
  const int in_run = take(item, p.run);
  const int first = take(item, p.vectors) * VECTOR;
  const int pixel = item = item * p.run.value + in_run;
  const int x = take(item, p.columns) - p.left;
  const int top = take(item, p.rows) * p.stride - p.top;
  begin_kernel();
  if (!STAGES && pixel >= p.pixels) return;
  if (pixel >= p.pixels) item = 0;

  const auto channel = [&](int i) { return FOLDED_CHANNELS ? i % max(FOLDED_CHANNELS, 1) : first + i; };
  const auto y = [&](int i) { return top + (FOLDED_CHANNELS ? i / max(FOLDED_CHANNELS, 1) : 0) * p.dilation; };
  const auto is_data = [&](int i) {
    return FOLDED_CHANNELS ? i < FOLDED_TAPS * FOLDED_CHANNELS : channel(i) < p.source.columns;
  };
  // Every load is made, and before any arithmetic, so that many are in flight together.
  constexpr int kAtOnce = sizeof(Source::Values) <= 4 ? 48 : 8;
  Wide<Element> values[VECTOR];
  UNROLL for (int start = 0; start < VECTOR; start += kAtOnce) {
    Source::Values operands[kAtOnce] = {};
    UNROLL for (int i = start; i < min(start + kAtOnce, VECTOR); ++i) {
      const int row = (item * p.height + min(max(y(i), 0), p.height - 1)) * p.width + min(max(x, 0), p.width - 1);
      if (is_data(i)) operands[i - start] = load_operands<Source>(p.source, {p.source, row}, channel(i));
    }
    UNROLL for (int i = start; i < min(start + kAtOnce, VECTOR); ++i) {
      values[i] = convert<Wide<Element>>(Source::compute(p.source, 0, operands[i - start], 0));
      if (!is_data(i)) values[i] = 0;
    }
  }
  if (top < 0 || y(max(FOLDED_TAPS * FOLDED_CHANNELS - 1, 0)) >= p.height || !within(x, p.width)) {
    UNROLL for (int i = 0; i < VECTOR; ++i) {
      if (is_data(i) && !(within(y(i), p.height) && within(x, p.width))) values[i] = convert<Wide<Element>>(p.fill);
    }
  }

  // The largest power of two in the vector's size, up to 16 bytes, is what its address is aligned to.
  constexpr int kPiece = (VECTOR & -VECTOR) * sizeof(Element) < 16 ? VECTOR & -VECTOR : 16 / sizeof(Element);
  __shared__ __align__(16) Element staged[STAGES ? THREADS * VECTOR : 1];
  Element* const result = static_cast<Element*>(p.result) + (int64(pixel) * p.vectors.value * VECTOR + first);
  Element* const to = STAGES ? staged + threadIdx.x * VECTOR : result;
  UNROLL for (int i = 0; i < VECTOR; i += kPiece) {
    Wide<Element> piece[kPiece];
    UNROLL for (int j = 0; j < kPiece; ++j) piece[j] = values[i + j];
    narrowed<Element, Source::kTest>(p.source, piece).store(to + i);
  }
  if (!STAGES) return;
  __syncwarp();
  const int lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < VECTOR; i += kPiece) {
    const int at = 32 * i + lane * kPiece;
    if (pixel - lane + at / VECTOR < p.pixels)
      Pack<Element, kPiece>::load(to + (at - lane * VECTOR)).store(result + (at - lane * VECTOR));
  }
}
