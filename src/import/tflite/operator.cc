#include "import/tflite/operator.h"

#include "base/error.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::tflite {

int64_t Operator::number(size_t input) const {
  INGOT_CHECK(has(input), invalid_model, "input {} is missing", input);
  return inputs[input];
}

std::vector<Value> Operator::all_inputs() const {
  std::vector<Value> values = {input(0)};
  for (size_t i = 1; i < inputs.size(); ++i) values.push_back(input(i));
  return widen_integers(std::move(values));
}

Value Operator::sizes(size_t position) const { return as_type(tensors.stored(number(position)), DType::int64); }

int64_t Operator::axis(size_t position) const {
  const Ints values = constant_ints(sizes(position), "the axis");
  INGOT_CHECK(values.size() == 1, invalid_model, "needs one axis, but has {}", values.size());
  return values[0];
}

void Operator::give(const std::vector<Value>& results, const Ints& permutation) const {
  INGOT_CHECK(results.size() == outputs.size(), invalid_model, "has {} outputs, but gives {}", outputs.size(),
              results.size());
  for (size_t i = 0; i < results.size(); ++i) tensors.set(outputs[i], results[i], permutation);
}

Value Operator::activated(const Value& x, int field) const {
  enum Activation : uint8_t { none, rectifier, clip_to_one, clip_to_six, hyperbolic_tangent };
  switch (options.byte(field)) {
    case none:
      return x;
    case rectifier:
      return relu(x);
    case clip_to_one:
      return clip(x, -1, 1);
    case clip_to_six:
      return clip(x, 0, 6);
    case hyperbolic_tangent:
      return tanh(x);
    default:
      fail(ErrorCode::unsupported, "fused activation {} is not supported", options.byte(field));
  }
}

}  // namespace ingot::tflite
