// Walks the reference graph beside what the engine stored. Each tensor is computed three ways, which separates the
// error that a layer makes from the error that it is handed.
#include "ingot/compare.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "graph/rewriter.h"
#include "quant/error_sum.h"
#include "quant/fp16_parts.h"
#include "quant/observe.h"

namespace ingot {
namespace {

/// What has happened to a tensor since the engine last stored those that it comes from.
struct History {
  std::string stored_by;
  /// Convolutions and matrix products, by the graph's names. Every reader takes a copy, so they are counted.
  std::set<std::string_view, std::less<>, CountedAllocator<std::string_view>> products;
  int64_t overflows = 0;
  std::string overflows_in;

  /// The first is kept, since it is the cause of those that follow.
  void note_overflows(int64_t count, const std::string& layer) {
    if (overflows > 0 || count == 0) return;
    overflows = count;
    overflows_in = layer;
  }
};

struct Versions {
  Tensor exact;
  Tensor local;    ///< From the engine's own last stored tensors.
  Tensor rounded;  ///< From the exact values of those, rounded as they are stored.
  History history;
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

int64_t count_past_fp16(const Tensor& tensor) {
  constexpr float kRoundsToInfinity = 65520;
  if (tensor.dtype() != DType::float32) return 0;
  return std::ranges::count_if(tensor.values<float>(),
                               [](float x) { return std::isfinite(x) && std::abs(x) >= kRoundsToInfinity; });
}

std::vector<Tensor> evaluate_on(const Node& node, const std::vector<Versions>& inputs, Tensor Versions::*version) {
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const Versions& input : inputs) tensors.push_back(input.*version);
  return evaluate(definition(node), node.attributes(), tensors);
}

/// Nothing if the exact results are to serve.
std::vector<Tensor> evaluate_inexact(const Node& node, const std::vector<Versions>& inputs, Tensor Versions::*version) {
  if (std::ranges::all_of(inputs, [&](const Versions& x) { return (x.*version).data() == x.exact.data(); })) return {};
  try {
    return evaluate_on(node, inputs, version);
  } catch (const Error&) {
    return {};  // Indices and sizes that come from inexact values need not fit the exact tensors.
  }
}

/// The row of a tensor that the engine has stored as `stored`.
LayerError measure_layer(const LayerInfo& layer, const Tensor& stored, const Versions& tensor) {
  const auto exact = tensor.exact.values<float>();
  const auto local = tensor.local.values<float>();
  const auto rounded = tensor.rounded.values<float>();
  const auto got = stored.values<float>();
  Tensor alone = tensor.exact.clone();
  const std::span<float> unmixed = alone.values<float>();
  double made = 0;
  double handed = 0;
  int64_t lost = 0;
  bool is_poisoned = false;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (!std::isfinite(exact[i])) continue;
    lost += !std::isfinite(got[i]) && std::isfinite(local[i]);
    is_poisoned = is_poisoned || !std::isfinite(local[i]) || !std::isfinite(rounded[i]);
    unmixed[i] = rounded[i] + (got[i] - local[i]);
    made += std::pow(double{got[i]} - local[i], 2);
    handed += std::pow(double{rounded[i]} - exact[i], 2);
  }

  History history = tensor.history;
  if (!is_poisoned) history.note_overflows(lost, layer.name);
  LayerError row{.layer = layer,
                 .own = is_poisoned ? std::numeric_limits<double>::quiet_NaN() : error_of(alone, tensor.exact),
                 .accumulated = error_of(stored, tensor.exact),
                 .overflows = history.overflows,
                 .overflows_in = history.overflows_in};
  for (const std::string_view product : history.products) {
    if (product != layer.name) row.fused_with.emplace_back(product);
  }
  if (handed > made && history.stored_by != layer.name) row.rounded_by = history.stored_by;
  return row;
}

class Comparer {
 public:
  Comparer(const Graph& reference, const ObservedRun& run, Fp16Parts fp16)
      : uses_(reference), run_(run), fp16_(std::move(fp16)), tracked_(value_count(reference)) {}

  void define(const Value& value, const Versions& versions) {
    Tracked& tracked = tracked_[index_of(value)];
    tracked = {versions, {}, nullptr, uses_.readers(value).size() + size_t{uses_.is_output(value)}};
    if (const auto writer = fp16_.tensors.find(value.name()); writer != fp16_.tensors.end()) {
      tracked.plain.history.note_overflows(count_past_fp16(versions.exact), writer->second);
    }

    const auto found = run_.tensors.find(value.name());
    if (found == run_.tensors.end() || versions.exact.dtype() != DType::float32) return;
    for (const Observation& seen : found->second) {
      if (seen.stored.shape() != versions.exact.shape()) continue;
      const Versions stored{versions.exact, seen.values(), seen.rounded(versions.exact), {seen.layer.name}};
      LayerError& row = rows_[seen.order] = measure_layer(seen.layer, stored.local, tracked.plain);
      row.tensor = value.name();
      for (const std::string& name : row.fused_with) charge_.add(sizeof(std::string) + name.size());
      (seen.steps.empty() ? tracked.plain : tracked.quantized) = stored;
      if (!seen.steps.empty()) tracked.quantizer = &seen;
    }
  }

  void step(const Node& node) {
    const std::vector<Versions> inputs = take_inputs(node);
    auto local = std::async([&] { return evaluate_inexact(node, inputs, &Versions::local); });
    auto rounded = std::async([&] { return evaluate_inexact(node, inputs, &Versions::rounded); });
    const std::vector<Tensor> exact =
        with_context(describe(node), [&] { return evaluate_on(node, inputs, &Versions::exact); });
    const std::vector<Tensor> from_local = local.get();
    const std::vector<Tensor> from_rounded = rounded.get();
    const History history = history_after(node, inputs);
    for (size_t i = 0; i < exact.size(); ++i) {
      const auto or_exact = [&](const std::vector<Tensor>& others) {
        return !others.empty() && others[i].shape() == exact[i].shape() ? others[i] : exact[i];
      };
      define(node.output(i), {exact[i], or_exact(from_local), or_exact(from_rounded), history});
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
  /// Lets go of those that nothing else reads.
  std::vector<Versions> take_inputs(const Node& node) {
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
    return inputs;
  }

  /// Of the layers that stored the inputs, it keeps the one whose rounding has changed its input most.
  History history_after(const Node& node, const std::vector<Versions>& inputs) const {
    History history;
    double worst_rounding = -1;
    for (const Versions& input : inputs) {
      history.products.insert(input.history.products.begin(), input.history.products.end());
      history.note_overflows(input.history.overflows, input.history.overflows_in);
      if (input.history.stored_by.empty()) continue;
      if (const double rounding = error_of(input.rounded, input.exact); rounding > worst_rounding) {
        worst_rounding = rounding;
        history.stored_by = input.history.stored_by;
      }
    }
    if (!is_one_of(op_of(node), {Op::Conv, Op::ConvInteger, Op::ConvTranspose, Op::MatMul, Op::MatMulInteger}))
      return history;
    history.products.insert(node.name());
    if (fp16_.products.contains(node.name())) {
      history.note_overflows(count_past_fp16(inputs[0].exact) + count_past_fp16(inputs[1].exact), node.name());
    }
    return history;
  }

  Uses uses_;
  const ObservedRun& run_;
  Fp16Parts fp16_;
  std::vector<Tracked> tracked_;
  std::map<size_t, LayerError> rows_;
  MemoryCharge charge_;  ///< For the names that rows repeat.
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
  const Precision precision = options.precision.value_or(engine.options().precision);
  const bool has_fp32_range = precision == Precision::fp32 || precision == Precision::bf16;
  const Graph graph = remove_dead_nodes(reference);
  Comparer comparer(graph, run, has_fp32_range ? Fp16Parts() : fp16_parts(engine, inputs));

  for (const Value& input : graph.inputs()) {
    const auto found = inputs.find(input.name());
    INGOT_CHECK(found != inputs.end(), invalid_argument, "the reference has an input '{}' that the engine lacks",
                input.name());
    comparer.define(input, {found->second, found->second, found->second});
  }
  const std::vector<Node> nodes = graph.nodes();
  for (const Node& node : nodes) {
    comparer.step(node);
    report_progress("comparing", index_of(node) + 1, std::ssize(nodes));
  }

  Comparison result{comparer.layers()};
  for (const Value& output : graph.outputs()) {
    const auto found = run.outputs.find(output.name());
    INGOT_CHECK(found != run.outputs.end(), invalid_argument, "the reference has an output '{}' that the engine lacks",
                output.name());
    result.outputs[output.name()] = error_of(found->second, comparer.exact(output));
  }
  return result;
}

}  // namespace ingot
