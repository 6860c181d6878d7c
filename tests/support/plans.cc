#include "support/plans.h"

#include <cmath>
#include <random>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "passes/passes.h"
#include "runtime/decompose.h"
#include "support/support.h"

namespace ingot::test {
namespace {

class SeededExample final : public Example {
 public:
  explicit SeededExample(unsigned seed) : random_(seed) {}

  int64_t size(int64_t least, int64_t most) override {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  Value input(const Shape& shape, DType dtype) override { return add_input(graph_, "", {dtype, shape}); }
  Value weights(const Shape& shape, DType dtype) override {
    // Sums of products then stay near 1.
    const double terms = shape.size() < 2 ? 1 : std::sqrt(static_cast<double>(element_count(shape)));
    return graph_.constant(random_tensor(shape, random_(), dtype, std::sqrt(3 / terms)));
  }

 private:
  std::mt19937 random_;
  Graph graph_;
};

}  // namespace

Graph example_graph(Value (*example)(Example&), unsigned seed) {
  SeededExample parts(seed);
  const Value result = example(parts);
  Graph graph = result.graph();
  for (const Value& output : result.producer().outputs()) graph.output(output);
  return remove_dead_nodes(graph);
}

cuda::Program gpu_program(const Graph& graph, const cuda::ProgramOptions& options, ConstantCache& cache) {
  const auto has_kernel = [&](const Node& node) { return cuda::has_kernel(node, options.plan); };
  return cuda::make_program(decompose(recognize_composites(graph, options.plan.fp32_layers), has_kernel, cache),
                            options, cache);
}

}  // namespace ingot::test
