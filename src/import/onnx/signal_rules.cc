// Windows and Fourier transforms. A transform is a product with its basis, which folds to a constant.
#include <numbers>

#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value as_size(const Value& x) { return as_vector(as_type(x, DType::int64)); }

/// 2 pi `steps` / `period`, in float64.
Value angles(const Value& steps, const Value& period) {
  return cast(steps, DType::float64) * (2 * std::numbers::pi) / cast(period, DType::float64);
}

/// The sum over k of `coefficients[k]` times the k-th harmonic.
Items cosine_window(Call& call, std::initializer_list<double> coefficients) {
  const Value size = as_size(call.input());
  const Value angle = angles(indices_below(size), call.flag("periodic", true) ? size : size - 1);
  Value window;
  double harmonic = 0;
  for (const double coefficient : coefficients)
    window = plus(add_op(Op::Cos, {angle * harmonic++}) * coefficient, window);
  return {convert_to(window, element_type(call.integer("output_datatype", 1)))};
}

Items lower_hamming_window(Call& call) {
  const double alpha = call.real("alpha", call.opset() < 29 ? 25.0 / 46 : 0.54);
  return cosine_window(call, {alpha, -call.real("beta", call.opset() < 29 ? 21.0 / 46 : 0.46)});
}

Items lower_mel_weight_matrix(Call& call) {
  const auto number = [&](size_t input) { return as_scalar(cast(call.input(input), DType::float64)); };
  const auto mel = [](const Value& hertz) { return log(hertz / 700 + 1); };
  const Value bands = as_size(call.input(0));
  const Value step = (mel(number(4)) - mel(number(3))) / (number(0) + 2);
  const Value hertz = (exp(cast(indices_below(bands + 2), DType::float64) * step + mel(number(3))) - 1) * 700;
  // Each band is a triangle over three neighbouring edges, which are whole bins.
  const Value edges = add_op(Op::Floor, {hertz * (number(1) + 1) / number(2)});
  const Value bins = unsqueeze(cast(indices_below(as_size(call.input(1)) / 2 + 1), DType::float64), {1});
  const Value centres = slice(edges, 0, 1, -1);
  const Value reach =
      where(less(bins, centres), centres - slice(edges, 0, 0, -2), slice(edges, 0, 2, kToEnd) - centres);
  const Value weights = relu(1 - magnitude(bins - centres) / with_scalar(Op::Max, reach, 1));
  return {convert_to(weights, element_type(call.integer("output_datatype", 1)))};
}

/// 1 where `steps` / `period` is a multiple of a half, else 0, in float64.
Value whole_half_turns(const Value& steps, const Value& period) {
  return cast(with_scalar(Op::Equal, add_op(Op::Mod, {steps * 2, period}), 0), DType::float64);
}

/// [samples, 2, bins, 2]: what the real and imaginary part of each sample add to those of each bin.
Value fourier_basis(const Value& samples, const Value& bins, const Value& length, bool inverse) {
  const Value turns = add_op(Op::Mod, {unsqueeze(indices_below(samples), {1}) * indices_below(bins), length});
  const Value cosines = add_op(Op::Cos, {angles(turns, length)});
  // The sine of a rounded pi is not 0, and its sign would decide between the phases pi and -pi of a real bin.
  const Value sines =
      add_op(Op::Sin, {angles(inverse ? turns : -turns, length)}) * (1 - whole_half_turns(turns, length));
  const Value basis = stack({stack({cosines, sines}, 2), stack({-sines, cosines}, 2)}, 1);
  return inverse ? basis / cast(length, DType::float64) : basis;
}

/// `x` is [..., samples, 1 or 2], and the result [..., bins, parts].
Value transform(const Value& x, const Value& basis) {
  const Value rows = slice_between(as_type(basis, x.dtype()), 1, ints_like(x, {0}), size_at(x, -1));
  const Value product = matmul(reshape_to(x, {sizes_in(x, 0, -2), count_in(x, -2)}),
                               reshape_to(rows, {count_in(rows, 0, 2), count_in(rows, 2)}));
  return reshape_to(product, {sizes_in(x, 0, -2), sizes_in(basis, 2)});
}

Value lower_dft(Call& call) {
  const Value input = call.input();
  const int rank = rank_of(input);
  const Value given_axis =
      call.optional(2) ? as_size(call.input(2)) : ints_like(input, {call.integer("axis", call.opset() < 20 ? 1 : -2)});
  const Value axis = add_op(Op::Mod, {given_axis, ints_like(input, {rank})});
  // The axis may be known only at run time, so it is isolated by reshaping: [before, samples, after, parts].
  const Value before = slice_between(shape_of(input), 0, ints_like(input, {0}), axis);
  const Value after = slice_between(shape_of(input), 0, axis + 1, ints_like(input, {-1}));
  const Value samples = gather(shape_of(input), axis);
  const Value x = transpose(reshape_to(input, {reduce(before, Reduction::product, {0}, true), samples,
                                               reduce(after, Reduction::product, {0}, true), size_at(input, -1)}),
                            {0, 2, 1, 3});

  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const bool to_real = inverse && one_sided;
  const Value length = call.optional(1) ? as_size(call.input(1)) : to_real ? (samples - 1) * 2 : samples;
  const Value used = minimum(samples, to_real ? length / 2 + 1 : length);
  Value basis = fourier_basis(used, one_sided && !inverse ? length / 2 + 1 : length, length, inverse);
  if (to_real) {
    // A bin stands for its mirror image too, unless it is its own.
    basis = slice(basis, 3, 0, 1) * along_axis(2 - whole_half_turns(indices_below(used), length), basis, 0);
  }
  // A plain sum loses more digits than the fast transform that models expect, hence float64.
  const Value y = transform(as_type(slice_between(x, 2, ints_like(x, {0}), used), DType::float64), basis);
  const Value shape = reshape(concat({before, size_at(y, 2), after, size_at(y, 3)}, 0), {rank});
  return as_type(reshape_to(transpose(y, {0, 2, 1, 3}), {shape}), input.dtype());
}

Value lower_stft(Call& call) {
  const Value signal = rank_of(call.input()) == 2 ? unsqueeze(call.input(), {2}) : with_rank(call.input(), 3);
  const Value step = as_size(call.input(1));
  const Value window = call.optional(2);
  const Value length = window ? size_at(window, 0) : call.optional(3) ? as_size(call.input(3)) : size_at(signal, 1);
  const Value starts = indices_below((size_at(signal, 1) - length) / step + 1) * step;
  const Value frames = gather(signal, unsqueeze(starts, {1}) + indices_below(length), 1);
  const Value basis = fourier_basis(length, call.flag("onesided", true) ? length / 2 + 1 : length, length, false);
  return transform(frames, window ? basis * along_axis(as_type(window, DType::float64), basis, 0) : basis);
}

}  // namespace

Rules signal_rules() {
  return {
      {"HannWindow",
       [](Call& c) {
         return cosine_window(c, {0.5, -0.5});
       }},
      {"BlackmanWindow",
       [](Call& c) {
         return cosine_window(c, {0.42, -0.5, 0.08});
       }},
      {"HammingWindow", lower_hamming_window},
      {"MelWeightMatrix", lower_mel_weight_matrix},
      {"DFT", lower_dft},
      {"STFT", lower_stft},
  };
}

}  // namespace ingot::onnx
