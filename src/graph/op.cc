#include "graph/op.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <array>
#include "base/error.h"
#include "base/fork.h"
#include "base/shape.h"

namespace ingot {
namespace {

struct Registry {
  Registry() {
#define INGOT_FIRST(name) #name,
#define INGOT_LATER(name) ("ingot." #name),
    constexpr const char* kNames[] = {INGOT_FIRST_OPERATORS(INGOT_FIRST) INGOT_LATER_OPERATORS(INGOT_LATER)};
#undef INGOT_FIRST
#undef INGOT_LATER
    for (OpDef& op : builtin_ops()) {
      const auto index = static_cast<size_t>(op.id);
      op.name = kNames[index];
      by_id.at(index) = &ops.emplace(kNames[index], std::move(op)).first->second;
    }
  }
  std::array<const OpDef*, static_cast<size_t>(Op::Custom)> by_id = {};
  BriefMutex mutex;
  std::map<std::string, OpDef, std::less<>> ops;
};

Registry& registry() {
  // Never destroyed: graphs in static storage point into it.
  static auto* const instance = new Registry;
  return *instance;
}

/// `setting` as the kind of `like`. Whole numbers serve for reals.
Attributes::Setting as_kind(const std::string& name, const Attributes::Setting& setting,
                            const Attributes::Setting& like) {
  if (setting.index() == like.index()) return setting;
  if (const auto* whole = std::get_if<int64_t>(&setting); whole && std::holds_alternative<double>(like)) {
    return static_cast<double>(*whole);
  }
  if (const auto* list = std::get_if<Ints>(&setting); list && std::holds_alternative<Attributes::Reals>(like)) {
    return Attributes::Reals(list->begin(), list->end());
  }
  fail(ErrorCode::invalid_argument, "attribute '{}' is of the wrong kind", name);
}

}  // namespace

const TensorType& OpQuery::type(size_t input) const {
  INGOT_CHECK(has(input), invalid_argument, "input {} is missing", input);
  return *inputs_[input].type;
}

std::optional<Ints> OpQuery::partial_ints(size_t input) const {
  if (const Tensor* known = value(input)) return to_ints(*known);
  const int64_t count = element_count(shape(input));
  if (inputs_[input].partial) return to_ints(*inputs_[input].partial);
  if (count == kFree || count > 1024) return std::nullopt;
  return Ints(count, kUnknownElement);
}

TensorQuery::TensorQuery(const Attributes& attributes, std::span<const Tensor> inputs)
    : OpQuery(attributes, std::vector<Input>(inputs.size())), types_(inputs.size()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    types_[i] = {inputs[i].dtype(), inputs[i].shape()};
    if (inputs[i]) inputs_[i] = {&types_[i], &inputs[i]};
  }
}

const OpDef& definition(Op op) { return *registry().by_id.at(static_cast<size_t>(op)); }

const OpDef* find_op(std::string_view name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().ops.find(name);
  return found == registry().ops.end() ? nullptr : &found->second;
}

void register_op(OpDef definition) {
  const std::lock_guard lock(registry().mutex);
  const std::string name = definition.name;
  INGOT_CHECK(registry().ops.emplace(name, std::move(definition)).second, invalid_argument,
              "there is already an operator called '{}'", name);
}

std::vector<const OpDef*> registered_ops() {
  const std::lock_guard lock(registry().mutex);
  std::vector<const OpDef*> ops;
  for (const auto& [name, op] : registry().ops) ops.push_back(&op);
  return ops;
}

Attributes complete_attributes(const OpDef& op, const Attributes& given) {
  Attributes complete = op.attributes;
  for (const auto& [name, setting] : given.entries()) {
    const Attributes::Setting* fallback = op.attributes.find(name);
    INGOT_CHECK(fallback || op.id == Op::Custom, invalid_argument, "there is no attribute '{}'", name);
    complete.set(name, fallback ? as_kind(name, setting, *fallback) : setting);
  }
  return complete;
}

std::vector<TensorType> infer_types(const OpDef& op, const OpQuery& query) {
  INGOT_CHECK(query.count() <= static_cast<size_t>(op.max_inputs), invalid_argument,
              "takes at most {} inputs, but has {}", op.max_inputs, query.count());
  for (int i = 0; i < op.min_inputs; ++i) INGOT_CHECK(query.has(i), invalid_argument, "input {} is missing", i);

  std::vector<TensorType> types;
  if (op.dtypes) {
    for (const DType dtype : op.dtypes(query)) types.push_back({dtype, {}});
  } else {
    types.push_back({query.dtype(0), {}});
  }
  for (size_t i = 0; i < query.count(); ++i) {
    if (query.has(i) && !query.type(i).shape) return types;
  }
  Shapes shapes = op.shapes(query);
  INGOT_CHECK(shapes.size() == types.size(), invalid_argument, "the shape rule gives {} results, and the type rule {}",
              shapes.size(), types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (shapes[i]) check_shape(*shapes[i], types[i].dtype);
    types[i].shape = std::move(shapes[i]);
  }
  return types;
}

std::vector<Tensor> evaluate(const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs;
  for (const TensorType& type : infer_types(op, TensorQuery(attributes, inputs))) {
    const bool settled = !op.dynamic && type.shape && is_static(*type.shape);
    outputs.push_back(settled ? Tensor(type.dtype, *type.shape) : Tensor());
  }
  const bool all_empty =
      std::all_of(outputs.begin(), outputs.end(), [](const Tensor& tensor) { return tensor && tensor.size() == 0; });
  if (!all_empty) op.reference(attributes, inputs, outputs);
  return outputs;
}

std::vector<Tensor> evaluate(Op op, const std::vector<Tensor>& inputs, const Attributes& attributes) {
  return evaluate(definition(op), complete_attributes(definition(op), attributes), inputs);
}

}  // namespace ingot
