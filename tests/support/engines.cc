#include "support/support.h"

namespace ingot::test {

testing::AssertionResult matches_reference(const Graph& graph, const TensorMap& inputs, ContextOptions options,
                                           double tolerance) {
  options.allow_fallback = false;
  Context context(Engine(graph), options);
  const TensorMap got = context.run(inputs);
  for (const auto& [name, want] : reference_outputs(graph, inputs)) {
    testing::AssertionResult result = is_close(got.at(name), want, tolerance);
    if (result) continue;
    result << "\nin output '" << name << "' of the plan:";
    for (const LayerInfo& layer : context.profile(1)) result << "\n  " << layer.operators << ": " << layer.kernel;
    return result;
  }
  return testing::AssertionSuccess();
}

}  // namespace ingot::test
