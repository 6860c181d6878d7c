// The scalers, normalisers and linear models of scikit-learn, in the domain ai.onnx.ml.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value features(const Call& call) { return as_type(call.input(), DType::float32); }

Value listed(Call& call, std::string_view name, float fallback) {
  std::vector<float> numbers = call.reals(name);
  if (numbers.empty()) numbers = {fallback};
  return call.graph().constant(Tensor::of({std::ssize(numbers)}, numbers));
}

Value lower_normalizer(Call& call) {
  const Value x = features(call);
  const std::string kind = call.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == "MAX"  ? reduce(x, Reduction::max, {-1}, true)
                     : kind == "L1" ? reduce(magnitude(x), Reduction::sum, {-1}, true)
                                    : sqrt(reduce(x * x, Reduction::sum, {-1}, true));
  return x / where(with_scalar(Op::Equal, norm, 0), scalar_like(norm, 1), norm);
}

Value lower_imputer(Call& call) {
  const Value x = call.input();
  INGOT_CHECK(is_float(x.dtype()), unsupported, "only floats are supported");
  const double missing = call.real("replaced_value_float", 0);
  return where(std::isnan(missing) ? add_op(Op::IsNaN, {x}) : with_scalar(Op::Equal, x, missing),
               as_type(listed(call, "imputed_value_floats", 0), x.dtype()), x);
}

Value linear_scores(Call& call, int64_t count) {
  const Value x = rank_of(call.input()) == 1 ? unsqueeze(features(call), {0}) : features(call);
  return linear(x, reshape(listed(call, "coefficients", 0), {count, -1})) + listed(call, "intercepts", 0);
}

Value transformed(Call& call, const Value& scores) {
  const std::string kind = call.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
  return kind == "SOFTMAX" ? softmax(scores) : kind == "LOGISTIC" ? sigmoid(scores) : scores;
}

Ints class_numbers(Call& call, std::string_view name) {
  INGOT_CHECK(call.texts("classlabels_strings").empty(), unsupported,
              "classes that are strings are unsupported; train on their numbers");
  return call.integers(name);
}

Items lower_linear_classifier(Call& call) {
  call.ignore({"multi_class"});
  const Ints classes = class_numbers(call, "classlabels_ints");
  INGOT_CHECK(classes.size() > 1 && classes.size() == call.reals("intercepts").size(), unsupported,
              "only a model with a score for each class is supported");
  const Value scores = linear_scores(call, std::ssize(classes));
  return {gather(ints_like(scores, classes), add_op(Op::ArgMax, {scores}, {{attr::axis, 1}})),
          transformed(call, scores)};
}

/// The scores stay a tensor, with the classes in order.
Items lower_zip_map(Call& call) {
  Item item = call.input();
  item.keys = std::make_shared<Ints>(class_numbers(call, "classlabels_int64s"));
  return {item};
}

}  // namespace

Rules learner_rules() {
  return {
      {"ai.onnx.ml.Scaler", [](Call& c) { return (features(c) - listed(c, "offset", 0)) * listed(c, "scale", 1); }},
      {"ai.onnx.ml.Normalizer", lower_normalizer},
      {"ai.onnx.ml.Imputer", lower_imputer},
      {"ai.onnx.ml.LinearRegressor", [](Call& c) { return transformed(c, linear_scores(c, c.integer("targets", 1))); }},
      {"ai.onnx.ml.LinearClassifier", lower_linear_classifier},
      {"ai.onnx.ml.ZipMap", lower_zip_map},
  };
}

}  // namespace ingot::onnx
