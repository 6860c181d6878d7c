#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "import/caffe/layer.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::caffe {
namespace {

/// The bottom times `scale` plus `shift`.
Value scaled_bottom(const Layer& layer, const Message& settings) {
  const Value product = scaled(layer.bottom(), settings.real("scale", 1));
  const double shift = settings.real("shift", 0);
  return shift == 0 ? product : product + shift;
}

double log_of_base(const Message& settings) {
  const double base = settings.real("base", -1);
  INGOT_CHECK(base == -1 || base > 0, invalid_model, "base must be positive, or -1 for e");
  return base == -1 ? 1 : std::log(base);
}

Value eltwise(const Layer& layer) {
  const Message& settings = layer.message.block("eltwise_param");
  constexpr Op kOps[] = {Op::Mul, Op::Add, Op::Max};
  const Op op = kOps[settings.choice("operation", {"PROD", "SUM", "MAX"}, 1)];
  std::vector<double> factors = settings.reals("coeff");
  INGOT_CHECK(factors.empty() || (op == Op::Add && factors.size() == layer.bottoms.size()), invalid_model,
              "coeff is for SUM only, with one for each bottom");
  const Shape& shape = layer.bottom().shape();
  factors.resize(layer.bottoms.size(), 1);
  Value result = scaled(layer.bottom(), factors[0]);
  for (size_t i = 1; i < factors.size(); ++i) {
    INGOT_CHECK(fits(layer.bottom(i).shape(), shape), invalid_model, "the bottoms' shapes {} and {} differ",
                to_string(shape), to_string(layer.bottom(i).shape()));
    result = add_op(op, {result, scaled(layer.bottom(i), factors[i])});
  }
  return result;
}

Value power(const Layer& layer) {
  const Message& settings = layer.message.block("power_param");
  const double exponent = settings.real("power", 1);
  const Value base = scaled_bottom(layer, settings);
  return exponent == 1 ? base : with_scalar(Op::Pow, base, exponent);
}

Value exponential(const Layer& layer) {
  const Message& settings = layer.message.block("exp_param");
  return exp(scaled(scaled_bottom(layer, settings), log_of_base(settings)));
}

Value logarithm(const Layer& layer) {
  const Message& settings = layer.message.block("log_param");
  return scaled(log(scaled_bottom(layer, settings)), 1 / log_of_base(settings));
}

Value rectifier(const Layer& layer) {
  const double slope = layer.message.block("relu_param").real("negative_slope", 0);
  return slope == 0 ? relu(layer.bottom()) : leaky_relu(layer.bottom(), slope);
}

Value elu(const Layer& layer) {
  return add_op(Op::Elu, {layer.bottom()}, {{attr::alpha, layer.message.block("elu_param").real("alpha", 1)}});
}

Value clipped(const Layer& layer) {
  const Message& settings = layer.message.block("clip_param");
  INGOT_CHECK(settings.has("min") && settings.has("max"), invalid_model, "needs a min and a max");
  return clip(layer.bottom(), settings.real("min", 0), settings.real("max", 0));
}

Value swish(const Layer& layer) {
  return layer.bottom() * sigmoid(scaled(layer.bottom(), layer.message.block("swish_param").real("beta", 1)));
}

Value threshold(const Layer& layer) {
  const Value& x = layer.bottom();
  const Value level = scalar_like(x, layer.message.block("threshold_param").real("threshold", 0));
  return cast(add_op(Op::Less, {level, x}), x.dtype());
}

Value dropout(const Layer& layer) {
  const Message& settings = layer.message.block("dropout_param");
  const double kept = 1 - settings.real("dropout_ratio", 0.5);
  // Faster R-CNN's fork can leave the scaling to test time.
  return scaled(layer.bottom(), settings.flag("scale_train", true) ? 1 : kept);
}

}  // namespace

Converters elementwise_layers() {
  using Tops = std::vector<Value>;
  return {
      {"AbsVal", [](const Layer& layer) { return Tops{add_op(Op::Abs, {layer.bottom()})}; }},
      {"Axpy", [](const Layer& layer) { return Tops{layer.bottom(0) * layer.bottom(1) + layer.bottom(2)}; }},
      {"BNLL", [](const Layer& layer) { return Tops{add_op(Op::Softplus, {layer.bottom()})}; }},
      {"Clip", one_top<clipped>},
      {"Dropout", one_top<dropout>},
      {"ELU", one_top<elu>},
      {"Eltwise", one_top<eltwise>},
      {"Exp", one_top<exponential>},
      {"Log", one_top<logarithm>},
      {"Power", one_top<power>},
      {"ReLU", one_top<rectifier>},
      {"ReLU6", [](const Layer& layer) { return Tops{clip(layer.bottom(), 0, 6)}; }},
      {"Sigmoid", [](const Layer& layer) { return Tops{sigmoid(layer.bottom())}; }},
      {"Swish", one_top<swish>},
      {"TanH", [](const Layer& layer) { return Tops{tanh(layer.bottom())}; }},
      {"Threshold", one_top<threshold>},
  };
}

}  // namespace ingot::caffe
