// The search for the layers to keep in FP32. Layers are ranked by their own errors; bisection finds how many from the
// top are enough, and then each of those is tried without.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "ingot/compare.h"
#include "quant/error_sum.h"
#include "runtime/context_access.h"

namespace ingot {
namespace {

using LayerNames = std::vector<std::string>;

/// The search runs on a sample that it keeps in memory, and only its result is checked on all the data.
constexpr size_t kMostSampleBatches = 32;
constexpr size_t kMostSampleBytes = size_t{32} << 20;
constexpr std::string_view kSearchTask = "choosing FP32 layers";

struct Case {
  TensorMap inputs;
  TensorMap outputs;  ///< In FP32.
};

/// The error of the worst output, over any number of runs.
class OutputErrors {
 public:
  void add(const TensorMap& got, const TensorMap& want) {
    for (const auto& [name, tensor] : want) {
      INGOT_CHECK(got.contains(name), invalid_argument, "the reference has an output '{}' that the engine lacks", name);
      sums_[name].add(got.at(name), tensor);
    }
  }
  double worst() const {
    double most = 0;
    for (const auto& [name, sum] : sums_) most = std::max(most, sum.value());
    return most;
  }

 private:
  std::map<std::string, ErrorSum> sums_;
};

LayerNames joined(LayerNames names, std::span<const std::string> more) {
  names.insert(names.end(), more.begin(), more.end());
  return names;
}

ContextOptions untuned(ContextOptions options, std::optional<Precision> precision) {
  options.precision = precision;
  options.tune = false;
  return options;
}

class PinSearch {
 public:
  PinSearch(const Graph& reference, const std::function<Engine(const LayerNames&)>& build,
            const std::function<Batches()>& open_batches, const ContextOptions& options)
      : reference_(reference),
        build_(build),
        open_batches_(open_batches),
        options_(untuned(options, options.precision)),
        exact_(Engine(reference), untuned(options, Precision::fp32)) {}

  PinnedLayers run(double max_error) {
    PinnedLayers result{{}, error_on_all({})};
    const Comparison comparison = pin_overflows(result.names);
    const LayerNames overflowing = result.names;
    if (!overflowing.empty()) result.error = error_on_all(overflowing);

    const LayerNames candidates = rank(comparison, overflowing);
    for (double target = max_error; result.error > max_error; target *= 0.9 * max_error / result.error) {
      const std::optional<LayerNames> chosen = choose(overflowing, candidates, target);
      result.names = chosen.value_or(joined(overflowing, candidates));
      result.error = error_on_all(result.names);
      INGOT_CHECK(result.error <= max_error || (chosen && target > 0), invalid_argument,
                  "an error of {:g} cannot be met: it is {:.3g} with every layer in FP32", max_error, result.error);
    }
    report_progress(kSearchTask, trials_, trials_);
    return result;
  }

 private:
  Context make_context(const LayerNames& names) {
    report_progress(kSearchTask, trials_++, 0);
    return detail::ContextAccess::quiet(build_(names), options_);
  }

  /// Also takes the sample: the first batches, and the worst.
  double error_on_all(const LayerNames& names) {
    Context context = make_context(names);
    const Batches batches = open_batches_();
    INGOT_CHECK(batches.next, invalid_argument, "the search needs a source of batches");
    sample_.clear();
    size_t bytes = 0;
    double worst = -1;
    bool worst_is_kept = false;
    OutputErrors all;
    while (std::optional<TensorMap> inputs = batches.next()) {
      const TensorMap want = exact_.run(*inputs);
      const TensorMap got = context.run(*inputs);
      OutputErrors own;
      own.add(got, want);
      all.add(got, want);
      const bool keep = sample_.size() < kMostSampleBatches && bytes < kMostSampleBytes;
      if (!keep && own.worst() <= worst) continue;
      for (auto& [name, tensor] : *inputs) bytes += (tensor = tensor.clone()).bytes();
      for (const auto& [name, tensor] : want) bytes += tensor.bytes();
      if (keep) sample_.push_back({*inputs, want});
      if (own.worst() > worst)
        std::tie(worst, worst_, worst_is_kept) = std::tuple(own.worst(), Case{*inputs, want}, keep);
    }
    INGOT_CHECK(!sample_.empty(), invalid_argument, "there are no batches to measure the error on");
    if (!worst_is_kept) sample_.push_back(worst_);
    return all.worst();
  }

  double error_on_sample(const LayerNames& names) {
    Context context = make_context(names);
    OutputErrors errors;
    for (const Case& sample : sample_) errors.add(context.run(sample.inputs), sample.outputs);
    return errors.worst();
  }

  /// One overflow hides those after it, so this goes on until no new one shows. Returns the last comparison.
  Comparison pin_overflows(LayerNames& names) {
    while (true) {
      Comparison comparison = compare(reference_, build_(names), worst_.inputs, options_);
      const size_t before = names.size();
      for (const LayerError& row : comparison.layers) {
        if (row.overflows > 0 && std::ranges::count(names, row.overflows_in) == 0) names.push_back(row.overflows_in);
      }
      if (names.size() == before) return comparison;
    }
  }

  /// Every layer that is not yet pinned, worst first.
  LayerNames rank(const Comparison& comparison, const LayerNames& pinned) const {
    std::set<std::string> unranked;
    const std::vector<Node> nodes = exact_.engine().graph().nodes();
    for (const Node& node : nodes) unranked.insert(node.name());
    for (const std::string& name : pinned) unranked.erase(name);
    LayerNames names;
    const auto add = [&](const std::string& name) {
      if (unranked.erase(name) > 0) names.push_back(name);
    };
    for (const LayerError& row : comparison.worst(comparison.layers.size())) {
      add(row.layer.name);
      for (const std::string& name : row.fused_with) add(name);
    }
    for (const Node& node : nodes) add(node.name());
    return names;
  }

  /// Nothing if even all the candidates are not enough.
  std::optional<LayerNames> choose(const LayerNames& pinned, std::span<const std::string> candidates, double target) {
    const auto meets = [&](std::span<const std::string> names) {
      return error_on_sample(joined(pinned, names)) <= target;
    };
    size_t too_few = 0;
    size_t enough = std::min<size_t>(1, candidates.size());
    while (!meets(candidates.first(enough))) {
      if (enough == candidates.size()) return std::nullopt;
      too_few = enough;
      enough = std::min(2 * enough, candidates.size());
    }
    while (enough - too_few > 1) {
      const size_t middle = (too_few + enough) / 2;
      (meets(candidates.first(middle)) ? enough : too_few) = middle;
    }

    // The last is known to be needed.
    LayerNames kept(candidates.begin(), candidates.begin() + static_cast<std::ptrdiff_t>(enough));
    for (std::ptrdiff_t i = std::ssize(kept) - 2; i >= 0; --i) {
      LayerNames fewer = kept;
      fewer.erase(fewer.begin() + i);
      if (meets(fewer)) kept = std::move(fewer);
    }
    return joined(pinned, kept);
  }

  const Graph& reference_;
  const std::function<Engine(const LayerNames&)>& build_;
  const std::function<Batches()>& open_batches_;
  ContextOptions options_;
  Context exact_;
  std::vector<Case> sample_;
  Case worst_;
  int64_t trials_ = 0;
};

}  // namespace

PinnedLayers pin_layers(const Graph& reference, const std::function<Engine(const LayerNames&)>& build,
                        const std::function<Batches()>& open_batches, double max_error, const ContextOptions& options) {
  INGOT_CHECK(max_error > 0 && std::isfinite(max_error), invalid_argument, "the largest error must be above 0, not {}",
              max_error);
  INGOT_CHECK(build && open_batches, invalid_argument, "the search needs a way to build engines and to open the data");
  return PinSearch(reference, build, open_batches, options).run(max_error);
}

}  // namespace ingot
