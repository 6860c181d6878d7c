// Puts Quantize and Dequantize nodes where `Placement` says, with the scales that a calibration gives.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text.h"
#include "passes/passes.h"
#include "quant/calibration.h"
#include "quant/weights.h"

namespace ingot {

using detail::CalibrationData;

namespace {

/// What the integers of an activation stand for. The zero point is always 0, which is every device's fastest case.
struct Steps {
  float scale = 1;
  bool is_unsigned = false;
};

/// A smaller scale comes from a tensor that was 0 throughout, or from a line of a cache that was cut short. Neither
/// says what the range is.
constexpr float kLeastScale = 1e-20F;

float scale_of(const std::string& tensor, int steps, const CalibrationData& data, const QuantizeOptions& options) {
  const auto count = static_cast<float>(steps);
  return data.is_measured() ? choose_range(data.tensors.at(tensor).histogram, steps, options) / count
                            : data.tensorrt_scales.at(tensor) * (127 / count);
}

std::optional<Steps> choose_steps(const ScaleGroup& group, const CalibrationData& data,
                                  const std::vector<bool>& never_negative, const QuantizeOptions& options) {
  const auto known = [&](std::vector<Value> tensors) {
    std::erase_if(tensors, [&](const Value& tensor) { return !data.has(tensor.name()); });
    return tensors;
  };
  std::vector<Value> tensors = known(group.deciding);
  if (tensors.size() < group.deciding.size()) tensors = known(group.members);
  if (tensors.empty()) return std::nullopt;

  const bool is_unsigned = std::ranges::all_of(data.is_measured() ? tensors : group.deciding, [&](const Value& tensor) {
    return data.is_measured() ? data.tensors.at(tensor.name()).histogram.min == 0 : never_negative[index_of(tensor)];
  });
  const int steps = is_unsigned ? 255 : 127;
  float scale = 0;
  for (const Value& tensor : tensors) scale = std::max(scale, scale_of(tensor.name(), steps, data, options));
  return scale >= kLeastScale ? std::optional(Steps{scale, is_unsigned}) : std::nullopt;
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const CalibrationData& data, const QuantizeOptions& options)
      : graph_(graph),
        data_(data),
        options_(options),
        placement_(graph, options.float_layers),
        steps_(value_count(graph)),
        integers_(value_count(graph)) {
    const std::vector<bool> signs = never_negative(graph);
    for (const ScaleGroup& group : placement_.groups()) {
      const std::optional<Steps> steps = choose_steps(group, data, signs, options);
      for (const Value& member : group.members) steps_[index_of(member)] = steps;
      if (!steps) without_range_.push_back("'" + group.deciding.front().name() + "'");
    }
  }

  const std::vector<std::string>& without_range() const { return without_range_; }

  bool operator()(const Node& node, Rewriter& rewriter) {
    std::vector<Value> inputs;
    for (const Value& input : node.inputs()) {
      const bool rounded = placement_.reads_8bit(node, input) && steps_[index_of(input)];
      inputs.push_back(rounded ? read_8bit(node, input, rewriter) : rewriter[input]);
    }
    if (placement_.is_integer_layer(node) && steps_[index_of(node.input(0))]) {
      rewriter.replace(node.output(), add_integer_layer(node, inputs));
    } else {
      rewriter.copy(node, inputs, node.attributes());
    }
    for (const Value& result : node.outputs()) {
      if (steps_[index_of(result)]) add_quantize(result, rewriter);
    }
    return true;
  }

 private:
  void add_quantize(const Value& source, Rewriter& rewriter) {
    const Steps& steps = *steps_[index_of(source)];
    const Value x = rewriter[source];
    const Value zero = x.graph().constant(Tensor(steps.is_unsigned ? DType::uint8 : DType::int8, {}));
    const Value integers = add_op("Quantize", {x, scalar_like(x, steps.scale), zero});
    if (const std::string name = source.name() + "/8bit"; !graph_.contains(name)) take_name(integers, name);
    integers_[index_of(source)] = integers;
  }

  Value read_8bit(const Node& reader, const Value& source, Rewriter& rewriter) {
    rewriter.target().begin_layer(reader.name());
    if (!integers_[index_of(source)]) add_quantize(source, rewriter);
    const Value& integers = integers_[index_of(source)];
    return add_op("Dequantize", {integers, integers.producer().input(1), integers.producer().input(2)});
  }

  std::span<const float> input_means(const Node& layer) const {
    const auto found = data_.tensors.find(layer.input(0).name());
    const bool usable = found != data_.tensors.end() && found->second.channel_axis == input_channel_axis(layer);
    return options_.correct_bias && usable ? found->second.means : std::span<const float>();
  }

  Value add_integer_layer(const Node& node, std::vector<Value> inputs) const {
    Graph target = inputs[0].graph();
    const QuantizedWeights weights = quantize_weights(node, input_means(node));
    inputs[1] = add_op("Dequantize", {target.constant(weights.integers), target.constant(weights.scales)},
                       {{"axis", weights.axis}});
    if (weights.corrections.empty()) return add_op(node.op(), inputs, node.attributes());

    CountedVector<double> sums = weights.corrections;
    if (node.input(2)) {
      std::ranges::transform(sums, node.input(2).constant().values<float>(), sums.begin(), std::plus());
    }
    const Value bias = target.constant(tensor_of({std::ssize(sums)}, sums).cast(DType::float32));
    if (node.op() == "MatMul") return add_op("Add", {add_op("MatMul", inputs), bias});
    return add_op("Conv", {inputs[0], inputs[1], bias}, node.attributes());
  }

  Graph graph_;
  const CalibrationData& data_;
  const QuantizeOptions& options_;
  Placement placement_;
  std::vector<std::optional<Steps>> steps_;  ///< By source value.
  std::vector<Value> integers_;              ///< By source value, its Quantize's result in the target.
  std::vector<std::string> without_range_;
};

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

}  // namespace

Graph quantize(const Graph& graph, const Calibration& calibration, const QuantizeOptions& options) {
  check_range_options(options);
  const CalibrationData& data = detail::CalibrationAccess::data(calibration);
  const std::string source = data.path.empty() ? "the calibration" : data.path + ": the calibration cache";
  INGOT_CHECK(calibration.matches(graph), invalid_argument, "{} belongs to another model: {}", source,
              data.is_measured() ? "its graph or weights differ" : "it names none of this one's inner tensors");
  const Graph simplified = simplify(graph);
  check_float_layers(options.float_layers, graph, simplified);

  Quantizer quantizer(simplified, data, options);
  if (!quantizer.without_range().empty()) {
    log_message(LogLevel::warning,
                fmt::format("{} has no range for {}; the layers that read those stay in floating point", source,
                            join(quantizer.without_range(), ", ")));
  }
  return rewrite_nodes(simplified, quantizer);
}

}  // namespace ingot
