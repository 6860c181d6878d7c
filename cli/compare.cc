// ingot compare: each layer of an engine against the FP32 reference.
#include <fmt/core.h>

#include <cmath>

#include "commands.h"
#include "model.h"
#include "parse.h"
#include "protect.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

struct CompareOptions : Options {
  int64_t worst = 3;
  bool json = false;
};

std::string error_text(double error) { return std::isnan(error) ? "?" : fmt::format("{:.2e}", error); }

std::string layer_title(const LayerError& row) {
  std::string title = "'" + row.layer.name + "'";
  for (const std::string& name : row.fused_with) title += " fused with '" + name + "'";
  return title;
}

std::string finding(const LayerError& row) {
  if (row.overflows > 0) {
    const std::string subject = row.overflows_in == row.layer.name ? "" : "'" + row.overflows_in + "' ";
    return fmt::format("{}overflows FP16 in {} elements", subject, row.overflows);
  }
  const std::string cause =
      row.rounded_by.empty() ? "" : fmt::format(", mostly from rounding the result of '{}'", row.rounded_by);
  return fmt::format("own error {}{}", error_text(row.own), cause);
}

void print_comparison(const Comparison& comparison, const std::vector<LayerError>& worst) {
  Table table({"layer", "operators", "result", ">own error", ">accumulated", "overflow"});
  for (const LayerError& row : comparison.layers) {
    table.add({row.layer.name, row.layer.operators, type_text(row.layer.dtype, row.layer.shape), error_text(row.own),
               error_text(row.accumulated), row.overflows > 0 ? fmt::format("FP16: {}", row.overflows) : ""});
  }
  table.print();
  fmt::print("\n");
  for (const auto& [name, error] : comparison.outputs) {
    fmt::print("Output '{}': error {}\n", printable(name), error_text(error));
  }
  if (!worst.empty()) fmt::print("\nWorst layers:\n");
  for (const LayerError& row : worst)
    fmt::print("  {}\n", printable(fmt::format("{}: {}", layer_title(row), finding(row))));
}

/// JSON has no infinity or NaN: both become null.
Json comparison_json(const Comparison& comparison, const std::vector<LayerError>& worst) {
  Json json = {{"layers", Json::array()}, {"outputs", comparison.outputs}, {"worst", Json::array()}};
  for (const LayerError& row : comparison.layers) {
    json["layers"].push_back({{"name", row.layer.name},
                              {"operators", row.layer.operators},
                              {"fused_with", row.fused_with},
                              {"tensor", row.tensor},
                              {"dtype", to_string(row.layer.dtype)},
                              {"own_error", row.own},
                              {"accumulated_error", row.accumulated},
                              {"rounded_by", row.rounded_by},
                              {"overflows", row.overflows},
                              {"overflows_in", row.overflows_in}});
  }
  for (const LayerError& row : worst) json["worst"].push_back(row.layer.name);
  return json;
}

void compare_model(const CompareOptions& options) {
  const Model model = load_model(options);
  require_inputs(model);
  require_one_run(model);
  protect_inputs(model, options);
  const Comparison comparison = compare(model.graph, build_engine(model, options), model.inputs, options.context);
  const std::vector<LayerError> worst = comparison.worst(options.worst);
  if (options.json) {
    fmt::print("{}\n", json_text(comparison_json(comparison, worst)));
  } else {
    print_comparison(comparison, worst);
  }
}

}  // namespace

void add_compare_command(CLI::App& app) {
  const auto options = std::make_shared<CompareOptions>();
  CLI::App& command = add_model_command(app, "compare", "Show each layer's error against the FP32 reference", *options);
  add_input_option(command, *options);
  add_parsed_option(command, "--worst", "N", "How many of the worst layers to name (3)",
                    [options](const std::string& text) { options->worst = parse_count(text, 0); });
  command.add_flag("--json", options->json, "Print one JSON object");
  command.callback([options] { compare_model(*options); });
}

}  // namespace ingot::cli
