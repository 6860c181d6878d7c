// Random operators. One with a seed gives the same samples on every run, and one without gives new ones.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

enum class Distribution { normal, uniform };

Value draw_samples(Call& call, const Value& shape, Distribution distribution) {
  Attributes attributes = {{attr::uniform, int64_t{distribution == Distribution::uniform}}};
  if (!call.has("seed")) return add_op(Op::FreshNoise, {shape}, attributes);
  // The count of values sets apart nodes that have the same seed.
  const int64_t seed = convert<int32_t>(call.real("seed", 0)) * int64_t{65537} + value_count(call.graph());
  return add_op(Op::Noise, {shape}, attributes.set(attr::seed, seed));
}

Items in_stated_type(Call& call, const Value& samples, const ElementType& usual_type) {
  return {convert_to(samples, call.has("dtype") ? element_type(call.integer("dtype")) : usual_type)};
}

Value normal_samples(Call& call, const Value& shape) {
  return draw_samples(call, shape, Distribution::normal) * call.real("scale", 1) + call.real("mean", 0);
}

Value uniform_samples(Call& call, const Value& shape) {
  const double low = call.real("low", 0);
  return draw_samples(call, shape, Distribution::uniform) * (call.real("high", 1) - low) + low;
}

template <Value (*kSamples)(Call&, const Value&)>
Items of_stated_shape(Call& call) {
  const Value shape = call.graph().constant(ints_tensor(call.integers("shape")));
  return in_stated_type(call, kSamples(call, shape), element_type(DType::float32));
}

template <Value (*kSamples)(Call&, const Value&)>
Items like_input(Call& call) {
  return in_stated_type(call, kSamples(call, shape_of(call.input())), call.input_type(0));
}

Items lower_bernoulli(Call& call) {
  const Value chances = as_type(call.input(), DType::float32);
  const Value hits = less(draw_samples(call, shape_of(chances), Distribution::uniform), chances);
  return in_stated_type(call, hits, call.input_type(0));
}

/// With Gumbel noise added to the logarithms of the weights, each class is the largest with its own probability.
Items lower_multinomial(Call& call) {
  const Value logits = with_rank(as_type(call.input(), DType::float32), 2);
  const int64_t count = call.integer("sample_size", 1);
  INGOT_CHECK(count > 0, invalid_model, "sample_size must be positive");
  const Value shape = concat({size_at(logits, 0), ints_like(logits, {count}), size_at(logits, 1)}, 0);
  const Value centred = add_op(Op::Softmax, {logits}, {{attr::log, 1}});
  const Value scores = unsqueeze(centred, {1}) - log(-log(draw_samples(call, shape, Distribution::uniform)));
  return in_stated_type(call, add_op(Op::ArgMax, {scores}, {{attr::axis, 2}, {attr::keep_axes, 0}}),
                        element_type(DType::int32));
}

}  // namespace

Rules random_rules() {
  return {
      {"RandomNormal", of_stated_shape<normal_samples>},
      {"RandomNormalLike", like_input<normal_samples>},
      {"RandomUniform", of_stated_shape<uniform_samples>},
      {"RandomUniformLike", like_input<uniform_samples>},
      {"Bernoulli", lower_bernoulli},
      {"Multinomial", lower_multinomial},
  };
}

}  // namespace ingot::onnx
