// Generates docs/operators.md. Each device's support is found by planning a sample of each operator, which needs no
// GPU.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"
#include "cpu/table.h"
#include "cuda/program.h"
#include "cuda/table.h"
#include "graph/graph.h"
#include "import/onnx/rules.h"
#include "ops/custom.h"
#include "ops/elementwise.h"
#include "support/plans.h"
#include "support/support.h"

namespace ingot::test {
namespace {

/// A shape stands for an input of the type that is being tried, and a tensor for a constant. Float weights are made
/// that type too.
struct Sample {
  std::vector<std::variant<Shape, Tensor>> inputs;
  Attributes attributes = {};
};

Sample sample_of(const OpDef& op) {
  const Shape x = {2, 8, 6, 6};
  const Tensor one = ints_tensor({1});
  const auto weights = [](const Shape& shape) { return random_tensor(shape, 1); };
  const auto indices = [](const Shape& shape) { return Tensor(DType::int64, shape); };
  const Tensor channels = Tensor::of({8}, std::vector(8, 0.5F));
  const std::map<std::string, Sample> samples = {
      {"Attention", {{Shape{2, 8, 64}, Shape{2, 8, 64}, Shape{2, 8, 64}}}},
      {"BatchNorm", {{x, channels, channels, channels, channels}}},
      {"Cast", {{x}, {{"to", "int32"}}}},
      {"Concat", {{x, x}, {{"axis", 1}}}},
      {"Conv", {{x, weights({8, 8, 3, 3})}}},
      {"ConvInteger", {{x, weights({8, 8, 3, 3})}}},
      {"ConvTranspose", {{x, weights({8, 8, 3, 3})}}},
      {"Dequantize", {{x, Tensor::scalar(0.5F)}}},
      {"DetectionOutput", {{Shape{1, 8}, Shape{1, 4}, weights({1, 2, 8})}, {{"classes", 2}, {"keep_top_k", 2}}}},
      {"Expand", {{x, ints_tensor({3, 1, 1, 1, 1})}}},
      {"GatherElements", {{x, indices(x)}}},
      {"GatherND", {{x, indices({3, 2})}}},
      {"MatMul", {{x, weights({6, 8})}}},
      {"MatMulInteger", {{x, weights({6, 8})}}},
      {"Pad", {{x, ints_tensor(Ints(8, 1))}}},
      {"Pool", {{x}, {{"kernel", Ints{2, 2}}}}},
      {"PoolIndices", {{x}, {{"kernel", Ints{2, 2}}}}},
      {"Quantize", {{x, Tensor::scalar(0.5F), Tensor::scalar<int8_t>(0)}}},
      {"Reduce", {{x, one}, {{"kind", "max"}}}},
      {"Reshape", {{x, ints_tensor({-1})}}},
      {"Resize", {{x, Tensor(), ints_tensor({2, 8, 9, 9})}}},
      {"RoiAlign", {{x, weights({1, 4}), one}}},
      {"ScatterElements", {{x, indices(x), x}}},
      {"ScatterND", {{x, indices({1, 1}), Shape{1, 8, 6, 6}}}},
      {"Slice", {{x, one, ints_tensor({4}), one}}},
      {"Squeeze", {{Shape{4, 1}}}},
  };
  if (samples.contains(op.name)) return samples.at(op.name);
  if (op.min_inputs == 2 && !elementwise_function(op.id)) return {{x, one}};
  return {decltype(Sample::inputs)(op.min_inputs, x)};
}

/// An operator that has no sample of its own is shown by the first example in a kernel table that has it.
std::optional<Graph> table_example(Op op) {
  std::vector<Value (*)(Example&)> examples;
  for (const cpu::Kernel& row : cpu::kernel_table()) examples.push_back(row.example);
  for (const cuda::Kernel& row : cuda::kernel_table()) examples.push_back(row.example);
  for (unsigned seed = 0; seed < 8; ++seed) {
    for (const auto example : examples) {
      Graph graph = example_graph(example, seed);
      if (std::ranges::count(graph.nodes(), op, op_of) > 0) return graph;
    }
  }
  return std::nullopt;
}

/// Nothing if the operator does not take that type.
std::optional<Graph> sample_graph(const OpDef& op, DType dtype) {
  const Sample sample = sample_of(op);
  Graph graph;
  std::vector<Value> inputs;
  for (const auto& input : sample.inputs) {
    if (const auto* shape = std::get_if<Shape>(&input)) {
      inputs.push_back(add_input(graph, "", {op.name == "Where" && inputs.empty() ? DType::boolean : dtype, *shape}));
      continue;
    }
    const auto& tensor = std::get<Tensor>(input);
    const bool is_weight = tensor.dtype() == DType::float32 && !tensor.shape().empty();
    inputs.push_back(tensor ? graph.constant(is_weight ? tensor.cast(dtype) : tensor) : Value());
  }
  try {
    for (const Value& result : graph.add(op.name, inputs, sample.attributes)) graph.output(result);
  } catch (const Error&) {
    return dtype == DType::float32 && op.name.starts_with(kLaterOperatorPrefix) ? table_example(op.id) : std::nullopt;
  }
  return graph;
}

bool has_cpu_kernel(const Graph& graph) {
  const PlanInfo plan = Context(Engine(graph, {.optimize = false}), {.threads = 1}).prepare();
  return std::ranges::none_of(plan.layers, [](const LayerInfo& layer) { return layer.tier == Tier::reference; });
}

bool is_taken_apart(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return definition(node).decompose && !cuda::has_kernel(node, {.precision = Precision::fp16});
  });
}

bool has_gpu_kernel(const Graph& graph, Precision precision) {
  ConstantCache cache;
  const cuda::Program program = gpu_program(graph, {.plan = {.precision = precision, .units = 132}}, cache);
  return std::ranges::none_of(program.steps,
                              [](const cuda::Step& step) { return step.kind == cuda::Step::Kind::host; });
}

/// The two cells for the CPU and the GPU.
std::string support_of(const OpDef& op) {
  for (const char* settled : {"If", "Noise", "PriorBox", "Range", "Shape"}) {
    if (op.name == settled) return "when planning | when planning";
  }
  if (op.name == "Loop") return "as its body | as its body";
  if (op.id == Op::FreshNoise) return "plain | fp32 fp16";
  if (op.dynamic) return op.decompose ? "plain | as simpler operators" : "plain | on the CPU";
  const std::vector<std::pair<DType, std::string>> types = {
      {DType::float32, "fp32"}, {DType::int8, "int8"}, {DType::int64, "int64"}, {DType::boolean, "bool"}};
  std::vector<std::string> cpu;
  std::vector<std::string> gpu;
  bool sampled = false;
  for (const auto& [dtype, name] : types) {
    const std::optional<Graph> graph = sample_graph(op, dtype);
    if (!graph) continue;
    sampled = true;
    if (has_cpu_kernel(*graph)) cpu.push_back(name);
    if (is_taken_apart(*graph)) return join(cpu, " ") + " | as simpler operators";
    if (has_gpu_kernel(*graph, Precision::fp32)) gpu.push_back(name);
    if (dtype == DType::float32 && has_gpu_kernel(*graph, Precision::fp16)) gpu.emplace_back("fp16");
  }
  EXPECT_TRUE(sampled) << op.name << " needs an entry in sample_of";
  return (cpu.empty() ? "plain" : join(cpu, " ")) + " | " + (gpu.empty() ? "on the CPU" : join(gpu, " "));
}

std::string attributes_of(const OpDef& op) {
  std::vector<std::string> settings;
  for (const auto& [name, setting] : op.attributes.entries()) {
    settings.push_back(
        fmt::format("`{}`", std::holds_alternative<Graph>(setting) ? name : to_string(Attributes{{name, setting}})));
  }
  return join(settings, " ");
}

std::string wrapped_list(const onnx::Names& names, bool standard) {
  constexpr size_t kWidth = 120;
  std::string text;
  for (const std::string_view name : names) {
    if ((name.find('.') == std::string_view::npos) != standard) continue;
    const size_t line = text.size() - (text.rfind('\n') + 1);
    if (!text.empty()) text += line + name.size() + 3 > kWidth ? ",\n" : ", ";
    text += name;
  }
  return text;
}

template <class Table>
std::string kernel_rows(const Table& table) {
  std::string rows;
  for (const auto& row : table) rows += fmt::format("| {} | {} | {} |\n", row.name, to_string(row.tier), row.summary);
  return "| Kernel | Tier | Layers |\n|---|---|---|\n" + rows;
}

std::string operator_page() {
  std::string rows;
  for (const OpDef* op : registered_ops()) {
    if (is_custom_op(op->name)) continue;
    rows += fmt::format("| {} | {} | {} | {} |\n", op->name, op->summary, attributes_of(*op), support_of(*op));
  }
  return fmt::format(R"(# Operators

<!-- Generated: INGOT_UPDATE_DOCS=1 build/bin/ops_test --gtest_filter='OperatorPage.*' -->

Every importer lowers its format into these operators, and `Graph::add` takes them by name. An input with `?` may be left
out. Negative axes and indices count from the end, and elementwise operators broadcast as in NumPy.

The last two columns list the types, among fp32, int8, int64 and bool, for which a typical node has a kernel; fp16
means that it also has one under `--precision fp16`. The CPU runs any other node with its plain reference. A GPU hands
it to the CPU with a warning, or refuses it under `--no-fallback`. `ingot inspect` shows the kernels of a given model.

| Operator | Inputs and result | Attributes, with defaults | CPU | GPU |
|---|---|---|---|---|
{}
## Kernels

A layer goes to the best tier that takes it. A `general` kernel is right for any shape, with no claim to speed. A plan that
expects to spend over a fifth of its time outside `tuned` ones warns once, and names the layers.

On the CPU:

{}
On a GPU:

{}
## ONNX operators

[onnx.md](onnx.md) has the limits that apply to all of them.

{}

From other domains:

{}
)",
                     rows, kernel_rows(cpu::kernel_table()), kernel_rows(cuda::kernel_table()),
                     wrapped_list(onnx::supported_operators(), true), wrapped_list(onnx::supported_operators(), false));
}

TEST(OperatorPage, IsCurrent) {
  const std::string path = "docs/operators.md";
  const std::string page = operator_page();
  if (std::getenv("INGOT_UPDATE_DOCS")) write_file(path, std::as_bytes(std::span(page)));
  EXPECT_EQ(read_file(path).text(), page) << "run this test with INGOT_UPDATE_DOCS=1";
}

}  // namespace
}  // namespace ingot::test
