#include "import/onnx/call.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "import/common/importing.h"

namespace ingot::onnx {

using Kind = AttributeProto::Kind;

Call::Call(Scope& scope, const NodeProto& node) : scope_(scope), node_(node) {
  for (const AttributeProto& attribute : node.attributes) {
    if (const AttributeProto* resolved = scope.resolve(attribute)) attributes_.push_back({attribute.name, resolved});
  }
}

const Item& Call::item(size_t position) const {
  return scope_.find(position < input_count() ? node_.inputs[position] : "");
}

Value Call::optional(size_t position) const {
  INGOT_CHECK(!item(position).sequence, unsupported, "input {} is a sequence, and only a tensor is supported there",
              position);
  return item(position).value;
}

Value Call::input(size_t position) const {
  Value value = optional(position);
  INGOT_CHECK(value, invalid_model, "input {} is missing", position);
  return value;
}

Values Call::inputs(size_t first) const {
  Values values;
  for (size_t i = first; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

const ElementType& Call::input_type(size_t position) const {
  return item(position).type ? *item(position).type : element_type(input(position).dtype());
}

const AttributeProto* Call::find(std::string_view name) {
  for (Entry& entry : attributes_) {
    if (entry.name != name) continue;
    entry.read = true;
    return entry.attribute;
  }
  return nullptr;
}

const AttributeProto* Call::find(std::string_view name, Kind kind, bool required) {
  const AttributeProto* attribute = find(name);
  INGOT_CHECK(attribute || !required, invalid_model, "attribute '{}' is missing", name);
  INGOT_CHECK(!attribute || attribute->kind == kind, invalid_model, "attribute '{}' is of the wrong kind", name);
  return attribute;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  const AttributeProto* attribute = find(name, Kind::integer, !fallback);
  return attribute ? attribute->integers[0] : fallback.value_or(0);
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  if (has(name) && find(name)->kind == Kind::integer) return static_cast<double>(integer(name));
  const AttributeProto* attribute = find(name, Kind::real, !fallback);
  return attribute ? attribute->reals[0] : fallback.value_or(0);
}

std::string Call::text(std::string_view name, const char* fallback) {
  const AttributeProto* attribute = find(name, Kind::text, !fallback);
  return std::string(attribute ? attribute->texts[0] : fallback ? fallback : "");
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string chosen = has(name) ? text(name) : std::string(*choices.begin());
  INGOT_CHECK(std::find(choices.begin(), choices.end(), chosen) != choices.end(), unsupported,
              "{} '{}' is unsupported; the choices are: {}", name, chosen,
              join({choices.begin(), choices.end()}, ", "));
  return chosen;
}

TypedTensor Call::tensor(std::string_view name) {
  return scope_.state().tensors.read(find(name, Kind::tensor, true)->tensor);
}

const GraphProto& Call::subgraph(std::string_view name) { return *find(name, Kind::graph, true)->graph; }

Ints Call::integers(std::string_view name) { return has(name) ? find(name, Kind::integers)->integers : Ints(); }

std::vector<float> Call::reals(std::string_view name) {
  return has(name) ? find(name, Kind::reals)->reals : std::vector<float>();
}

Names Call::texts(std::string_view name) { return has(name) ? find(name, Kind::texts)->texts : Names(); }

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

Attributes Call::all_attributes() {
  CustomAttributes all;
  for (Entry& entry : attributes_) {
    entry.read = true;
    const AttributeProto& attribute = *entry.attribute;
    const auto setting = [&]() -> Attributes::Setting {
      if (attribute.kind == Kind::real) return double{attribute.reals[0]};
      if (attribute.kind == Kind::integer) return attribute.integers[0];
      if (attribute.kind == Kind::text) return std::string(attribute.texts[0]);
      if (attribute.kind == Kind::reals) return Attributes::Reals(attribute.reals.begin(), attribute.reals.end());
      if (attribute.kind == Kind::integers) return attribute.integers;
      INGOT_CHECK(attribute.kind == Kind::tensor, unsupported,
                  "attribute '{}' is of a kind that a custom operator cannot take", entry.name);
      const CountedVector<double> values = to_doubles(tensor(entry.name).tensor);
      return Attributes::Reals(values.begin(), values.end());
    };
    all.set(entry.name, setting());
  }
  return all.all();
}

Value Call::list(size_t position, std::string_view name) {
  return has(name) ? graph().constant(ints_tensor(integers(name))) : optional(position);
}

void Call::expect_attributes_read() const {
  for (const Entry& entry : attributes_) {
    // Exporters mark notes of their own with an underscore.
    INGOT_CHECK(entry.read || entry.name.starts_with('_'), unsupported, "attribute '{}' is unsupported", entry.name);
  }
}

}  // namespace ingot::onnx
