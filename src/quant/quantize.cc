// Quantises with the choices that a calibration has, or can make from its samples.
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "passes/passes.h"
#include "quant/check.h"
#include "quant/fingerprint.h"
#include "quant/quantizer.h"

namespace ingot {

using detail::CalibrationData;
using detail::Choices;

namespace {

std::set<std::string> layer_names(const Graph& graph) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) names.insert(node.name());
  return names;
}

void check_float_layers(const std::vector<std::string>& names, const Graph& given, const Graph& simplified) {
  const std::set<std::string> before = layer_names(given);
  const std::set<std::string> after = layer_names(simplified);
  for (const std::string& name : names) {
    if (after.contains(name)) continue;
    INGOT_CHECK(before.contains(name), invalid_argument, "there is no layer called '{}' to keep in floating point",
                name);
    log_message(LogLevel::warning, fmt::format("layer '{}' is merged into another, so pinning it does nothing", name));
  }
}

/// The graph that was measured, which takes the samples whatever sizes `graph` has, cut short where that is.
Graph measured_form(const Graph& graph, const detail::Samples& samples) {
  const std::vector<Value> outputs = graph.outputs();
  Graph measured = samples.graph.clone();
  if (std::ranges::all_of(outputs, [&](const Value& output) { return measured.contains(output.name()); })) {
    measured.clear_outputs();
    for (const Value& output : outputs) measured.output(measured.value(output.name()));
  }
  return simplify(measured);
}

/// Also tells the user what is known of their result.
Choices choices_for(const Graph& graph, const CalibrationData& data, const QuantizeOptions& options,
                    const std::string& source) {
  const uint64_t settings = detail::settings_hash(graph, options);
  const std::shared_ptr<const Choices> known = data.choices();
  // Without samples, a bound that is not given is the one that the cache was made with.
  if (known && known->settings == settings &&
      (known->max_error == options.max_error || (!data.samples && !options.max_error))) {
    log_message(LogLevel::info, known->result + (data.samples ? "" : ", as checked when the cache was made"));
    return *known;
  }
  if (!data.samples) {
    log_message(LogLevel::warning,
                fmt::format("the INT8 network is not checked against FP32, since {} {}; calibrate on data to check it",
                            source, known ? "was made for other options or outputs" : "holds only ranges"));
    return known ? Choices{.evens_dense_inputs = known->evens_dense_inputs, .float_layers = known->float_layers}
                 : Choices();
  }
  auto made = std::make_shared<Choices>(make_choices(measured_form(graph, *data.samples), data, options));
  made->settings = settings;
  made->max_error = options.max_error;
  log_message(LogLevel::info, made->result);
  const std::lock_guard lock(data.latest->mutex);
  data.latest->choices = made;
  return *made;
}

}  // namespace

uint64_t detail::settings_hash(const Graph& graph, const QuantizeOptions& options) {
  const std::string text =
      fmt::format("{} {} {} {} {} {}", fmt::join(fingerprint(graph), " "), static_cast<int>(options.method),
                  options.quantile, options.cutoff, options.correct_bias,
                  fmt::join(std::set(options.float_layers.begin(), options.float_layers.end()), "\n"));
  return XXH3_64bits(text.data(), text.size());
}

Graph quantize(const Graph& graph, const Calibration& calibration, const QuantizeOptions& options) {
  check_range_options(options);
  INGOT_CHECK(options.max_error.value_or(1) > 0, invalid_argument, "the largest error must be above 0, not {}",
              options.max_error.value_or(1));
  const CalibrationData& data = detail::CalibrationAccess::data(calibration);
  const std::string source = data.path.empty() ? "the calibration" : data.path + ": the calibration cache";
  INGOT_CHECK(calibration.matches(graph), invalid_argument, "{} belongs to another model: {}", source,
              data.is_measured() ? "its graph or weights differ" : "it names none of this one's inner tensors");
  const Graph simplified = simplify(graph);
  check_float_layers(options.float_layers, graph, simplified);

  const Choices choices = choices_for(graph, data, options, data.path.empty() ? "the calibration" : data.path);
  const Quantizer::Result result = Quantizer(simplified, data, options).make(choices);
  if (!result.without_range.empty()) {
    log_message(LogLevel::warning,
                fmt::format("{} has no range for '{}'; the layers that read those stay in floating point", source,
                            fmt::join(result.without_range, "', '")));
  }
  return result.graph;
}

}  // namespace ingot
