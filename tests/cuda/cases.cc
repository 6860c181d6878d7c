#include "cuda/cases.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "support/plans.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Builds joined(Builds first, const Builds& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<GpuCase> all_cases() {
  std::vector<GpuCase> cases;
  for (const auto& [name, build] : joined(float_products(), float_composites())) {
    cases.push_back({name + "_fp16", build, Precision::fp16, 3e-3});
    cases.push_back({name + "_bf16", build, Precision::bf16, 8 * 3e-3});
    cases.push_back({name + "_fp32", build, Precision::fp32, 2e-5});
    if (name == "residual" || name == "stem_7x7" || name == "two_activations")
      cases.push_back({name + "_tf32", build, Precision::fp32, 5e-3, true});
  }
  for (const GpuCase& test : integer_cases()) cases.push_back(test);
  for (const GpuCase& test : dense_integer_cases()) cases.push_back(test);
  for (const auto& [name, build] : joined(other_operators(), other_composites())) {
    cases.push_back({name, build, Precision::fp32, 2e-5});
    if (name.ends_with("transforms"))
      cases.push_back({name + "_of_any_length", build, Precision::fp32, 2e-5, false, FreeAxes::any});
  }
  for (const cuda::Kernel& row : cuda::kernel_table()) {
    for (unsigned seed = 0; seed < 2; ++seed) cases.push_back(example_case(row, seed));
  }
  return cases;
}

}  // namespace

GpuCase example_case(const cuda::Kernel& row, unsigned seed) {
  std::string name = fmt::format("example_{}_{}", row.name, seed);
  std::ranges::replace_if(
      name, [](char c) { return std::isalnum(c) == 0; }, '_');
  const auto build = [&row, seed](Graph& graph) {
    graph = example_graph(row.example, seed);
    return Value();
  };
  return {name, build, Precision::fp16, 3e-3};
}

Tensor weights(const Shape& shape, int64_t fan_in) {
  return random_tensor(shape, static_cast<unsigned>(element_count(shape)), DType::float32,
                       std::sqrt(3.0 / double(fan_in)));
}

Value layer(const Value& x, int64_t outputs, const Ints& kernel, const ConvOptions& options) {
  const int64_t inputs = x.shape()[1] / options.groups;
  Shape shape = {outputs, inputs};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return conv(x, weights(shape, inputs * element_count(kernel)), weights({outputs}), options);
}

Build inside(const Shape& shape, const std::function<Value(const Value&)>& body) {
  return [=](Graph& graph) { return layer(body(layer(graph.input("x", shape), shape[1], {1, 1})), 8, {1, 1}); };
}

Build on(const Shape& shape, const std::function<Value(const Value&)>& body, DType dtype) {
  return [=](Graph& graph) { return body(graph.input("x", shape, dtype)); };
}

Value constant(const Value& beside, const Tensor& tensor) { return beside.graph().constant(tensor); }

Value indices(const Value& beside, const Shape& shape, int64_t size) {
  const Value raw = beside.graph().input("indices", shape, DType::int64);
  return add_op(Op::FMod, {raw, scalar_like(raw, double(size))});
}

Graph GpuCase::graph() const {
  Graph made;
  if (const Value result = build(made)) made.output("result", result);
  return remove_dead_nodes(made);
}

cuda::Program GpuCase::program(const cuda::Target& target, int multiprocessors, bool every_variant,
                               ConstantCache& cache) const {
  const PlanOptions options{.precision = precision,
                            .allow_tf32 = allow_tf32,
                            .allow_fallback = false,
                            .units = multiprocessors,
                            .free_axes = free_axes};
  return gpu_program(graph(), {target, options, nullptr, every_variant}, cache);
}

const std::vector<GpuCase>& gpu_cases() {
  static const std::vector<GpuCase> cases = all_cases();
  return cases;
}

const GpuCase& gpu_case(const std::string& name) {
  const auto found =
      std::find_if(gpu_cases().begin(), gpu_cases().end(), [&](const GpuCase& test) { return test.name == name; });
  return gpu_cases().at(found - gpu_cases().begin());
}

}  // namespace ingot::test
