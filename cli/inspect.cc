// ingot inspect: what a model holds, and how a device would run it.
#include <fmt/core.h>

#include "commands.h"
#include "model.h"
#include "protect.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

struct InspectOptions : Options {
  bool json = false;
};

void print_ports(std::string_view title, const std::vector<Value>& values) {
  fmt::print("{}\n", title);
  Table table({"", ""});
  for (const Value& value : values) table.add({value.name(), type_text(port_of(value))});
  table.print("  ");
}

void print_metadata(const Metadata& metadata) {
  constexpr size_t kLongest = 2000;
  if (metadata.size() == metadata.count("ingot.onnx")) return;
  Table table({"", ""});
  for (const auto& [key, text] : metadata) {
    if (key != "ingot.onnx") table.add({key, text.size() > kLongest ? text.substr(0, kLongest) + "..." : text});
  }
  fmt::print("Metadata\n");
  table.print("  ");
}

void print_nodes(const Graph& graph) {
  Table table({"Operator", "Result", "Tensor", "Layer"});
  for (const Node& node : graph.nodes()) {
    for (const Value& result : node.outputs()) {
      table.add({result == node.output() ? node.op() : "", type_text(port_of(result)), result.name(), node.name()});
    }
  }
  fmt::print("\nLayers ({} nodes)\n", graph.nodes().size());
  table.print("  ");
}

void print_plan(const PlanInfo& plan, const Engine& engine, const Device& device, const Shapes& shapes) {
  std::string inputs;
  for (const auto& [name, shape] : shapes) inputs += fmt::format(", {} {}", printable(name), to_string(shape));
  fmt::print("\nPlan ({}, {}{}): {} kernels, {:.3f} GFLOP\n", to_string(device), to_string(engine.options().precision),
             inputs, plan.layers.size(), total_flops(plan.layers) / 1e9);
  print_layers(plan.layers, /*timed=*/false);
  if (plan.depends_on_data) fmt::print("  More kernels follow, whose shapes depend on the data.\n");
  fmt::print("\n");
  print_memory(plan);
}

/// A free size is null, as is a shape whose rank is not known.
Json ports_json(const std::vector<Value>& values) {
  Json list = Json::array();
  for (const Value& value : values) {
    const Port port = port_of(value);
    Json shape = port.has_shape ? Json::array() : Json();
    for (const int64_t size : port.shape) shape.push_back(size == kFree ? Json() : Json(size));
    list.push_back({{"name", port.name}, {"dtype", to_string(port.dtype)}, {"shape", shape}});
  }
  return list;
}

Json graph_json(const Graph& graph) {
  Json nodes = Json::array();
  for (const Node& node : graph.nodes()) {
    Json inputs = Json::array();
    for (const Value& input : node.inputs()) inputs.push_back(input ? Json(input.name()) : Json());
    nodes.push_back(
        {{"name", node.name()}, {"op", node.op()}, {"inputs", inputs}, {"outputs", ports_json(node.outputs())}});
  }
  return {{"inputs", ports_json(graph.inputs())},
          {"outputs", ports_json(graph.outputs())},
          {"metadata", graph.metadata()},
          {"nodes", nodes}};
}

void inspect_model(const InspectOptions& options) {
  Model model = load_model(options);
  protect_inputs(model, options);
  if (!options.json) {
    print_ports("Inputs", model.graph.inputs());
    print_ports("Outputs", model.graph.outputs());
    print_metadata(model.graph.metadata());
    print_nodes(model.graph);
  }
  const Engine engine = finish_engine(model, options);
  Context context(engine, options.context);
  const auto [plan, problem] = try_to_prepare(context, model, options.import.shapes, "--shape");
  if (!plan) print_message("there is no plan to show, since " + problem);
  if (options.json) {
    Json report = graph_json(model.graph);
    report["precision"] = to_string(engine.options().precision);
    if (plan) report.update({{"plan", layers_json(plan->layers, /*timed=*/false)}, {"memory", memory_json(*plan)}});
    fmt::print("{}", json_text(report));
  } else if (plan) {
    print_plan(*plan, engine, options.context.device, planning_shapes(model, options.import.shapes));
  }
}

}  // namespace

void add_inspect_command(CLI::App& app) {
  const auto options = std::make_shared<InspectOptions>();
  CLI::App& command =
      add_model_command(app, "inspect", "Show a model's inputs, outputs, layers, fused plan and memory", *options);
  command.add_flag("--json", options->json, "Print one JSON object");
  command.callback([options] { inspect_model(*options); });
}

}  // namespace ingot::cli
