#include "ops/loop_builder.h"

#include "base/error.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"

namespace ingot {
namespace {

constexpr int64_t kMostUnrolledPasses = 64;

using AddPass = std::function<PassResults(const Pass&)>;

Values unroll(const Value& trips, Values carried, const Values& captured, const AddPass& add_pass) {
  const Value goes_on = trips.graph().constant(Tensor::scalar(true));
  std::vector<CountedVector<Value>> scanned;
  for (int64_t i = 0; i < to_ints(trips.constant())[0]; ++i) {
    const PassResults results = add_pass({trips.graph().constant(Tensor::scalar(i)), goes_on, carried, captured});
    carried = results.carried;
    scanned.resize(results.scanned.size());
    for (size_t k = 0; k < scanned.size(); ++k) scanned[k].push_back(unsqueeze(results.scanned[k], {0}));
  }
  for (const auto& layers : scanned) carried.push_back(concat({layers.begin(), layers.end()}, 0));
  return carried;
}

/// Frees the sizes of `type` that `result` does not keep. Returns whether there were any.
bool widen(TensorType& type, const Value& result) {
  const TensorType before = type;
  if (type.shape && (!result.has_shape() || result.shape().size() != type.shape->size())) type.shape.reset();
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    if ((*type.shape)[axis] != result.shape()[axis]) (*type.shape)[axis] = kFree;
  }
  return type != before;
}

}  // namespace

Value pass_into(Graph& subgraph, const Value& outer, Values& arguments) {
  if (!outer) return {};
  if (outer.constant()) return subgraph.constant(outer.constant());
  arguments.push_back(outer);
  return add_input(subgraph, "", type_of(outer));
}

Graph finish_subgraph(Graph subgraph, const Values& values) {
  subgraph.begin_layer("");
  // A copy each, since one tensor may be given twice.
  for (const Value& value : values) subgraph.output(add_op(Op::Identity, {value}));
  return remove_dead_nodes(subgraph);
}

bool is_unrolled(const Value& trips, const Value& condition) {
  const int64_t passes = trips && trips.constant().size() == 1 ? to_ints(trips.constant())[0] : 0;
  return !condition && passes >= 1 && passes <= kMostUnrolledPasses;
}

Values add_loop(const Value& trips, const Value& condition, const Values& carried, const Values& captured,
                const AddPass& add_pass) {
  INGOT_CHECK(trips || condition, invalid_model, "a loop with no trip count and no condition never ends");
  if (is_unrolled(trips, condition)) return unroll(trips, carried, captured, add_pass);

  std::vector<TensorType> types;
  for (const Value& value : carried) types.push_back(type_of(value));
  // The body is built for the first pass's shapes, and again for looser ones until it keeps to them.
  for (;;) {
    Graph body;
    Pass pass;
    Values arguments = {trips, condition};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    pass.iteration = add_input(body, "", {DType::int64, Shape{}});
    pass.condition = add_input(body, "", {DType::boolean, Shape{}});
    for (const TensorType& type : types) pass.carried.push_back(add_input(body, "", type));
    for (const Value& value : captured) pass.captured.push_back(pass_into(body, value, arguments));
    const PassResults results = add_pass(pass);

    bool widened = false;
    for (size_t i = 0; i < types.size(); ++i) widened = widen(types[i], results.carried.at(i)) || widened;
    if (widened) continue;
    Values outputs = {results.condition ? results.condition : pass.condition};
    for (const Values* part : {&results.carried, &results.scanned})
      outputs.insert(outputs.end(), part->begin(), part->end());
    return add_node((trips ? trips : condition).graph(), Op::Loop, arguments,
                    {{attr::body, finish_subgraph(body, outputs)}, {attr::carried, std::ssize(carried)}});
  }
}

}  // namespace ingot
