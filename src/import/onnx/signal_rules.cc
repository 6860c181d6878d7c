// Windows and Fourier transforms.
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

Value lower_dft(Call& call) {
  const Value x = call.input();
  const Value axis = call.optional(2) ? call.input(2) : index_like(x, call.integer("axis", call.opset() < 20 ? 1 : -2));
  return add_op(Op::DFT, {x, call.optional(1), axis},
                {{attr::inverse, call.flag("inverse")}, {attr::one_sided, call.flag("onesided")}});
}

Value lower_stft(Call& call) {
  const Value signal = rank_of(call.input()) == 2 ? unsqueeze(call.input(), {2}) : call.input();
  const Value window = call.optional(2) ? as_type(call.input(2), signal.dtype()) : Value();
  return add_op(Op::STFT, {signal, call.input(1), window, window ? Value() : call.optional(3)},
                {{attr::one_sided, call.flag("onesided", true)}});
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
