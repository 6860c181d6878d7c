// Settles small results, above all shape arithmetic, while a graph is built.
#include <algorithm>

#include "base/shape.h"
#include "graph/data.h"

namespace ingot::detail {
namespace {

constexpr int64_t kMostPropagatedElements = 1024;

bool is_small(const TensorType& type) {
  return type.shape && is_static(*type.shape) && element_count(*type.shape) <= kMostPropagatedElements;
}

void store_sizes(Facts& result, const Tensor& sizes) {
  const auto values = sizes.values<int64_t>();
  const bool complete = std::find(values.begin(), values.end(), kUnknownElement) == values.end();
  (complete ? result.constant : result.partial) = sizes;
}

Tensor unknown_sizes(const Shape& shape) { return Tensor::of(shape, Ints(element_count(shape), kUnknownElement)); }

}  // namespace

void propagate_constants(const NodeData& node, std::span<const OpQuery::Input> known, std::span<Facts> results) {
  const OpDef& op = *node.op;
  if (!op.foldable || op.dynamic) return;
  if (!std::all_of(results.begin(), results.end(), [](const Facts& result) { return is_small(result.type); })) return;

  if (op.id == Op::Shape) {
    if (std::optional<Shape> sizes = known[0].type->shape) {
      std::replace(sizes->begin(), sizes->end(), kFree, kUnknownElement);
      store_sizes(results[0], ints_tensor(*sizes));
    }
    return;
  }

  bool partial = false;
  for (size_t i = 0; i < known.size(); ++i) {
    if (!known[i].type || known[i].value) continue;
    const bool is_moved = op.moves_data && (i == 0 || op.id == Op::Concat);
    if (!is_moved || known[i].type->dtype != DType::int64 || !is_small(*known[i].type)) return;
    partial = true;
  }
  std::vector<Tensor> inputs;
  inputs.reserve(known.size());
  for (const auto& [type, value, sizes] : known)
    inputs.push_back(!type ? Tensor() : value ? *value : sizes ? *sizes : unknown_sizes(type->shape.value()));
  const std::vector<Tensor> outputs = evaluate(op, *node.attributes, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (partial) {
      store_sizes(results[i], outputs[i]);
    } else {
      results[i].constant = outputs[i];
    }
  }
}

}  // namespace ingot::detail
