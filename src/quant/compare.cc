// Walks the reference graph beside what the engine stored. Each tensor is computed three ways, which separates the
// error that a layer makes from the error that it is handed.
#include "ingot/compare.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <map>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"
#include "graph/rewriter.h"
#include "quant/error_sum.h"
#include "quant/observe.h"

namespace ingot {
namespace {

/// Magnitudes from here up round to infinity in FP16.
constexpr float kHalfOverflow = 65520;

struct Versions {
  Tensor exact;
  Tensor local;    ///< From the engine's own last stored tensors.
  Tensor rounded;  ///< From the exact values of those, rounded as they are stored.
  std::string stored_by;
  std::set<std::string> products;  ///< The convolutions and matrix products since then.
};

/// A tensor of the reference graph, as its readers see it.
struct Tracked {
  Versions plain;
  Versions quantized;
  const Observation* quantizer = nullptr;
  size_t readers_left = 0;

  const Versions& seen_by(const Node& reader) const {
    return quantizer && !quantizer->float_readers.contains(reader.name()) ? quantized : plain;
  }
};

/// The layer behind the input that rounding has changed most.
std::string most_rounded(std::vector<Versions> inputs) {
  std::erase_if(inputs, [](const Versions& input) { return input.stored_by.empty(); });
  if (inputs.empty()) return "";
  return std::ranges::max_element(inputs, {}, [](const Versions& x) { return error_of(x.rounded, x.exact); })
      ->stored_by;
}

class Walk {
 public:
  Walk(const Graph& reference, const ObservedRun& run, std::function<bool(const LayerInfo&)> stands_for_fp16)
      : uses_(reference), run_(run), stands_for_fp16_(std::move(stands_for_fp16)), tracked_(value_count(reference)) {}

  void define(const Value& value, const Versions& versions) {
    Tracked& tracked = tracked_[index_of(value)];
    tracked = {versions, {}, nullptr, uses_.readers(value).size() + size_t{uses_.is_output(value)}};
    const auto found = run_.tensors.find(value.name());
    if (found == run_.tensors.end() || versions.exact.dtype() != DType::float32) return;
    for (const Observation& observation : found->second) {
      if (observation.stored.shape() != versions.exact.shape()) continue;
      const Versions stored = measure(value.name(), observation, tracked.plain);
      (observation.steps.empty() ? tracked.plain : tracked.quantized) = stored;
      if (!observation.steps.empty()) tracked.quantizer = &observation;
    }
  }

  void step(const Node& node) {
    std::vector<Versions> inputs;
    for (const Value& input : node.inputs()) {
      if (!input || input.constant()) {
        const Tensor tensor = input ? input.constant() : Tensor();
        inputs.push_back({tensor, tensor, tensor});
        continue;
      }
      Tracked& tracked = tracked_[index_of(input)];
      inputs.push_back(tracked.seen_by(node));
      if (--tracked.readers_left == 0) tracked = {};
    }
    const std::string stored_by = most_rounded(inputs);
    std::set<std::string> products;
    for (const Versions& input : inputs) products.insert(input.products.begin(), input.products.end());
    if (node.op().starts_with("Conv") || node.op().starts_with("MatMul")) products.insert(node.name());
    auto local = std::async([&] { return evaluate_other(node, inputs, &Versions::local); });
    auto rounded = std::async([&] { return evaluate_other(node, inputs, &Versions::rounded); });
    const std::vector<Tensor> exact =
        with_context(describe(node), [&] { return evaluate_on(node, inputs, &Versions::exact); });
    const std::vector<Tensor> locals = local.get();
    const std::vector<Tensor> roundeds = rounded.get();
    for (size_t i = 0; i < exact.size(); ++i) {
      const auto or_exact = [&](const std::vector<Tensor>& others) {
        return !others.empty() && others[i].shape() == exact[i].shape() ? others[i] : exact[i];
      };
      define(node.output(i), {exact[i], or_exact(locals), or_exact(roundeds), stored_by, products});
    }
  }

  const Tensor& exact(const Value& value) const {
    return value.constant() ? value.constant() : tracked_[index_of(value)].plain.exact;
  }

  std::vector<LayerError> layers() const {
    std::vector<LayerError> result;
    result.reserve(rows_.size());
    for (const auto& [order, row] : rows_) result.push_back(row);
    return result;
  }

 private:
  static std::vector<Tensor> evaluate_on(const Node& node, const std::vector<Versions>& inputs,
                                         Tensor Versions::*version) {
    std::vector<Tensor> tensors;
    tensors.reserve(inputs.size());
    for (const Versions& input : inputs) tensors.push_back(input.*version);
    return evaluate(definition(node), node.attributes(), tensors);
  }

  /// Nothing if the exact results are to serve.
  static std::vector<Tensor> evaluate_other(const Node& node, const std::vector<Versions>& inputs,
                                            Tensor Versions::*version) {
    if (std::ranges::all_of(inputs, [&](const Versions& x) { return (x.*version).data() == x.exact.data(); }))
      return {};
    try {
      return evaluate_on(node, inputs, version);
    } catch (const Error&) {
      return {};  // Indices and sizes that come from inexact values need not fit the exact tensors.
    }
  }

  /// Adds the row of a stored tensor, and returns what its readers get.
  Versions measure(const std::string& name, const Observation& observation, const Versions& before) {
    Versions after{before.exact, observation.values(), observation.rounded(before.exact), observation.layer.name};
    const bool is_half = observation.stored.dtype() == DType::float16;
    const bool limited = is_half || (observation.steps.empty() && stands_for_fp16_(observation.layer));

    LayerError row{.layer = observation.layer, .tensor = name};
    std::ranges::remove_copy(before.products, std::back_inserter(row.fused_with), row.layer.name);
    const auto exact = before.exact.values<float>();
    const auto local = before.local.values<float>();
    const auto rounded = before.rounded.values<float>();
    const auto got = std::as_const(after.local).values<float>();
    Tensor alone = before.exact.clone();
    const std::span<float> unmixed = alone.values<float>();
    double made = 0;
    double handed = 0;
    bool poisoned = false;
    for (size_t i = 0; i < exact.size(); ++i) {
      if (!std::isfinite(exact[i])) continue;
      const bool lost = !std::isfinite(got[i]) && std::isfinite(local[i]);
      row.overflows += lost || (limited && std::abs(exact[i]) >= kHalfOverflow);
      poisoned = poisoned || !std::isfinite(local[i]) || !std::isfinite(rounded[i]);
      unmixed[i] = rounded[i] + (got[i] - local[i]);
      made += std::pow(double{got[i]} - local[i], 2);
      handed += std::pow(double{rounded[i]} - exact[i], 2);
    }
    row.own = poisoned ? std::numeric_limits<double>::quiet_NaN() : error_of(alone, before.exact);
    row.accumulated = error_of(after.local, before.exact);
    if (handed > made && before.stored_by != row.layer.name) row.rounded_by = before.stored_by;
    rows_[observation.order] = std::move(row);
    return after;
  }

  Uses uses_;
  const ObservedRun& run_;
  std::function<bool(const LayerInfo&)> stands_for_fp16_;
  std::vector<Tracked> tracked_;
  std::map<size_t, LayerError> rows_;
};

}  // namespace

std::vector<LayerError> Comparison::worst(size_t count) const {
  std::vector<LayerError> ranked = layers;
  std::erase_if(ranked, [](const LayerError& row) { return row.overflows == 0 && !(row.own > 0); });
  std::ranges::stable_sort(ranked, std::greater(), [](const LayerError& row) {
    return row.overflows > 0 ? std::pair(true, 0.0) : std::pair(false, row.own);
  });
  ranked.resize(std::min(count, ranked.size()));
  return ranked;
}

Comparison compare(const Graph& reference, const Engine& engine, const TensorMap& inputs,
                   const ContextOptions& options) {
  const ObservedRun run = observe(engine, inputs, options);
  const bool fp16_as_fp32 = options.precision.value_or(engine.options().precision) != Precision::fp32 &&
                            options.device.kind != DeviceKind::cuda;
  const Graph graph = remove_dead_nodes(reference);
  Walk walk(graph, run, [&](const LayerInfo& layer) {
    return fp16_as_fp32 && std::ranges::count(engine.options().fp32_layers, layer.name) == 0;
  });

  for (const Value& input : graph.inputs()) {
    const auto found = inputs.find(input.name());
    INGOT_CHECK(found != inputs.end(), invalid_argument, "the reference has an input '{}' that the engine lacks",
                input.name());
    walk.define(input, {found->second, found->second, found->second});
  }
  const std::vector<Node> nodes = graph.nodes();
  for (const Node& node : nodes) {
    walk.step(node);
    report_progress("comparing", index_of(node) + 1, std::ssize(nodes));
  }

  Comparison result{walk.layers()};
  for (const Value& output : graph.outputs()) {
    const auto found = run.outputs.find(output.name());
    INGOT_CHECK(found != run.outputs.end(), invalid_argument, "the reference has an output '{}' that the engine lacks",
                output.name());
    result.outputs[output.name()] = error_of(found->second, walk.exact(output));
  }
  return result;
}

}  // namespace ingot
