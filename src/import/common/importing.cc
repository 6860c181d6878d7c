#include "import/common/importing.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "graph/graph.h"

namespace ingot {

void UnsupportedLayers::add(std::string_view type, std::string_view layer) {
  constexpr size_t kLongestName = 200;
  Kind& kind = kinds_[std::string(type.substr(0, kLongestName))];
  if (kind.count++ == 0) kind.first_layer = layer.substr(0, kLongestName);
}

void UnsupportedLayers::report() const {
  std::vector<std::string> kinds;
  kinds.reserve(kinds_.size());
  for (const auto& [type, kind] : kinds_) {
    kinds.push_back(fmt::format("{} ('{}'{})", type, kind.first_layer,
                                kind.count > 1 ? fmt::format(" and {} more", kind.count - 1) : ""));
  }
  const auto lists = [&](std::string_view start) {
    return std::ranges::any_of(kinds, [&](const std::string& kind) { return kind.starts_with(start); });
  };
  const char* advice = lists("ai.onnx.ml.Tree") ? ". Ingot runs neural networks and linear models, not tree ensembles"
                       : lists("com.microsoft.nchwc.")
                           ? ". ONNX Runtime saved this file for one CPU: save it at the level ORT_ENABLE_EXTENDED"
                           : "";
  INGOT_CHECK(kinds.empty(), unsupported, "unsupported operators: {}. A custom operator can supply each{}",
              join(kinds, ", "), advice);
}

void CustomAttributes::set(std::string_view name, Attributes::Setting setting) {
  charge_.add(described_bytes(name, setting));
  attributes_.set(name, std::move(setting));
}

std::vector<std::optional<Shape>> given_shapes(const ImportOptions& options, const std::vector<std::string>& inputs) {
  std::vector<std::optional<Shape>> shapes(inputs.size());
  for (const auto& [name, shape] : options.shapes) {
    INGOT_CHECK(!name.empty() || inputs.size() == 1, invalid_argument, "say which input has the shape {}: {}",
                to_string(shape), join(inputs, ", "));
    const auto found = name.empty() ? inputs.begin() : std::find(inputs.begin(), inputs.end(), name);
    INGOT_CHECK(found != inputs.end(), invalid_argument, "there is no input '{}'; the inputs are: {}", name,
                join(inputs, ", "));
    shapes[found - inputs.begin()] = shape;
  }
  return shapes;
}

std::optional<Shape> settled_shape(const std::optional<Shape>& declared, std::optional<Shape> given) {
  if (!declared || !given) return declared ? declared : given;
  INGOT_CHECK(fits(*given, *declared), invalid_argument, "shape {} does not fit the model's {}", to_string(*given),
              to_string(*declared));
  std::transform(given->begin(), given->end(), declared->begin(), given->begin(),
                 [](int64_t a, int64_t b) { return a == kFree ? b : a; });
  return given;
}

Tensor fit_weights(const Tensor& weights, Shape shape) {
  if (const auto free = std::find(shape.begin(), shape.end(), kFree); free != shape.end()) {
    *free = 1;
    *free = weights.size() / std::max<int64_t>(element_count(shape), 1);
  }
  return element_count(shape) == weights.size() ? weights.reshaped(std::move(shape)) : Tensor();
}

Value name_result(const Value& result, const std::string& name) {
  if (name.empty() || result.name() == name) return result;
  Value named = has_given_name(result) ? add_op(Op::Identity, {result}) : result;
  take_name(named, name);
  return named;
}

Attributes::Setting custom_setting(const std::string& op, const std::string& name, Attributes::Setting list) {
  const Attributes::Setting* fallback = find_op(op)->attributes.find(name);
  if (std::get_if<Ints>(fallback) || std::get_if<Attributes::Reals>(fallback)) return list;
  if (const auto* ints = std::get_if<Ints>(&list); ints && ints->size() == 1) return ints->front();
  if (const auto* reals = std::get_if<Attributes::Reals>(&list); reals && reals->size() == 1) return reals->front();
  return list;
}

}  // namespace ingot
