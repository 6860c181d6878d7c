#include "runtime/stowing.h"

#include <malloc.h>

#include "base/stowage.h"
#include "graph/rewriter.h"
#include "ingot/interrupt.h"
#include "passes/match.h"
#include "runtime/specialize.h"

namespace ingot {
namespace {

constexpr size_t kLeastBytes = 256 << 10;
constexpr size_t kBytesAtOnce = 16 << 20;

/// Lowering makes other weights for a layer after a flatten or an embedding.
bool keeps_its_weights(const Node& product) {
  const Value x = product.input(0);
  return !x.has_shape() || x.shape().size() != 2 ||
         !(made_by(x, Op::Reshape) || made_by(x, Op::Gather) || made_by(x, Op::Concat));
}

/// The values that are the weights of one dense layer, and that nothing else holds.
std::vector<Value> dense_weights(const Graph& graph, const Graph& model) {
  const std::set<const void*> own = constants_held_only_by(graph, model);
  std::map<const void*, int> readers;
  for_each_constant(graph, [&](const Tensor& constant) { ++readers[address_of(constant)]; });
  std::vector<Value> found;
  for_each_node(graph, [&](const Node& node) {
    if (op_of(node) != Op::MatMul || !keeps_its_weights(node)) return;
    const Tensor& weights = node.input(1).constant();
    if (weights.bytes() >= kLeastBytes && weights.dtype() == DType::float32 && weights.shape().size() == 2 &&
        readers[address_of(weights)] == 1 && own.contains(address_of(weights)) && !detail::Stowage::of(weights))
      found.push_back(node.input(1));
  });
  return found;
}

/// The shape of what each constant is multiplied with, at a batch of one. None if that leaves it open.
using LeftShapes = std::map<const void*, std::optional<Shape>>;

LeftShapes left_shapes(const Graph& graph) {
  LeftShapes shapes;
  for_each_node(graph, [&](const Node& node) {
    if (op_of(node) != Op::MatMul || !node.input(1).constant()) return;
    std::optional<Shape> shape = type_of(node.input(0)).shape;
    if (shape && shape->front() == kFree) shape->front() = 1;
    shapes[address_of(node.input(1).constant())] =
        shape && std::ranges::count(*shape, kFree) == 0 ? shape : std::nullopt;
  });
  return shapes;
}

/// For a graph whose only free axes are first ones. It is specialised only if need be, which is slow.
LeftShapes settled_left_shapes(const Graph& graph) {
  LeftShapes shapes = left_shapes(graph);
  if (std::ranges::all_of(shapes, [](const auto& entry) { return entry.second.has_value(); })) return shapes;
  std::vector<KnownInput> inputs;
  for (const Value& input : graph.inputs()) inputs.push_back({type_of(input)});
  for (KnownInput& input : inputs) std::ranges::replace(input.type.shape.value(), kFree, 1);
  try {
    return left_shapes(specialize(graph, inputs));
  } catch (const Error&) {
    check_interrupt();
    return shapes;  // The model needs another batch, or a run will say what is wrong.
  }
}

}  // namespace

void stow_dense_weights(const Backend& backend, PlanOptions options, Graph& program, Graph model,
                        const std::function<void(const Graph&)>& replace_model) {
  std::map<const void*, Tensor> stowed;
  size_t bytes = 0;
  const auto let_go = [&] {
    model = model.clone();
    for (Graph* graph : {&program, &model}) replace_constants(*graph, stowed);
    replace_model(model);
    stowed.clear();
    bytes = 0;
#ifdef __GLIBC__
    malloc_trim(0);  // The heap would keep what has been freed, and packed weights come from elsewhere.
#endif
  };
  const std::vector<Value> all_weights = dense_weights(program, model);
  if (all_weights.empty()) return;
  options.free_axes = free_axes_of(program);
  std::optional<LeftShapes> shapes;
  for (const Value& weights : all_weights) {
    const auto input = [&] {
      if (!shapes) shapes = options.free_axes == FreeAxes::any ? LeftShapes() : settled_left_shapes(program);
      return (*shapes)[address_of(weights.constant())].value_or(Shape{1, weights.shape()[0]});
    };
    if (const Tensor same = backend.stow(weights.constant(), input, options)) {
      stowed[address_of(weights.constant())] = same;
      bytes += same.bytes();
    }
    if (bytes >= kBytesAtOnce) let_go();
  }
  if (bytes > 0) let_go();
}

}  // namespace ingot
