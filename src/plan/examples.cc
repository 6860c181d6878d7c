#include "plan/examples.h"

#include "base/shape.h"
#include "graph/graph.h"

namespace ingot {

Value recurrent_example(Example& e) {
  const int64_t kind = e.size(0, 3);
  const int64_t gates = kind == 0 ? 1 : kind == 3 ? 4 : 3;
  const int64_t directions = e.size(1, 2);
  const int64_t batch = e.size(1, 9);
  const int64_t width = e.size(1, 150);
  const Value state = e.input({directions, batch, width});
  const Value weights = e.weights({directions, width, gates * width});
  return add_op(
      Op::Recurrent,
      {e.input({e.size(1, 4), batch, directions * gates * width}), weights, state, kind == 3 ? -state : Value(),
       kind == 2 ? e.weights({directions, width}) : Value(), Value(), e.size(0, 1) ? e.indices({batch}, 9) : Value()},
      {{attr::cell, kind == 0   ? "rnn"
                    : kind == 3 ? "lstm"
                                : "gru"},
       {attr::direction, directions == 2 ? "bidirectional" : "reverse"},
       {attr::reset_last, kind == 2}});
}

Value fourier_example(Example& e) {
  const int64_t length = e.size(2, 150);
  const Value x = e.input({e.size(1, 5), length + e.size(0, 60), e.size(1, 2)});
  if (e.size(0, 2) == 0)
    return add_op(Op::STFT, {x, ints_like(x, {e.size(1, 9)}), e.weights({length})}, {{attr::one_sided, e.size(0, 1)}});
  return add_op(Op::DFT, {x, ints_like(x, {length + e.size(0, 60)}), ints_like(x, {e.size(0, 1)})},
                {{attr::inverse, e.size(0, 1)}, {attr::one_sided, e.size(0, 1)}});
}

Value sample_example(Example& e) {
  constexpr const char* kPaddings[] = {"zeros", "border", "reflection"};
  Shape shape(e.size(3, 5), e.size(1, 6));
  shape.back() = e.size(1, 40);
  const Value positions = e.input({shape[0], e.size(1, 150), rank_of(shape) - 2}) * 9;
  return relu(add_op(Op::Sample, {e.input(shape), positions},
                     {{attr::mode, e.size(0, 2) ? "linear" : "nearest"},
                      {attr::padding, kPaddings[e.size(0, 2)]},
                      {attr::aligned, e.size(0, 1)}}));
}

Value regions_example(Example& e) {
  const Value x = e.picture(e.size(1, 70));
  const int64_t count = e.size(1, 9);
  return add_op(Op::RoiAlign, {x, e.input({count, 4}) * 20 + 12, add_op(Op::Abs, {e.indices({count}, x.shape()[0])})},
                {{attr::size, Ints{e.size(1, 4), 3}},
                 {attr::scale, 0.5},
                 {attr::samples, e.size(0, 3)},
                 {attr::aligned, e.size(0, 1)}});
}

Value pool_indices_example(Example& e) {
  return add_op(Op::PoolIndices, {e.picture(3)},
                {{attr::kernel, Ints{3, 2}},
                 {attr::strides, Ints{2, e.size(1, 2)}},
                 {attr::dilations, Ints{1, e.size(1, 2)}},
                 {attr::pads, Ints(4, e.size(0, 1))}});
}

Value group_norm_example(Example& e) {
  const int64_t groups = e.size(1, 9);
  const Value x = e.input({e.size(1, 2), e.size(1, 20), e.size(5, 20), groups * e.size(1, 6)});
  return relu(add_op(Op::GroupNorm, {x}, {{attr::groups, groups}, {attr::channels_last, 1}}));
}

}  // namespace ingot
