// Reductions, searches and losses.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

/// A node's axes and keepdims, to be used on any tensor.
class Reducer {
 public:
  explicit Reducer(Call& call) : axes_(call.list(1, "axes")), keep_axes_(call.flag("keepdims", true)) {
    const bool none_by_default = call.flag("noop_with_empty_axes");
    if (!has_elements(axes_)) axes_ = none_by_default ? ints_like(call.input(), {}) : Value();
  }

  Value operator()(const char* kind, const Value& x) const { return apply(kind, x, keep_axes_); }
  Value keeping_axes(const char* kind, const Value& x) const { return apply(kind, x, true); }

 private:
  Value apply(const char* kind, const Value& x, bool keep_axes) const {
    return add_op(Op::Reduce, {x, axes_}, {{attr::kind, kind}, {attr::keep_axes, int64_t{keep_axes}}});
  }

  Value axes_;
  bool keep_axes_;
};

/// Applies `formula(reducer, x)` in floating point, and gives the input's type.
template <class Formula>
Value reduce_as_floats(Call& call, Formula formula) {
  const Value x = call.input();
  return as_type(formula(Reducer(call), is_float(x.dtype()) ? x : cast(x, DType::float64)), x.dtype());
}

Value log_sum_exp(const Reducer& reducer, const Value& x) {
  const Value largest = reducer.keeping_axes("max", x);
  const Value shift = keep_where(with_scalar(Op::Less, magnitude(largest), kInfinity), largest);
  return log(reducer("sum", exp(x - shift))) + reducer("sum", shift);
}

Value find_extreme(Call& call, bool largest) {
  return add_op(Op::ArgMax, {call.input()},
                {{attr::axis, call.integer("axis", 0)},
                 {attr::keep_axes, call.integer("keepdims", 1)},
                 {attr::largest, int64_t{largest}},
                 {attr::last, call.integer("select_last_index", 0)}});
}

Items lower_top_k(Call& call) {
  call.ignore({"sorted"});  // A sorted result serves either way.
  const Value k = call.opset() < 10 ? ints_like(call.input(), {call.integer("k")}) : call.input(1);
  const Values results =
      add_node(call.graph(), Op::TopK, {call.input(), k},
               {{attr::axis, call.integer("axis", -1)}, {attr::largest, call.integer("largest", 1)}});
  return {results[0], results[1]};
}

Value accumulate(Call& call, Op op) {
  return add_op(op, call.inputs(),
                {{attr::exclusive, call.integer("exclusive", 0)}, {attr::reverse, call.integer("reverse", 0)}});
}

Items lower_unique(Call& call) {
  const bool has_axis = call.has("axis");
  const Value x = has_axis ? call.input() : as_vector(call.input());
  const int64_t axis = call.integer("axis", 0);
  const Values found =
      add_node(call.graph(), Op::Unique, {move_axis(x, axis, 0)}, {{attr::sorted, call.integer("sorted", 1)}});
  return {gather(x, found[0], axis), found[0], found[1], found[2]};
}

Value likelihood_loss(Call& call, const Value& log_probabilities) {
  const Value labels = as_type(call.input(1), DType::int64);
  Value classes = labels;
  Value counted;
  if (call.has("ignore_index")) {
    counted = add_op(Op::Not, {equal(labels, index_like(labels, call.integer("ignore_index")))});
    classes = keep_where(counted, labels);
  }
  Value loss =
      -squeeze(add_op(Op::GatherElements, {log_probabilities, unsqueeze(classes, {1})}, {{attr::axis, 1}}), {1});
  Value weights = call.optional(2) ? gather(call.input(2), classes) : expand_to(scalar_like(loss, 1), {shape_of(loss)});
  loss = loss * weights;
  if (counted) {
    loss = keep_where(counted, loss);
    weights = keep_where(counted, weights);
  }
  const std::string reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return loss;
  const Value total = add_op(Op::Reduce, {loss});
  return reduction == "sum" ? total : total / add_op(Op::Reduce, {weights});
}

Items lower_cross_entropy(Call& call) {
  const Value log_probabilities = add_op(Op::Softmax, {call.input()}, {{attr::axis, 1}, {attr::log, 1}});
  return {likelihood_loss(call, log_probabilities), log_probabilities};
}

}  // namespace

Rules reduction_rules() {
  return {
      {"ReduceSum", [](Call& c) { return Reducer(c)("sum", c.input()); }},
      {"ReduceMean", [](Call& c) { return as_type(Reducer(c)("mean", c.input()), c.input().dtype()); }},
      {"ReduceMax", [](Call& c) { return Reducer(c)("max", c.input()); }},
      {"ReduceMin", [](Call& c) { return Reducer(c)("min", c.input()); }},
      {"ReduceProd", [](Call& c) { return Reducer(c)("product", c.input()); }},
      {"ReduceL1", [](Call& c) { return Reducer(c)("sum", magnitude(c.input())); }},
      {"ReduceSumSquare", [](Call& c) { return Reducer(c)("sum", c.input() * c.input()); }},
      {"ReduceL2",
       [](Call& c) {
         return reduce_as_floats(c, [](const Reducer& reducer, const Value& x) { return sqrt(reducer("sum", x * x)); });
       }},
      {"ReduceLogSum",
       [](Call& c) {
         return reduce_as_floats(c, [](const Reducer& reducer, const Value& x) { return log(reducer("sum", x)); });
       }},
      {"ReduceLogSumExp", [](Call& c) { return reduce_as_floats(c, log_sum_exp); }},
      {"ArgMax", [](Call& c) { return find_extreme(c, true); }},
      {"ArgMin", [](Call& c) { return find_extreme(c, false); }},
      {"TopK", lower_top_k},
      {"CumSum", [](Call& c) { return accumulate(c, Op::CumSum); }},
      {"CumProd", [](Call& c) { return accumulate(c, Op::CumProd); }},
      {"LogCumSumExp",
       [](Call& c) {
         return add_op(Op::LogCumSumExp, {c.input(), index_like(c.input(), c.integer("axis", 0))});
       }},
      {"Unique", lower_unique},
      {"NegativeLogLikelihoodLoss", [](Call& c) { return likelihood_loss(c, c.input()); }},
      {"SoftmaxCrossEntropyLoss", lower_cross_entropy},
  };
}

}  // namespace ingot::onnx
