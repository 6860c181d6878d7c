// Groups grow backwards from their last node. A node joins the group that holds all of its readers, so nothing outside
// a group ever needs one of its inner values.
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "plan/stages.h"

namespace ingot {
namespace {

constexpr size_t kUsualNodesInExpression = 4;
constexpr size_t kMostNodesInExpression = 48;

bool is_expression_type(const Value& value) {
  return value.dtype() == DType::float32 || value.dtype() == DType::boolean;
}

bool is_literal(const Value& value) {
  return value.constant() && value.constant().size() == 1 && is_expression_type(value);
}

bool fits_expression(const Node& node) {
  if (!is_pointwise(node)) return false;
  if (op_of(node) == Op::Cast || !elementwise_function(op_of(node))) {
    return is_expression_type(node.input(0)) || is_expression_type(node.output());
  }
  for (size_t i = 0; i < input_indices(node).size(); ++i) {
    if (!is_expression_type(node.input(i))) return false;
  }
  return true;
}

/// How many inputs become arguments: not the scale and zero point of a Quantize or Dequantize.
size_t argument_count(const Node& node) { return elementwise_function(op_of(node)) ? input_indices(node).size() : 1; }

void add_once(std::vector<int>& list, int entry) {
  if (std::ranges::count(list, entry) == 0) list.push_back(entry);
}

Work work_of(const Node& node) {
  if (const OpDef& op = definition(node); op.work) return op.work(query_of(node));
  if (!elementwise_function(op_of(node))) return {work::Reference()};
  const Instruction step = instruction_for(op_of(node), node.attributes());
  return {work::Arithmetic{step.function, step.alpha, step.beta}};
}

/// Makes the node one of the layer's members, after those that it has.
void add_member(Layer& layer, const Node& node, const LoweringRules& rules) {
  if (layer.members.empty()) {
    layer.name = node.name();
    layer.precision = rules.precision;
  }
  layer.members.emplace_back(node.op());
  if (std::ranges::count(rules.fp32_layers, node.name()) > 0) layer.precision = Precision::fp32;
}

/// Makes the node the layer's work and its only member. The slots are left to the caller.
void set_anchor(Layer& layer, const Node& node, Work&& work, const LoweringRules& rules) {
  layer.work = std::move(work);
  layer.operation.op = &definition(node);
  layer.operation.attributes = node.attributes();
  layer.members.clear();
  add_member(layer, node, rules);
}

/// Makes the node the schedule's only layer. Its slots keep their memory from one node to the next.
void set_single_layer(Schedule& schedule, const Node& node, const LoweringRules& rules) {
  schedule.layers.resize(1);
  Layer& layer = schedule.layers[0];
  set_anchor(layer, node, work_of(node), rules);
  layer.inputs.resize(input_indices(node).size());
  layer.outputs.resize(output_count(node));
  schedule.slots.resize(std::max(schedule.slots.size(), layer.inputs.size() + layer.outputs.size()));
  int next = 0;
  const auto slot = [&](const Value& value) {
    if (!value) return -1;
    Slot& filled = schedule.slots[next];
    filled.dtype = value.dtype();
    filled.shape = value.shape();
    filled.constant = value.constant();
    return next++;
  };
  for (size_t i = 0; i < layer.inputs.size(); ++i) layer.inputs[i] = slot(node.input(i));
  for (size_t i = 0; i < layer.outputs.size(); ++i) layer.outputs[i] = slot(node.output(i));
}

struct Group {
  Node anchor;
  std::vector<Node> pointwise;  ///< Last node first.
  std::vector<int> operands;
};

class Fuser {
 public:
  Fuser(const LaidOutGraph& laid_out, const LoweringRules& rules)
      : laid_out_(laid_out), rules_(rules), uses_(laid_out.graph), slots_(value_count(laid_out.graph), -1) {}

  Schedule run() {
    const Graph& graph = laid_out_.graph;
    for (const Value& input : graph.inputs()) schedule_.inputs.push_back(slot(input));
    const std::vector<Node> nodes = graph.nodes();
    schedule_.slots.reserve(slots_.size());
    groups_.reserve(nodes.size());
    group_of_.resize(nodes.size());
    takes_epilogue_.resize(nodes.size());
    works_.resize(nodes.size());
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) assign(*node);
    for (Group& group : groups_) join_past_codes(group);
    std::erase_if(groups_, [](const Group& group) { return !group.anchor && group.pointwise.empty(); });
    schedule_.layers.reserve(groups_.size());
    for (auto group = groups_.rbegin(); group != groups_.rend(); ++group) fill(schedule_.layers.emplace_back(), *group);
    for (const Value& output : graph.outputs()) {
      schedule_.outputs.push_back(output.producer() && !output.constant() ? slot(output) : copy_of(output));
    }
    return std::move(schedule_);
  }

 private:
  /// The group that holds every reader of `value` and computes a result of its shape, or -1.
  int reading_group(const Value& value) const {
    const std::span<const Node> readers = uses_.readers(value);
    if (readers.empty() || uses_.is_output(value)) return -1;
    const int index = group_of_[index_of(readers[0])];
    const Group& group = groups_[index];
    const bool all_inside = std::all_of(readers.begin(), readers.end(), [&](const Node& reader) {
      return group_of_[index_of(reader)] == index && reader != group.anchor;
    });
    return all_inside && group.pointwise[0].output().shape() == value.shape() ? index : -1;
  }

  /// Adds a pointwise node, unless the expression would grow too large.
  bool absorb(Group& group, const Node& node) const {
    std::vector<int> operands;
    operands.reserve(group.operands.size() + argument_count(node));
    std::ranges::remove_copy(group.operands, std::back_inserter(operands), index_of(node.output()));
    for (size_t i = 0; i < argument_count(node); ++i) {
      if (!is_literal(node.input(i))) add_once(operands, input_indices(node)[i]);
    }
    const bool too_large = operands.size() > rules_.most_operands || group.pointwise.size() >= kMostNodesInExpression;
    if (too_large && !group.pointwise.empty()) return false;
    group.operands = std::move(operands);
    group.pointwise.reserve(kUsualNodesInExpression);
    group.pointwise.push_back(node);
    return true;
  }

  bool takes_epilogue(const Node& node) const {
    if (is_one_of(op_of(node), {Op::Reshape, Op::Identity})) return false;
    std::optional<bool>& known = takes_epilogue_[index_of(node)];
    if (known) return *known;
    set_single_layer(alone_, node, rules_);
    known = rules_.takes_epilogue(alone_);
    works_[index_of(node)] = std::make_unique<Work>(std::move(alone_.layers[0].work));
    return *known;
  }

  /// Whether this pointwise node could be in the epilogue of a node before it.
  bool can_be_epilogue(const Node& node, size_t depth = 0) const {
    for (size_t i = 0; depth < kMostNodesInExpression && i < argument_count(node); ++i) {
      const Value input = node.input(i);
      const Node before = input.producer();
      if (!before || !uses_.sole_reader(input) || input.shape() != node.output().shape()) continue;
      if (fits_expression(before) ? is_expression_type(input) && can_be_epilogue(before, depth + 1)
                                  : takes_epilogue(before))
        return true;
    }
    return false;
  }

  void assign(const Node& node) {
    const bool pointwise = fits_expression(node);
    int index = output_count(node) == 1 ? reading_group(node.output()) : -1;
    if (index >= 0) {
      Group& group = groups_[index];
      if (pointwise) {
        // Where two convolutions are added, each keeps its own bias.
        const bool stays_behind = group.anchor && can_be_epilogue(node);
        if (!is_expression_type(node.output()) || stays_behind || !absorb(group, node)) index = -1;
      } else if (!group.anchor && takes_epilogue(node)) {
        group.anchor = node;
        std::erase(group.operands, index_of(node.output()));
      } else {
        index = -1;
      }
    }
    if (index < 0) {
      index = static_cast<int>(groups_.size());
      Group& group = groups_.emplace_back();
      if (pointwise) {
        absorb(group, node);
      } else {
        group.anchor = node;
      }
    }
    group_of_[index_of(node)] = index;
  }

  /// A model that comes quantised rounds after every operator. If `earlier` ends in codes that only a later group of
  /// pointwise nodes reads, it moves into that one, and is left empty.
  void join_past_codes(Group& earlier) {
    if (earlier.pointwise.empty() || op_of(earlier.pointwise[0]) != Op::Quantize) return;
    const Value codes = earlier.pointwise[0].output();
    const int index = is_8bit(codes.dtype()) ? reading_group(codes) : -1;
    if (index < 0 || groups_[index].anchor) return;
    Group joined = groups_[index];
    joined.anchor = earlier.anchor;
    joined.pointwise.insert(joined.pointwise.end(), earlier.pointwise.begin(), earlier.pointwise.end());
    std::erase(joined.operands, index_of(codes));
    for (const int operand : earlier.operands) add_once(joined.operands, operand);
    if (joined.operands.size() > rules_.most_operands || joined.pointwise.size() > kMostNodesInExpression) return;
    if (!rules_.fuses_past_codes && !is_table(joined)) return;
    for (const Node& node : earlier.pointwise) group_of_[index_of(node)] = index;
    if (earlier.anchor) group_of_[index_of(earlier.anchor)] = index;
    groups_[index] = std::move(joined);
    earlier = {};
  }

  /// Whether it maps one 8-bit tensor to another.
  static bool is_table(const Group& group) {
    return !group.anchor && group.operands.size() == 1 && is_8bit(group.pointwise[0].output().dtype()) &&
           is_8bit(group.pointwise.back().input(0).dtype());
  }

  int slot(const Value& value) {
    if (!value) return -1;
    int& index = slots_[index_of(value)];
    if (index >= 0) return index;
    index = static_cast<int>(schedule_.slots.size());
    Slot& made = schedule_.slots.emplace_back();
    made.dtype = value.dtype();
    made.shape = value.shape();
    if (value.constant()) {
      made.constant = value.constant();
      return index;
    }
    made.name = value.name();
    const Value source = namesake(laid_out_.source, value);
    if (source && laid_out_.source_axes[index_of(source)]) {
      made.source_shape = source.shape();
      made.axes = laid_out_.source_axes[index_of(source)].value();
      made.in_source = true;
    }
    return index;
  }

  int slot_of_rank(const Tensor& constant, size_t rank) {
    Shape shape(rank, 1);
    std::ranges::copy_backward(constant.shape(), shape.end());
    Tensor reshaped = constant.reshaped(shape);
    return schedule_.add_slot({{}, constant.dtype(), std::move(shape), std::move(reshaped)});
  }

  /// An output that is an input or a constant still has to reach the caller's buffer.
  int copy_of(const Value& value) {
    const OpDef& identity = definition(Op::Identity);
    schedule_.layers.push_back({.name = value.name(),
                                .work = {work::Reshape()},
                                .inputs = {slot(value)},
                                .outputs = {schedule_.add_slot({value.name(), value.dtype(), value.shape()})},
                                .members = {identity.name},
                                .precision = rules_.precision,
                                .operation = {&identity}});
    return schedule_.layers.back().outputs[0];
  }

  void write_expression(const Group& group, Layer& layer) {
    std::vector<int> values;  // by instruction
    values.reserve(1 + group.operands.size() + group.pointwise.size());
    layer.epilogue.reserve(values.capacity());
    layer.operands.reserve(group.operands.size());
    const size_t rank = group.pointwise[0].output().shape().size();
    const auto append = [&](const Value& value, Instruction step) {
      step.dtype = value.dtype();
      layer.epilogue.push_back(step);
      values.push_back(index_of(value));
      return static_cast<int>(values.size()) - 1;
    };
    const auto position = [&](const Value& value) {
      if (const auto found = std::ranges::find(values, index_of(value)); found != values.end())
        return static_cast<int>(found - values.begin());
      // A layer that is only an expression takes its shape from its operands, so it keeps at least one.
      if (is_literal(value) && (group.anchor || !group.operands.empty())) {
        return append(value, {.function = Function::literal, .alpha = to_doubles(value.constant())[0]});
      }
      layer.operands.push_back(value.shape().size() < rank ? slot_of_rank(value.constant(), rank) : slot(value));
      return append(value, {.function = Function::operand, .arguments = {int(layer.operands.size()) - 1, -1, -1}});
    };
    if (group.anchor) append(group.anchor.output(), {});
    for (auto node = group.pointwise.rbegin(); node != group.pointwise.rend(); ++node) {
      Instruction step = instruction_for(op_of(*node), node->attributes());
      if (step.function == Function::quantize || step.function == Function::dequantize) {
        step.alpha = to_doubles(node->input(1).constant())[0];
        step.beta = node->input(2) ? to_doubles(node->input(2).constant())[0] : 0;
      }
      for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] = position(node->input(i));
      append(node->output(), step);
    }
  }

  void fill(Layer& layer, const Group& group) {
    layer.members.reserve(1 + group.pointwise.size());
    if (group.anchor) {
      const std::unique_ptr<Work> known = std::move(works_[index_of(group.anchor)]);
      set_anchor(layer, group.anchor, known ? std::move(*known) : work_of(group.anchor), rules_);
      layer.inputs.resize(input_indices(group.anchor).size());
      for (size_t i = 0; i < layer.inputs.size(); ++i) layer.inputs[i] = slot(group.anchor.input(i));
    }
    for (auto node = group.pointwise.rbegin(); node != group.pointwise.rend(); ++node) add_member(layer, *node, rules_);
    if (!group.pointwise.empty()) write_expression(group, layer);
    const Node& last = group.pointwise.empty() ? group.anchor : group.pointwise[0];
    for (size_t i = 0; i < output_count(last); ++i) layer.outputs.push_back(slot(last.output(i)));
  }

  const LaidOutGraph& laid_out_;
  const LoweringRules& rules_;
  Uses uses_;
  std::vector<int> slots_;
  std::vector<int> group_of_;
  mutable std::vector<std::optional<bool>> takes_epilogue_;  ///< By node.
  mutable std::vector<std::unique_ptr<Work>> works_;         ///< Of those that have been asked.
  mutable Schedule alone_;
  std::vector<Group> groups_;
  Schedule schedule_;
};

}  // namespace

Schedule single_layer(const Node& node, const LoweringRules& rules) {
  Schedule schedule;
  set_single_layer(schedule, node, rules);
  return schedule;
}

Schedule fuse_layers(const LaidOutGraph& laid_out, const LoweringRules& rules) { return Fuser(laid_out, rules).run(); }

}  // namespace ingot
