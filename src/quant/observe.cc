#include "quant/observe.h"

#include "base/dtype.h"
#include "base/error.h"
#include "graph/rewriter.h"
#include "passes/match.h"
#include "passes/quantized.h"
#include "runtime/context_access.h"

namespace ingot {

Tensor Observation::values() const {
  if (steps.empty()) return stored.cast(DType::float32);
  return evaluate(Op::Dequantize, {stored, steps[0], steps[1]}, attributes)[0];
}

Tensor Observation::rounded(const Tensor& exact) const {
  Observation same = *this;
  if (steps.empty()) {
    same.stored = exact.cast(stored.dtype());
  } else {
    same.stored = evaluate(Op::Quantize, {exact, steps[0], steps[1]}, attributes)[0];
  }
  return same.values();
}

void bind_inputs(Context& context, const TensorMap& inputs) {
  for (const Port& input : context.engine().inputs()) {
    INGOT_CHECK(inputs.contains(input.name), invalid_argument, "input '{}' is missing", input.name);
  }
  for (const auto& [name, tensor] : inputs) context.bind(name, tensor);
}

ObservedRun observe(const Engine& engine, const TensorMap& inputs, const ContextOptions& options) {
  const Graph graph = engine.graph();
  const Uses uses(graph);
  ObservedRun run;
  size_t count = 0;
  Probe probe;
  probe.observer = [&](const std::string& name, const LayerInfo& layer, const Tensor& tensor) {
    if (!graph.contains(name)) return;
    Value value = graph.value(name);
    Observation observation{layer, tensor, count++};
    if (const Node quantize = made_by(value, Op::Quantize); as_quantized(quantize)) {
      value = quantize.input(0);
      observation.steps = {quantize.input(1).constant(), quantize.input(2).constant()};
      observation.attributes = quantize.attributes();
      for (const Node& reader : uses.readers(value)) {
        if (reader != quantize) observation.float_readers.insert(reader.name());
      }
    } else if (!is_float(tensor.dtype())) {
      return;
    }
    run.tensors[value.name()].push_back(std::move(observation));
  };

  Context context = detail::ContextAccess::quiet(engine, options);
  bind_inputs(context, inputs);
  detail::ContextAccess::run(context, probe);
  for (const Port& output : engine.outputs()) run.outputs[output.name] = context.output(output.name).clone();
  return run;
}

}  // namespace ingot
