#include "import/tflite/operator.h"

// Keeps FlatBuffers header-only. No text is parsed as a number here, so the locale does not matter.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include "base/error.h"
#include "base/file.h"
#include "import/common/importing.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

template <class List>
Attributes::Setting flex_numbers(const List& list) {
  Ints integers;
  Attributes::Reals reals;
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i].IsIntOrUint() || list[i].IsBool()) integers.push_back(list[i].AsInt64());
    reals.push_back(list[i].IsNumeric() || list[i].IsBool() ? list[i].AsDouble() : 0);
  }
  return integers.size() == reals.size() ? Attributes::Setting(integers) : reals;
}

}  // namespace

int64_t Operator::number(size_t input) const {
  INGOT_CHECK(has(input), invalid_model, "input {} is missing", input);
  return inputs[input];
}

Value Operator::passed_on(size_t position, const Ints& permutation) const {
  const Value x = tensors.stored(number(position));
  return tensors.dequantized(passed_scale(position), permutation.empty() ? x : transpose(x, permutation), permutation);
}

int64_t Operator::passed_scale(size_t position) const {
  const Declared from = tensors.declared(number(position));
  const Declared to = tensors.declared(outputs[0]);
  return from.dtype == to.dtype && from.scales.size() == 1 && to.scales.size() == 1 ? outputs[0] : number(position);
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

Attributes Operator::custom_attributes() const {
  if (custom_options.empty()) return {};
  const Bytes aligned = copy_bytes(std::as_bytes(std::span(custom_options)));
  const auto* data = reinterpret_cast<const uint8_t*>(aligned.span.data());
  std::vector<uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(data, custom_options.size(), &visited) ||
      !flexbuffers::GetRoot(data, custom_options.size()).IsMap()) {
    return {{"options", std::string(custom_options)}};
  }
  const flexbuffers::Map map = flexbuffers::GetRoot(data, custom_options.size()).AsMap();
  INGOT_CHECK(map.Keys().size() == map.size(), invalid_model, "its options are damaged");
  CustomAttributes attributes;
  for (size_t i = 0; i < map.size(); ++i) {
    const std::string name = map.Keys()[i].AsKey();
    const flexbuffers::Reference value = map.Values()[i];
    if (value.IsIntOrUint() || value.IsBool()) attributes.set(name, value.AsInt64());
    if (value.IsFloat()) attributes.set(name, value.AsDouble());
    if (value.IsString()) attributes.set(name, value.AsString().str());
    if (value.IsUntypedVector()) attributes.set(name, flex_numbers(value.AsVector()));
    if (value.IsTypedVector()) attributes.set(name, flex_numbers(value.AsTypedVector()));
    if (value.IsFixedTypedVector()) attributes.set(name, flex_numbers(value.AsFixedTypedVector()));
  }
  return attributes.all();
}

}  // namespace ingot::tflite
