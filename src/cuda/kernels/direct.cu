// Convolution, transposed convolution and pooling for the cases that no tuned kernel takes. One output per thread.
// Set by the host: Element, Weight, Accumulator, MODE, CHANNELS_LAST.

enum { kConvolve, kMax, kAverage, kTransposed, kPlaceOfMax };

KERNEL(DirectParams, 256) {
  begin_kernel();
  if (thread_index() >= p.items) return;
  int item = thread_index();
  int channel = 0;
  int at[kMostDirectAxes];
  if (CHANNELS_LAST) channel = item % p.channels, item /= p.channels;
  UNROLL for (int a = kMostDirectAxes - 1; a >= 0; --a) at[a] = item % p.axes[a].output, item /= p.axes[a].output;
  if (!CHANNELS_LAST) channel = item % p.channels, item /= p.channels;

  const int first_input = channel / p.group_outputs * p.group_inputs;
  const int taps = p.axes[0].kernel * p.axes[1].kernel * p.axes[2].kernel;
  const Accumulator x_zero = p.x_zero ? Accumulator(read<Element>(p.x_zero, 0)) : 0;
  const Accumulator weight_zero =
      p.weights_zero ? Accumulator(read<Weight>(p.weights_zero, channel * p.zero_stride)) : 0;
  Accumulator sum = MODE == kMax ? lowest<Accumulator>() : 0;
  int counted = 0;
  int64 best = -1;
  int in_kernel[kMostDirectAxes] = {};
  for (int tap = 0; tap < taps; ++tap) {
    int offset = item * p.batch_stride + first_input * p.channel_stride;
    bool inside = true;
    bool counts = true;
    bool carries = true;
    UNROLL for (int a = kMostDirectAxes - 1; a >= 0; --a) {
      const DirectParams::Axis& axis = p.axes[a];
      const int reach = in_kernel[a] * axis.dilation - axis.pad;
      carries = carries && ++in_kernel[a] == axis.kernel;
      if (carries) in_kernel[a] = 0;
      const int place = MODE == kTransposed ? (at[a] - reach) / axis.stride : at[a] * axis.stride + reach;
      inside = inside && within(place, axis.input) && (MODE != kTransposed || place * axis.stride + reach == at[a]);
      counts = counts && place >= axis.counted_begin && place < axis.counted_end;
      offset += place * axis.x_stride;
    }
    counted += counts;
    for (int i = 0; inside && i < p.group_inputs; ++i) {
      const Accumulator value = Accumulator(read<Element>(p.x, offset + i * p.channel_stride)) - x_zero;
      if (MODE == kPlaceOfMax) {
        if (best < 0 || value > sum || (value != value && sum == sum)) best = offset, sum = value;
      } else if (MODE == kMax || MODE == kAverage) {
        sum = MODE == kMax ? fn::max(sum, value) : sum + value;
      } else {
        const int filter = MODE == kTransposed ? (first_input + i) * p.group_outputs + channel % p.group_outputs
                                               : channel * p.group_inputs + i;
        sum += value * (Accumulator(read<Weight>(p.weights, filter * taps + tap)) - weight_zero);
      }
    }
  }
  if (MODE == kPlaceOfMax) return finish_element<Epilogue>(p.io, thread_index(), best);
  finish_element<Epilogue>(p.io, thread_index(), MODE == kAverage ? Accumulator(sum / Accumulator(counted)) : sum);
}
