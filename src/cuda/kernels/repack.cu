// Prepares the input of a matrix product whose layout or type the tensor cores cannot read as it is.
// Set by the host: Element, VECTOR, and FOLDED_CHANNELS with FOLDED_TAPS if a thread takes a whole pixel.

KERNEL(RepackParams, 256) {
  int item = thread_index();
  const int in_run = take(item, p.run);
  const int first = take(item, p.vectors) * VECTOR;
  const int pixel = item = item * p.run.value + in_run;
  const int x = take(item, p.columns) - p.left;
  const int top = take(item, p.rows) * p.stride - p.top;
  begin_kernel();
  if (pixel >= p.pixels) return;

  Wide<Element> values[VECTOR];
  UNROLL for (int i = 0; i < VECTOR; ++i) {
    const int tap = FOLDED_CHANNELS ? i / max(FOLDED_CHANNELS, 1) : 0;
    const int channel = FOLDED_CHANNELS ? i % max(FOLDED_CHANNELS, 1) : first + i;
    const int y = top + tap * p.dilation;
    const bool is_data = FOLDED_CHANNELS ? tap < FOLDED_TAPS : channel < p.source.columns;
    Wide<Element> value[1] = {convert<Wide<Element>>(is_data ? p.fill : 0.0F)};
    if (is_data && within(y, p.height) && within(x, p.width)) {
      evaluate<Source>(p.source, (item * p.height + y) * p.width + x, channel, value);
    }
    values[i] = value[0];
  }

  // The largest power of two in the vector's size, up to 16 bytes, is what its address is aligned to.
  constexpr int kPiece = (VECTOR & -VECTOR) * sizeof(Element) < 16 ? VECTOR & -VECTOR : 16 / sizeof(Element);
  UNROLL for (int i = 0; i < VECTOR; i += kPiece) {
    Wide<Element> piece[kPiece];
    UNROLL for (int j = 0; j < kPiece; ++j) piece[j] = values[i + j];
    narrowed<Element, Source::kTest>(p.source, piece)
        .store(static_cast<Element*>(p.result) + (int64(pixel) * p.vectors.value * VECTOR + first + i));
  }
}
