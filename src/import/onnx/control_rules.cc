// If, Loop and Scan.
#include <algorithm>
#include <array>

#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Values tensors_of(const Items& items, size_t first = 0, size_t last = std::numeric_limits<size_t>::max()) {
  Values values;
  for (size_t i = first; i < std::min(last, items.size()); ++i) {
    INGOT_CHECK(items[i].value, unsupported, "a sequence or optional that depends on a run is unsupported");
    values.push_back(items[i].value);
  }
  return values;
}

struct Branch {
  Graph graph;
  Items results;
  std::string fault;  ///< Why it cannot run with the shapes that are known, if it cannot.
};

/// Ends a branch with errors in place of results like `wanted`.
Graph failing_subgraph(Branch& branch, const Values& wanted) {
  Values results;
  for (const Value& like : wanted) {
    const Attributes attributes = {{attr::message, branch.fault},
                                   {attr::type, std::string(to_string(like.dtype()))},
                                   {attr::shape, type_of(like).shape.value_or(Shape())}};
    results.push_back(add_node(branch.graph, Op::Fail, {}, attributes)[0]);
  }
  return finish_subgraph(branch.graph, results);
}

Items lower_if(Call& call) {
  const std::array<const GraphProto*, 2> protos = {&call.subgraph("then_branch"), &call.subgraph("else_branch")};
  const Scope& scope = call.scope();
  if (const auto known = scalar_value(call.input())) return scope.inline_subgraph(*protos.at(*known != 0 ? 0 : 1), {});

  Names names = protos[0]->outer_names;
  names.insert(names.end(), protos[1]->outer_names.begin(), protos[1]->outer_names.end());
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::array<Branch, 2> branches;
  Values arguments;
  for (size_t side = 0; side < branches.size(); ++side) {
    Branch& branch = branches.at(side);
    arguments = {call.input()};
    Values captured = scope.capture(names);
    for (Value& value : captured) value = pass_into(branch.graph, value, arguments);
    try {
      branch.results = scope.add_subgraph(*protos.at(side), {}, branch.graph, names, captured);
    } catch (const Error& error) {
      // A model may have a branch for each size of input, so one that does not fit is an error only if it is taken.
      if (error.code() != ErrorCode::invalid_model || !branches[0].fault.empty()) throw;
      branch.fault = error.what();
    }
  }
  Items results = branches.at(branches[0].fault.empty() ? 0 : 1).results;
  const auto finish = [&](Branch& branch) {
    return branch.fault.empty() ? finish_subgraph(branch.graph, tensors_of(branch.results))
                                : failing_subgraph(branch, tensors_of(results));
  };
  const Values values = add_node(call.graph(), Op::If, arguments,
                                 {{attr::then_branch, finish(branches[0])}, {attr::else_branch, finish(branches[1])}});
  for (size_t i = 0; i < values.size(); ++i) results[i].value = values[i];
  return results;
}

/// Adds one pass of a node's `body`, which must give at least `least_results`.
Items add_body_pass(const Call& call, const GraphProto& body, const Pass& pass, const Items& arguments,
                    size_t least_results) {
  INGOT_CHECK(body.outputs.size() >= least_results, invalid_model, "its body gives {} results, but must give {}",
              body.outputs.size(), least_results);
  return call.scope().add_subgraph(body, arguments, pass.iteration.graph(), body.outer_names, pass.captured);
}

/// Whether the body hands on its condition or an outer constant that is true, as exporters write a loop that only
/// counts.
bool keeps_condition(const Scope& scope, const GraphProto& body) {
  if (body.inputs.size() < 2 || body.outputs.empty()) return false;
  std::string_view source = body.outputs[0].name;
  for (const NodeProto& node : body.nodes) {
    const bool copies = (node.op == "Identity" || node.op == "Cast") && node.domain.empty() && node.inputs.size() == 1;
    if (copies && node.outputs == Names{body.outputs[0].name}) source = node.inputs[0];
  }
  return source == body.inputs[1].name ||
         (std::ranges::count(body.outer_names, source) > 0 && scalar_value(scope.find(source).value) == 1.0);
}

/// `start`, followed by what each pass appended: `scanned` is [passes, elements, ...].
Item grown_sequence(const Item& start, const Value& scanned) {
  INGOT_CHECK(!start.hidden_start, unsupported, "a sequence that nested loops grow is unsupported");
  Values parts;
  if (start.stacked) parts.push_back(start.stacked);
  if (start.sequence && !start.sequence->empty())
    parts.push_back(stack({start.sequence->begin(), start.sequence->end()}, 0));
  parts.push_back(merge_axes(scanned, 0, 2));
  Item item;
  item.stacked = parts.size() == 1 ? parts[0] : concat(parts, 0);
  return item;
}

/// What a pass appends to a carried sequence becomes a scanned result, before the loop's own.
PassResults add_loop_pass(const Call& call, const GraphProto& body, const Pass& pass) {
  Items arguments = {pass.iteration, pass.condition};
  auto carried = pass.carried.begin();
  for (size_t i = 2; i < call.input_count(); ++i) {
    Item& item = arguments.emplace_back(call.item(i).value ? *carried++ : Value());
    if (item.value) continue;
    item.hidden_start = &call.item(i);
    item.sequence.emplace();
  }
  const Items given = add_body_pass(call, body, pass, arguments, arguments.size() - 1);
  PassResults results{.condition = given[0].value};
  for (size_t i = 2; i < arguments.size(); ++i) {
    const Item& item = given[i - 1];
    if (arguments[i].value) {
      results.carried.push_back(tensors_of({item})[0]);
      continue;
    }
    INGOT_CHECK(item.hidden_start == &call.item(i) && item.sequence && !item.sequence->empty(), unsupported,
                "a loop is supported only if it appends to each sequence that it carries");
    results.scanned.push_back(stack({item.sequence->begin(), item.sequence->end()}, 0));
  }
  std::ranges::copy(tensors_of(given, arguments.size() - 1), std::back_inserter(results.scanned));
  return results;
}

/// Each pass gets the last one's sequences whole, so it may do anything with them, and their elements may differ.
Items unrolled_loop(const Call& call, const GraphProto& body) {
  Items carried;
  for (size_t i = 2; i < call.input_count(); ++i) carried.push_back(call.item(i));
  const Values scanned = add_loop(call.input(0), {}, {}, call.scope().capture(body.outer_names), [&](const Pass& pass) {
    Items arguments = {pass.iteration, pass.condition};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Items given = add_body_pass(call, body, pass, arguments, 1 + carried.size());
    std::copy_n(given.begin() + 1, carried.size(), carried.begin());
    return PassResults{.carried = {}, .scanned = tensors_of(given, 1 + carried.size())};
  });
  carried.insert(carried.end(), scanned.begin(), scanned.end());
  return carried;
}

Items lower_loop(Call& call) {
  const GraphProto& body = call.subgraph("body");
  const bool only_counts =
      call.optional(0) && scalar_value(call.optional(1)) == 1.0 && keeps_condition(call.scope(), body);
  const Value condition = only_counts ? Value() : call.optional(1);
  if (is_unrolled(call.optional(0), condition)) return unrolled_loop(call, body);
  Values carried;
  for (size_t i = 2; i < call.input_count(); ++i) {
    if (!call.item(i).sequence && !call.item(i).stacked) carried.push_back(call.input(i));
  }
  const Values results = add_loop(call.optional(0), condition, carried, call.scope().capture(body.outer_names),
                                  [&](const Pass& pass) { return add_loop_pass(call, body, pass); });
  Items items;
  auto next = results.begin();
  auto scanned = results.begin() + std::ssize(carried);
  for (size_t i = 2; i < call.input_count(); ++i)
    items.push_back(call.item(i).value ? Item(*next++) : grown_sequence(call.item(i), *scanned++));
  items.insert(items.end(), scanned, results.end());
  return items;
}

Items lower_scan(Call& call) {
  INGOT_CHECK(call.opset() >= 9, unsupported, "the batched form of opset 8 is unsupported");
  const GraphProto& body = call.subgraph("body");
  const Values inputs = call.inputs();
  const int64_t count = call.integer("num_scan_inputs");
  INGOT_CHECK(count >= 1 && count <= std::ssize(inputs), invalid_model, "num_scan_inputs is {}, of {} inputs", count,
              inputs.size());
  const size_t states = inputs.size() - count;
  const auto setting = [&](std::string_view name, size_t position) {
    const Ints list = call.integers(name);
    return position < list.size() ? list[position] : 0;
  };
  call.ignore({"scan_output_axes", "scan_output_directions"});  // There may be no scanned output.

  Values captured = call.scope().capture(body.outer_names);
  const size_t first_scanned = captured.size();
  for (int64_t i = 0; i < count; ++i) {
    const Value& input = inputs[states + i];
    captured.push_back(setting("scan_input_directions", i) ? reversed(input, setting("scan_input_axes", i)) : input);
  }
  const Value length = size_at(inputs[states], setting("scan_input_axes", 0));
  Values results = add_loop(length, {}, {inputs.begin(), inputs.end() - count}, captured, [&](const Pass& pass) {
    Values arguments = pass.carried;
    for (int64_t i = 0; i < count; ++i) {
      arguments.push_back(gather(pass.captured[first_scanned + i], pass.iteration, setting("scan_input_axes", i)));
    }
    const Items given = add_body_pass(call, body, pass, {arguments.begin(), arguments.end()}, states);
    return PassResults{tensors_of(given, 0, states), tensors_of(given, states)};
  });
  for (size_t i = 0; states + i < results.size(); ++i) {
    Value& result = results[states + i];
    if (setting("scan_output_directions", i)) result = reversed(result, 0);
    if (const int64_t axis = setting("scan_output_axes", i)) result = move_axis(result, 0, axis);
  }
  return {results.begin(), results.end()};
}

}  // namespace

Rules control_rules() { return {{"If", lower_if}, {"Loop", lower_loop}, {"Scan", lower_scan}}; }

}  // namespace ingot::onnx
