#include "import/tflite/variables.h"

#include "import/common/importing.h"

namespace ingot::tflite {

void Variables::apply(std::string_view type, const Operator& op) {
  if (type == "VAR_HANDLE") {
    INGOT_CHECK(op.outputs.size() == 1, invalid_model, "it must have one result");
    const std::string_view container = op.options.bytes(0);
    names_[{&op.tensors, op.outputs[0]}] =
        fmt::format("{}{}{}", container, container.empty() ? "" : "/", op.options.bytes(1));
    return;
  }
  const auto name = names_.find({&op.tensors, op.number(0)});
  INGOT_CHECK(name != names_.end(), invalid_model, "input 0 is no variable");
  Value& now = variables_[name->second].now;
  if (type == "ASSIGN_VARIABLE") {
    now = op.tensors.stored(op.number(1));
  } else {
    INGOT_CHECK(now, unsupported, "a variable that has no initial value is not supported");
    op.give(now);
  }
}

void Variables::start(Graph graph) {
  if (variables_.empty() || started_) return;
  started_ = graph.input("state/started", {}, DType::boolean);
  for (auto& [name, variable] : variables_) {
    INGOT_CHECK(has_static_shape(variable.now), unsupported, "a variable of free size is not supported");
    variable.input = graph.input("state/" + name, variable.now.shape(), variable.now.dtype());
    variable.now = add_op(Op::Where, {started_, variable.input, variable.now});
  }
}

void Variables::finish() const {
  if (!started_) return;
  Graph graph = started_.graph();
  const auto add_state = [&](const Value& input, const Value& next) {
    mark_state(input, graph.output("next_" + input.name(), add_op(Op::Identity, {next})));
  };
  add_state(started_, scalar_like(started_, 1));
  for (const auto& [name, variable] : variables_) {
    if (variable.input) add_state(variable.input, variable.now);
  }
}

}  // namespace ingot::tflite
