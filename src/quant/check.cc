// The errors of layers add up like independent noise. So each layer is tried as the only integer one, on a few batches,
// and those with the most noise for their work go back to floating point until the whole is inside its bounds.
#include "quant/check.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "quant/bias.h"
#include "quant/judge.h"
#include "quant/sample.h"
#include "runtime/context_access.h"

namespace ingot {
namespace {

using detail::Choices;

/// FP32's results, for as many of the batches as fit in memory.
std::vector<TensorMap> exact_results(const Graph& graph, const detail::Samples& samples) {
  constexpr size_t kMostBytes = size_t{128} << 20;
  Context context = detail::ContextAccess::quiet(Engine(graph), samples.options);
  std::vector<TensorMap> results;
  for (size_t bytes = 0; results.size() < samples.batches.size() && bytes < kMostBytes;) {
    report_progress("running in FP32", std::ssize(results), std::ssize(samples.batches));
    bytes += bytes_of(results.emplace_back(context.run(samples.batches[results.size()])));
  }
  report_progress("running in FP32", 1, 1);
  return results;
}

struct Attempt {
  Choices choices;
  std::vector<Node> layers;
  std::vector<Finding> findings;

  const Finding& worst() const { return *std::ranges::max_element(findings, {}, &Finding::excess); }
};

/// The layers of one name.
struct Candidate {
  std::string name;
  double work = 0;             ///< What it would cost in floating point, in multiplications.
  std::vector<double> noises;  ///< By finding.
};

class Search {
 public:
  Search(const Graph& graph, const detail::CalibrationData& data, const QuantizeOptions& options)
      : samples_(*data.samples),
        quantizer_(graph, data, options),
        layers_(quantizer_.make({}).layers),
        judged_(with_judged_outputs(graph, layers_)),
        judge_(exact_results(judged_, samples_), options.max_error) {}

  Choices run() {
    // What follows a selection cannot be judged.
    std::vector<std::string> unjudged;
    for (const Node& layer : layers_) {
      if (!judged_.contains(layer.output().name())) unjudged.push_back(layer.name());
    }
    Attempt best = attempt({.float_layers = unjudged});
    if (best.worst().excess() > 1) {
      Attempt evened = attempt({.evens_dense_inputs = true, .float_layers = unjudged});
      if (spread(evened, best) < 0.95) best = std::move(evened);
    }
    std::vector<Candidate> candidates;
    if (best.worst().excess() > 1) candidates = try_each_layer(best);
    while (best.worst().excess() > 1 && !candidates.empty()) {
      Choices choices{.evens_dense_inputs = best.choices.evens_dense_inputs, .float_layers = best.choices.float_layers};
      give_up_layers(best, candidates, choices.float_layers);
      best = attempt(choices);
    }
    best.choices.result = summary(best);
    return best.choices;
  }

 private:
  std::vector<Finding> assess(const Graph& quantized, size_t batches) const {
    Graph judged = quantized.clone();
    judged.clear_outputs();
    for (const auto& [name, tensor] : judge_.example()) judged.output(judged.value(name));
    Context context = detail::ContextAccess::quiet(Engine(judged), samples_.options);
    return judge_.assess(context, std::span(samples_.batches).first(std::min(batches, judge_.batches())));
  }

  Attempt assess(Choices choices) {
    const Quantizer::Result quantized = quantizer_.make(choices);
    report_progress("checking", 0, 1);
    Attempt result{std::move(choices), quantized.layers, assess(quantized.graph, judge_.batches())};
    report_progress("checking", 1, 1);
    log_message(LogLevel::debug, fmt::format("{}; noise {:.3g}", summary(result), result.worst().noise));
    return result;
  }

  /// With the biases shifted, if the result is not yet far inside its bounds and that helps.
  Attempt attempt(Choices choices) {
    Attempt plain = assess(choices);
    if (!quantizer_.options().correct_bias || plain.worst().excess() < 0.75) return plain;
    if (!biases_)
      biases_.emplace(quantizer_.graph(), layers_, samples_.batches, samples_.largest_tensor_bytes, samples_.options);
    choices.shifts = biases_->shifts(quantizer_.make(choices));
    Attempt shifted = assess(std::move(choices));
    // Shifts that suit the background can move the few results that matter.
    const bool harms =
        shifted.worst().excess() > plain.worst().excess() && shifted.worst().measure != plain.worst().measure;
    return spread(shifted, plain) < 1 && !harms ? shifted : plain;
  }

  /// The noise of `attempt` over that of `other`, where that is furthest past its bound.
  static double spread(const Attempt& attempt, const Attempt& other) {
    return attempt.findings[&other.worst() - other.findings.data()].noise / other.worst().noise;
  }

  std::vector<Candidate> try_each_layer(const Attempt& all) {
    std::vector<Candidate> candidates;
    double total_work = 0;
    for (const Node& layer : all.layers) {
      auto found = std::ranges::find(candidates, layer.name(), &Candidate::name);
      if (found == candidates.end()) found = candidates.insert(found, {layer.name()});
      found->work += work_of(layer);
      total_work += work_of(layer);
    }
    // About half a minute of two cores, within limits.
    constexpr double kWorkForTrials = 1.5e12;
    const auto batches = static_cast<size_t>(
        std::clamp(kWorkForTrials / total_work / static_cast<double>(candidates.size()), 2.0, 12.0));
    for (Candidate& candidate : candidates) {
      Choices alone{.evens_dense_inputs = all.choices.evens_dense_inputs, .float_layers = all.choices.float_layers};
      for (const Candidate& other : candidates) {
        if (&other != &candidate) alone.float_layers.push_back(other.name);
      }
      for (const Finding& finding : assess(quantizer_.make(alone).graph, batches))
        candidate.noises.push_back(std::fmin(finding.noise, 1e30));
      log_message(LogLevel::debug,
                  fmt::format("'{}' alone: noise {:.3g}, work {:.1f}%", candidate.name,
                              candidate.noises[&all.worst() - all.findings.data()], 100 * candidate.work / total_work));
      report_progress("trying layers", &candidate - candidates.data() + 1, std::ssize(candidates));
    }
    return candidates;
  }

  /// Moving an element through memory and an epilogue takes about as long as some dozens of multiplications.
  double work_of(const Node& layer) const {
    constexpr double kWorkPerElement = 32;
    const Shape& weights = layer.input(1).shape();
    const auto inputs = static_cast<double>(samples_.elements.at(layer.input(0).name()));
    double pixels = inputs / static_cast<double>(weights[0]);
    if (op_of(layer) == Op::Conv) {
      pixels = inputs / static_cast<double>(weights[1] * attr::groups(layer));
      for (const int64_t stride : attr::strides(layer)) pixels /= static_cast<double>(stride);
    }
    return 1 + pixels * static_cast<double>(element_count(weights)) + kWorkPerElement * inputs;
  }

  /// Moves candidates to `float_layers`, at least one, until the worst finding is expected to be inside its bound.
  static void give_up_layers(const Attempt& last, std::vector<Candidate>& candidates,
                             std::vector<std::string>& float_layers) {
    const size_t finding = &last.worst() - last.findings.data();
    std::ranges::stable_sort(candidates, {},
                             [&](const Candidate& layer) { return layer.noises[finding] / layer.work; });
    const auto noise_left = [&] {
      double sum = 0;
      for (const Candidate& layer : candidates) sum += layer.noises[finding];
      return sum;
    };
    // A far miss is closed in steps, since errors that large no longer add up.
    const double target = noise_left() * std::max(0.9 / std::pow(last.worst().excess(), 2), 0.1);
    do {
      float_layers.push_back(candidates.back().name);
      candidates.pop_back();
    } while (!candidates.empty() && noise_left() >= target);
  }

  std::string summary(const Attempt& attempt) const {
    const Finding& worst = attempt.worst();
    return fmt::format("{} of {} layers are INT8; against FP32 on {} batches, the {} in '{}' is {:.2g} (bound {:g})",
                       attempt.layers.size(), layers_.size(), judge_.batches(), worst.measure, worst.tensor,
                       worst.error, worst.bound);
  }

  const detail::Samples& samples_;
  Quantizer quantizer_;
  std::vector<Node> layers_;
  Graph judged_;
  Judge judge_;
  std::optional<BiasCorrector> biases_;
};

}  // namespace

Choices make_choices(const Graph& graph, const detail::CalibrationData& data, const QuantizeOptions& options) {
  return Search(graph, data, options).run();
}

}  // namespace ingot
