#include "import/onnx/rules.h"

#include "ops/custom.h"

namespace ingot::onnx {
namespace {

const std::map<std::string_view, Rule>& rule_table() {
  static const auto table = [] {
    std::map<std::string_view, Rule> all;
    for (const Rules& family :
         {attention_rules(), control_rules(), contributed_rules(), transformer_rules(), learner_rules(),
          elementwise_rules(), layer_rules(), quantized_rules(), recurrent_rules(), reduction_rules(), resize_rules(),
          sampling_rules(), sequence_rules(), shape_rules(), signal_rules(), random_rules()}) {
      for (const Rule& rule : family) all.emplace(rule.op, rule);
    }
    return all;
  }();
  return table;
}

Items lower_custom(Call& call) {
  Values inputs;
  for (size_t i = 0; i < call.input_count(); ++i) inputs.push_back(call.optional(i));
  const Values results = call.graph().add(call.op(), inputs, call.all_attributes());
  return {results.begin(), results.end()};
}

}  // namespace

std::string qualified_op(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op) : fmt::format("{}.{}", node.domain, node.op);
}

const Rule* find_rule(const NodeProto& node) {
  static constexpr Rule kCustom("", lower_custom);
  const auto found = rule_table().find(qualified_op(node));
  if (found != rule_table().end()) return &found->second;
  return is_custom_op(node.op) ? &kCustom : nullptr;
}

Names supported_operators() {
  Names names;
  for (const auto& [name, rule] : rule_table()) names.push_back(name);
  return names;
}

}  // namespace ingot::onnx
