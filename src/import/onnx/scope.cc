#include "import/onnx/scope.h"

#include "import/common/importing.h"
#include "import/onnx/rules.h"
#include "ingot/library.h"

namespace ingot::onnx {
namespace {

/// An error from importing `node`, under its ONNX operator's name rather than that of a node that it became.
[[noreturn]] void fail_in_node(const Error& error, const std::string& layer, const NodeProto& node) {
  std::string_view cause = error.what();
  const std::string inner = fmt::format("'{}' (", layer);
  if (const size_t end = cause.find("): ", inner.size()); cause.starts_with(inner) && end != std::string_view::npos) {
    cause.remove_prefix(end + 3);
  }
  fail(error.code() == ErrorCode::invalid_argument ? ErrorCode::invalid_model : error.code(), "'{}' ({}): {}", layer,
       node.op, cause);
}

}  // namespace

ModelState::ModelState(const ModelProto& model, std::string path) : model(model), tensors(std::move(path)) {
  for (const FunctionProto& function : model.functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
  }
}

const FunctionProto* ModelState::function_for(const NodeProto& node) const {
  const auto found = functions_.find({node.domain, node.op, node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

void ModelState::count_node() {
  INGOT_CHECK(++nodes_ <= limits().nodes, limit_exceeded, "the model expands past the limit of {} nodes",
              limits().nodes);
}

Scope::Scope(ModelState& state, Graph graph) : state_(&state), graph_(std::move(graph)), opsets_(&state.model.opsets) {}

int64_t Scope::opset(std::string_view domain) const {
  for (const Opsets* opsets : {opsets_, &state_->model.opsets}) {
    if (const auto found = opsets->find(domain); found != opsets->end()) return found->second;
  }
  fail(ErrorCode::invalid_model, "the model names no opset for the domain '{}'", domain);
}

const AttributeProto* Scope::resolve(const AttributeProto& attribute) const {
  if (attribute.reference.empty()) return &attribute;
  const auto found = caller_attributes_.find(attribute.reference);
  return found == caller_attributes_.end() ? nullptr : found->second;
}

const Item& Scope::find(std::string_view name) const {
  static const Item left_out;
  if (name.empty()) return left_out;
  const auto found = items_.find(name);
  INGOT_CHECK(found != items_.end(), invalid_model, "nothing in the model defines the tensor '{}'", name);
  return found->second;
}

void Scope::define(std::string_view name, const Item& item) {
  if (name.empty()) return;
  INGOT_CHECK(items_.emplace(name, item).second, invalid_model, "the tensor '{}' is defined twice", name);
  // Readers keep to `item` even if the name takes a copy, so that a constant stays one.
  const std::string text(name);
  const bool is_input = graph_.contains(text) && has_given_name(graph_.value(text));
  if (depth_ == 0 && item.value && !is_input) name_result(item.value, text);
}

void Scope::add_initializers(const GraphProto& proto, const std::set<std::string_view>& replaced) {
  for (const StoredTensor& stored : proto.initializers) {
    const std::string_view name = name_of(stored);
    if (replaced.contains(name)) continue;
    const TypedTensor read = with_context(fmt::format("initializer '{}'", name), [&] {
      return &proto == &state_->model.graph ? state_->tensors.take(stored) : state_->tensors.read(stored);
    });
    define(name, {graph_.constant(read.tensor), read.type});
  }
}

void Scope::add_node(const NodeProto& node) {
  state_->count_node();
  const std::string layer = prefix_ + std::string(node.name);
  try {
    graph_.begin_layer(layer);
    const FunctionProto* function = state_->function_for(node);
    const Items results = function ? call_function(*function, node) : lower(node);
    graph_.begin_layer(layer);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      INGOT_CHECK(i < results.size(), unsupported, "output {} is unsupported", i);
      define(node.outputs[i], results[i]);
    }
  } catch (const Error& error) {
    fail_in_node(error, layer, node);
  }
}

Items Scope::lower(const NodeProto& node) {
  Call call(*this, node);
  const Rule* rule = find_rule(node);
  INGOT_CHECK(rule, unsupported, "the operator is unsupported");
  Items results = rule->many ? rule->many(call) : Items{rule->one(call)};
  call.expect_attributes_read();

  // A float result is of the model's 16-bit type if the first float input is.
  const ElementType* float_type = nullptr;
  for (size_t i = node.inputs.size(); i-- > 0;) {
    const Item& input = call.item(i);
    if (input.value && input.value.dtype() == DType::float32) float_type = input.type;
  }
  for (Item& result : results) {
    if (!result.type && result.value && result.value.dtype() == DType::float32) result.type = float_type;
  }
  return results;
}

Scope Scope::nested(Graph graph) const {
  INGOT_CHECK(depth_ < limits().nesting, limit_exceeded, "functions and subgraphs are nested past the limit of {}",
              limits().nesting);
  Scope inner(*state_, std::move(graph));
  inner.opsets_ = opsets_;
  inner.depth_ = depth_ + 1;
  inner.prefix_ = prefix_;
  inner.caller_attributes_ = caller_attributes_;
  return inner;
}

Items Scope::add_body(const GraphProto& proto, const Items& arguments) {
  INGOT_CHECK(arguments.size() <= proto.inputs.size(), invalid_model, "its body takes {} inputs, but is given {}",
              proto.inputs.size(), arguments.size());
  add_initializers(proto);
  for (size_t i = 0; i < proto.inputs.size(); ++i) {
    if (i < arguments.size()) items_.erase(proto.inputs[i].name);
    items_.emplace(proto.inputs[i].name, i < arguments.size() ? arguments[i] : Item());
  }
  for (const NodeProto* node : nodes_in_order(proto)) add_node(*node);
  Items results;
  for (const PortProto& output : proto.outputs) results.push_back(find(output.name));
  return results;
}

Items Scope::call_function(const FunctionProto& function, const NodeProto& node) const {
  Scope inner = nested(graph_);
  inner.opsets_ = &function.opsets;
  inner.prefix_ += std::string(node.name) + "/";
  // Every level keeps a copy, and so does an error for each level that it passes.
  constexpr size_t kLongestPrefix = 1 << 16;
  INGOT_CHECK(inner.prefix_.size() <= kLongestPrefix, limit_exceeded,
              "the names of the calls that lead here are past the limit of {} bytes", kLongestPrefix);
  inner.caller_attributes_.clear();
  for (const AttributeProto& attribute : function.defaults) inner.caller_attributes_[attribute.name] = &attribute;
  for (const AttributeProto& attribute : node.attributes) {
    if (const AttributeProto* given = resolve(attribute)) inner.caller_attributes_[attribute.name] = given;
  }
  Items arguments;
  for (const std::string_view input : node.inputs) arguments.push_back(find(input));
  return inner.add_body(function.body, arguments);
}

Values Scope::capture(const Names& names) const {
  Values values;
  for (const std::string_view name : names) {
    const Item& item = find(name);
    if (item.value) values.push_back(item.value);
    if (item.stacked) values.push_back(item.stacked);
    if (item.sequence) values.insert(values.end(), item.sequence->begin(), item.sequence->end());
  }
  return values;
}

Items Scope::add_subgraph(const GraphProto& proto, const Items& arguments, const Graph& target,
                          const Names& outer_names, const Values& captured) const {
  std::unordered_map<std::string_view, Item> outer;
  auto next = captured.begin();
  for (const std::string_view name : outer_names) {
    Item& item = outer[name] = find(name);
    if (item.value) item.value = *next++;
    if (item.stacked) item.stacked = *next++;
    if (!item.sequence) continue;
    for (Value& element : *item.sequence) element = *next++;
  }
  Scope inner = nested(target);
  for (const std::string_view name : proto.outer_names) inner.define(name, outer[name]);
  return inner.add_body(proto, arguments);
}

Items Scope::inline_subgraph(const GraphProto& proto, const Items& arguments) const {
  return add_subgraph(proto, arguments, graph_, proto.outer_names, capture(proto.outer_names));
}

}  // namespace ingot::onnx
