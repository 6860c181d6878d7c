#include "quant/calibration.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "passes/passes.h"
#include "quant/fingerprint.h"
#include "quant/observe.h"
#include "quant/sample.h"
#include "runtime/context_access.h"

namespace ingot {

using detail::CalibrationData;

namespace {

/// Makes an output of each tensor that may become 8-bit.
std::map<std::string, StatisticsGatherer> watch_tensors(Graph& graph) {
  const Placement placement(graph);
  std::map<std::string, StatisticsGatherer> watched;
  for (const ScaleGroup& group : placement.groups()) {
    for (const Value& tensor : group.members)
      watched.emplace(graph.output(tensor).name(), StatisticsGatherer(placement.channel_axis(tensor)));
  }
  return watched;
}

void run_batch(Context& context, const TensorMap& batch) {
  bind_inputs(context, batch);
  for (const auto& entry : batch) {
    with_context(fmt::format("input '{}'", entry.first), [&] { check_finite(entry.second); });
  }
  context.run();
}

CalibrationData parse_cache(const Bytes& text) {
  return detail::is_native_cache(text.text()) ? detail::parse_native_cache(text.text())
                                              : detail::parse_tensorrt_cache(text.text());
}

}  // namespace

Calibration Calibration::measure(const Graph& graph, const Batches& batches, const ContextOptions& options) {
  INGOT_CHECK(batches.next, invalid_argument, "calibration needs a source of batches");
  Graph watched_graph = simplify(graph);
  std::map<std::string, StatisticsGatherer> watched = watch_tensors(watched_graph);
  ContextOptions in_fp32 = options;
  in_fp32.precision = Precision::fp32;
  in_fp32.tune = false;
  Context context = detail::ContextAccess::quiet(Engine(watched_graph), in_fp32);

  auto data = std::make_shared<CalibrationData>();
  // Checks run many forms of the network for a moment each, which a GPU would have to compile.
  auto samples = std::make_shared<detail::Samples>(detail::Samples{graph.clone(), {}, {.threads = options.threads}});
  BatchSampler sampler;
  constexpr std::string_view kTask = "calibrating";
  int64_t done = 0;
  while (const std::optional<TensorMap> batch = batches.next()) {
    report_progress(kTask, done, batches.count > done ? batches.count : 0);
    with_context(fmt::format("calibration batch {}", done), [&] {
      run_batch(context, *batch);
      for (auto& entry : watched) {
        const Tensor tensor = context.output(entry.first);
        with_context(fmt::format("tensor '{}'", entry.first), [&] { entry.second.add(tensor); });
        samples->elements[entry.first] = std::max(samples->elements[entry.first], tensor.size());
        samples->largest_tensor_bytes = std::max(samples->largest_tensor_bytes, tensor.bytes());
      }
    });
    data->data_hash = chain_hash(data->data_hash, *batch);
    sampler.add(*batch);
    ++done;
  }
  INGOT_CHECK(done > 0, invalid_argument, "there are no batches to calibrate with");
  report_progress(kTask, done, done);

  samples->batches = sampler.batches();
  data->samples = std::move(samples);
  data->network = fingerprint(graph);
  for (const auto& [name, gatherer] : watched) data->tensors[name] = gatherer.result();
  return Calibration(std::move(data));
}

Calibration Calibration::load(const std::string& path) {
  const Bytes text = read_text(path);
  auto data = std::make_shared<CalibrationData>(with_context(path, [&] { return parse_cache(text); }));
  data->path = path;
  return Calibration(std::move(data));
}

Calibration Calibration::deserialize(std::span<const std::byte> bytes) {
  return Calibration(std::make_shared<CalibrationData>(parse_cache(decode_text({bytes, nullptr}))));
}

void Calibration::save(const std::string& path) const { write_file(path, serialize()); }

std::vector<std::byte> Calibration::serialize() const {
  if (data_->samples && !data_->choices()) quantize(data_->samples->graph, *this);
  const std::string text = data_->is_measured() ? detail::print_native_cache(*data_) : to_tensorrt();
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string Calibration::to_tensorrt(const QuantizeOptions& options) const {
  check_range_options(options);
  return detail::print_tensorrt_cache(*data_, options);
}

void Calibration::save_tensorrt(const std::string& path, const QuantizeOptions& options) const {
  const std::string text = to_tensorrt(options);
  write_file(path, std::as_bytes(std::span(text)));
}

bool Calibration::matches(const Graph& graph) const {
  if (data_->is_measured())
    return std::ranges::includes(data_->network,
                                 data_->data_hash == 0 ? format1_fingerprint(graph) : fingerprint(graph));
  // Unrelated networks often call their inputs and outputs the same, so one of the tensors between must be there.
  bool has_inner_tensor = false;
  const Uses uses(graph);
  for (const Node& node : graph.nodes()) {
    for (const Value& result : node.outputs()) {
      if (uses.is_output(result) || result.constant()) continue;
      if (data_->has(result.name())) return true;
      has_inner_tensor = true;
    }
  }
  return !has_inner_tensor && missing_tensors(graph).empty();
}

bool Calibration::stands_for(const Graph& graph, const Batches& batches, const QuantizeOptions& options) const {
  const std::shared_ptr<const detail::Choices> choices = data_->choices();
  if (!choices || choices->settings != detail::settings_hash(graph, options) || choices->max_error != options.max_error)
    return false;
  uint64_t hash = 0;
  while (const std::optional<TensorMap> batch = batches.next()) hash = chain_hash(hash, *batch);
  return hash == data_->data_hash;
}

bool Calibration::is_from_tensorrt() const { return !data_->is_measured(); }

std::vector<std::string> Calibration::missing_tensors(const Graph& graph) const {
  std::vector<std::string> missing;
  const Placement placement(simplify(graph));
  for (const ScaleGroup& group : placement.groups()) {
    if (std::ranges::any_of(group.members, [&](const Value& member) { return data_->has(member.name()); })) continue;
    for (const Value& tensor : group.deciding) missing.push_back(tensor.name());
  }
  return missing;
}

}  // namespace ingot
