// Convolution, transposed convolution and pooling for the cases that no tuned kernel takes. One output per thread.
// Set by the host: Element, Weight, Accumulator, MODE, CHANNELS_LAST, GROUP_INPUTS, TAPS, and kAxes with their
// kKernel, kStride and kDilation.

enum { kConvolve, kMax, kAverage, kTransposed, kPlaceOfMax };

KERNEL(DirectParams, 256) {
  begin_kernel();
  if (thread_index() >= p.items) return;
  int item = thread_index();
  int channel = 0;
  int at[kAxes];
  if (CHANNELS_LAST) channel = take(item, p.channels);
  UNROLL for (int a = kAxes - 1; a >= 0; --a) at[a] = take(item, p.axes[a].output);
  if (!CHANNELS_LAST) channel = take(item, p.channels);

  int group = channel;
  const int in_group = take(group, p.group_outputs);
  const int first_input = group * GROUP_INPUTS;
  const Accumulator x_zero = p.x_zero ? Accumulator(read<Element>(p.x_zero, 0)) : 0;
  const Accumulator weight_zero =
      p.weights_zero ? Accumulator(read<Weight>(p.weights_zero, channel * p.zero_stride)) : 0;
  Accumulator sum = MODE == kMax ? lowest<Accumulator>() : 0;
  int counted = 0;
  int64 best = -1;
  constexpr int kUnrolled = TAPS * GROUP_INPUTS <= 49 ? TAPS : 1;
#pragma unroll kUnrolled
  for (int tap = 0; tap < TAPS; ++tap) {
    int offset = item * p.batch_stride + first_input * p.channel_stride;
    bool inside = true;
    bool counts = true;
    UNROLL for (int a = kAxes - 1, rest = tap; a >= 0; rest /= kKernel[a--]) {
      const DirectParams::Axis& axis = p.axes[a];
      const int reach = rest % kKernel[a] * kDilation[a] - axis.pad;
      const int place = MODE == kTransposed ? (at[a] - reach) / kStride[a] : at[a] * kStride[a] + reach;
      inside = inside && within(place, axis.input) && (MODE != kTransposed || place * kStride[a] + reach == at[a]);
      counts = counts && place >= axis.counted_begin && place < axis.counted_end;
      offset += place * axis.x_stride;
    }
    counted += counts;
    _Pragma("unroll 4") for (int i = 0; i < GROUP_INPUTS; ++i) {
      // Every load is made, so that all can be in flight together.
      const Accumulator value = Accumulator(read<Element>(p.x, inside ? offset + i * p.channel_stride : 0)) - x_zero;
      if (MODE == kPlaceOfMax) {
        if (inside && (best < 0 || value > sum || (value != value && sum == sum))) best = offset, sum = value;
      } else if (MODE == kMax || MODE == kAverage) {
        sum = !inside ? sum : MODE == kMax ? fn::max(sum, value) : sum + value;
      } else {
        const int filter =
            MODE == kTransposed ? (first_input + i) * p.group_outputs.value + in_group : channel * GROUP_INPUTS + i;
        const Accumulator weight = Accumulator(read<Weight>(p.weights, filter * TAPS + tap)) - weight_zero;
        sum = inside ? sum + value * weight : sum;
      }
    }
  }
  if (MODE == kPlaceOfMax) return finish_element<Epilogue>(p.io, thread_index(), best);
  finish_element<Epilogue>(p.io, thread_index(), MODE == kAverage ? Accumulator(sum / Accumulator(counted)) : sum);
}
