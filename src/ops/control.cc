// If and Loop, and the stand-in for a branch that cannot run.
#include <algorithm>

#include "graph/graph.h"
#include "ingot/library.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/loop.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// What can be said of a tensor that has one of two shapes.
std::optional<Shape> either_shape(std::optional<Shape> a, const std::optional<Shape>& b) {
  if (!a || !b || a->size() != b->size()) return std::nullopt;
  for (size_t axis = 0; axis < a->size(); ++axis) {
    if ((*a)[axis] != (*b)[axis]) (*a)[axis] = kFree;
  }
  return a;
}

DTypes dtypes_of(const std::vector<Value>& values) {
  DTypes dtypes;
  for (const Value& value : values) dtypes.push_back(value.dtype());
  return dtypes;
}

/// The types of `leading`, and then of the inputs from `first` on.
DTypes passed_dtypes(DTypes leading, const OpQuery& query, size_t first) {
  for (size_t i = first; i < query.count(); ++i) leading.push_back(query.dtype(i));
  return leading;
}

DTypes if_dtypes(const OpQuery& query) {
  expect_dtype(query, 0, DType::boolean, "the condition");
  for (const std::string_view branch : {attr::then_branch, attr::else_branch}) {
    INGOT_CHECK(dtypes_of(query.attributes.graph(branch).inputs()) == passed_dtypes({}, query, 1), invalid_argument,
                "the inputs of the '{}' branch differ from the node's in number or type", branch);
  }
  DTypes dtypes = dtypes_of(attr::then_branch(query.attributes).outputs());
  INGOT_CHECK(!dtypes.empty() && dtypes == dtypes_of(attr::else_branch(query.attributes).outputs()), invalid_argument,
              "the branches must have outputs, equal in number and type");
  return dtypes;
}

Shapes if_shapes(const OpQuery& query) {
  expect_one_element(query, 0, "the condition");
  const std::vector<Value> then = attr::then_branch(query.attributes).outputs();
  const std::vector<Value> otherwise = attr::else_branch(query.attributes).outputs();
  Shapes shapes;
  for (size_t i = 0; i < then.size(); ++i) {
    shapes.push_back(either_shape(type_of(then[i]).shape, type_of(otherwise[i]).shape));
  }
  return shapes;
}

void run_if(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const std::vector<Tensor> results =
      interpret((is_true(inputs[0]) ? attr::then_branch : attr::else_branch)(attributes), inputs.subspan(1));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i]) outputs[i] = Tensor(results[i].dtype(), results[i].shape());
    INGOT_CHECK(outputs[i].shape() == results[i].shape(), invalid_argument,
                "the branch gives shape {}, but declares {}", to_string(results[i].shape()),
                to_string(outputs[i].shape()));
    convert_into(results[i], outputs[i]);
  }
}

DTypes loop_dtypes(const OpQuery& query) {
  expect_dtype(query, 0, DType::int64, "the trip count");
  expect_dtype(query, 1, DType::boolean, "the condition");
  INGOT_CHECK(query.has(0) || query.has(1), invalid_argument, "a loop with no trip count and no condition never ends");
  const Graph& body = attr::body(query.attributes);
  const DTypes taken = dtypes_of(body.inputs());
  const DTypes given = dtypes_of(body.outputs());
  INGOT_CHECK(taken == passed_dtypes({DType::int64, DType::boolean}, query, 2), invalid_argument,
              "the body must take the iteration, the condition, and then the node's inputs from 2 on");
  const int64_t carried = attr::carried(query.attributes);
  INGOT_CHECK(carried >= 0 && carried < std::ssize(taken) - 1 && carried < std::ssize(given) && given.size() > 1 &&
                  std::equal(given.begin(), given.begin() + 1 + carried, taken.begin() + 1),
              invalid_argument, "the body must give the condition, and then the {} carried values in their types",
              carried);
  return {given.begin() + 1, given.end()};
}

Shapes loop_shapes(const OpQuery& query) {
  expect_one_element(query, 0, "the trip count");
  expect_one_element(query, 1, "the condition");
  const std::vector<Value> given = attr::body(query.attributes).outputs();
  const auto carried = static_cast<size_t>(attr::carried(query.attributes));
  Shapes shapes;
  for (size_t i = 1; i < given.size(); ++i) {
    std::optional<Shape> shape = type_of(given[i]).shape;
    if (i <= carried) {
      shape = either_shape(shape, query.shape(i + 1));
    } else if (shape) {
      shape->insert(shape->begin(), kFree);
    }
    shapes.push_back(shape);
  }
  return shapes;
}

Tensor stacked(const CountedVector<Tensor>& items, const Value& declared) {
  Shape shape = no_passes_shape(declared);
  for (const Tensor& item : items) shape = after_passes(shape, item.shape(), 1);
  Tensor whole(declared.dtype(), shape);
  int64_t used = 0;
  for (const Tensor& item : items) copy_elements(item, 0, whole, std::exchange(used, used + item.size()), item.size());
  return whole;
}

void run_loop(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const int64_t carried = attr::carried(attributes);
  const int64_t trips = inputs[0] ? to_ints(inputs[0]).at(0) : std::numeric_limits<int64_t>::max();
  const Tensor condition = optional_input(inputs, 1);
  const std::vector<Value> declared = attr::body(attributes).outputs();
  std::vector<CountedVector<Tensor>> stacks(declared.size() - 1 - carried);

  std::vector<Tensor> arguments(inputs.begin(), inputs.end());
  arguments.resize(std::max<size_t>(arguments.size(), 2));
  arguments[1] = Tensor::scalar(true);
  const IterationCount count;
  bool goes_on = !condition || is_true(condition);
  for (int64_t iteration = 0; goes_on && iteration < trips; ++iteration) {
    count.add(1);
    arguments[0] = Tensor::scalar(iteration);
    const std::vector<Tensor> results = interpret(attr::body(attributes), arguments);
    // Without a condition of its own, the loop only counts.
    goes_on = !condition || is_true(results[0]);
    std::copy_n(results.begin() + 1, carried, arguments.begin() + 2);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[1 + carried + i]);
  }

  for (int64_t i = 0; i < carried; ++i) outputs[i] = arguments[2 + i].clone();
  for (size_t i = 0; i < stacks.size(); ++i) outputs[carried + i] = stacked(stacks[i], declared[1 + carried + i]);
}

}  // namespace

bool is_true(const Tensor& condition) {
  INGOT_CHECK(condition.size() == 1, invalid_argument, "the condition has shape {}", to_string(condition.shape()));
  return condition.cast(DType::boolean).values<bool>()[0];
}

Shape no_passes_shape(const Value& declared) {
  Shape shape = type_of(declared).shape.value_or(Shape());
  std::replace(shape.begin(), shape.end(), kFree, int64_t{0});
  shape.insert(shape.begin(), 0);
  return shape;
}

Shape after_passes(const Shape& stack, Shape item, int64_t passes) {
  INGOT_CHECK(stack[0] == 0 || std::equal(item.begin(), item.end(), stack.begin() + 1, stack.end()), invalid_argument,
              "iteration {} gives a scanned result of shape {}, unlike those before it", stack[0], to_string(item));
  item.insert(item.begin(), stack[0] + passes);
  return item;
}

void add_control_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::If,
      .summary = "(condition, captured...): runs one of two graphs on the captured values",
      .max_inputs = kAnyNumber,
      .attributes = {{attr::then_branch, Graph()}, {attr::else_branch, Graph()}},
      .parameters = {0},
      .dtypes = if_dtypes,
      .shapes = if_shapes,
      .reference = run_if,
  });
  ops.push_back({
      .id = Op::Fail,
      .summary = "(): ends a run with `message`. It stands for a result in a branch that cannot run",
      .min_inputs = 0,
      .max_inputs = 0,
      .attributes = {{attr::message, ""}, {attr::type, "float32"}, {attr::shape, Ints{}}},
      .dtypes = [](const OpQuery& query) { return DTypes{parse_dtype(attr::type(query.attributes))}; },
      .shapes = [](const OpQuery& query) { return Shapes{attr::shape(query.attributes)}; },
      .reference = [](const Attributes& attributes, Inputs,
                      Outputs) { fail(ErrorCode::invalid_argument, "{}", attr::message(attributes)); },
      .dynamic = true,
      .foldable = false,
  });
  ops.push_back({
      .id = Op::Loop,
      .summary = "(trips?, condition?, carried..., captured...): repeats a graph, and stacks its other results",
      .min_inputs = 0,
      .max_inputs = kAnyNumber,
      .attributes = {{attr::body, Graph()}, {attr::carried, 0}},
      .dtypes = loop_dtypes,
      .shapes = loop_shapes,
      .reference = run_loop,
      .dynamic = true,
  });
}

}  // namespace ingot
