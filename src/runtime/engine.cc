#include <set>

#include "base/error.h"
#include "base/log.h"
#include "graph/rewriter.h"
#include "ingot/interrupt.h"
#include "ingot/quantize.h"
#include "passes/passes.h"
#include "runtime/engine_state.h"
#include "runtime/stowing.h"

namespace ingot {

using detail::EngineState;

namespace {

std::shared_ptr<EngineState> build_state(const Graph& graph, const EngineOptions& options) {
  INGOT_CHECK(!graph.outputs().empty(), invalid_argument, "the graph has no outputs; mark one with Graph::output");
  detail::check_precision(graph, options.precision);
  std::set<std::string> layers;
  for (const Node& node : graph.nodes()) layers.insert(node.name());
  for (const std::string& name : options.fp32_layers) {
    INGOT_CHECK(layers.contains(name), invalid_argument, "there is no layer called '{}' to keep in FP32", name);
  }
  return std::make_shared<EngineState>(EngineImage{options.optimize ? simplify(graph) : graph.clone(), options});
}

std::shared_ptr<EngineState> read_state(const Bytes& file, const LoadOptions& options) {
  EngineImage image = read_engine(file);
  if (!options.use_cached_code) image.caches.clear();
  return std::make_shared<EngineState>(std::move(image));
}

bool is_out_of_reach(const Planner& planner) { return planner.device().kind == DeviceKind::cuda && is_gpu_inherited(); }

}  // namespace

void detail::check_precision(const Graph& graph, Precision precision) {
  INGOT_CHECK(precision != Precision::int8 || is_quantized(graph), invalid_argument,
              "INT8 needs a quantised model, and this one is not: calibrate it first");
}

detail::Ports::Ports(const std::vector<Value>& values) {
  for (const Value& value : values) {
    positions_.emplace(value.name(), list_.size());
    list_.push_back({value.name(), value.dtype(), type_of(value).shape.value_or(Shape()), value.has_shape()});
  }
}

size_t detail::Ports::position(std::string_view name) const {
  const auto found = positions_.find(name);
  return found == positions_.end() ? list_.size() : found->second;
}

EngineState::EngineState(EngineImage image)
    : image_(std::move(image)), inputs_(graph().inputs()), outputs_(graph().outputs()) {}

EngineState::~EngineState() {
  for (auto& [name, planner] : planners_) {
    if (is_out_of_reach(*planner)) renew(planner);
  }
}

Graph EngineState::graph() const {
  const std::lock_guard changing(changing_);
  return image_.graph;
}

Planner& EngineState::planner(const Device& device) {
  check_not_inherited(device.kind);
  const std::lock_guard making(making_);
  const std::string name = to_string(device);
  if (const auto found = planners_.find(name); found != planners_.end()) return *found->second;
  std::unique_ptr<Backend> backend = driver_for(device.kind).make_backend(device.index);
  if (const auto cache = image_.caches.find(backend->cache_key()); cache != image_.caches.end()) {
    try {
      backend->load_cache(cache->second);
    } catch (const Error& error) {
      check_interrupt();
      log_message(LogLevel::warning, fmt::format("the engine's cache for {} is rebuilt: {}", name, error.what()));
      backend = driver_for(device.kind).make_backend(device.index);
    }
  }
  auto made = std::make_unique<Planner>(device, std::move(backend));
  const std::lock_guard changing(changing_);
  return *planners_.emplace(name, std::move(made)).first->second;
}

std::shared_ptr<const Program> EngineState::program(Planner& planner, const PlanOptions& plan) {
  const std::lock_guard making(making_);
  const DeviceKind kind = planner.device().kind;
  const Precision precision = plan.precision;
  const bool fuse = kind != DeviceKind::reference && options().optimize;
  const bool in_halves = fuse && kind == DeviceKind::cuda &&
                         (precision == Precision::fp16 || precision == Precision::bf16) && is_quantized(graph());
  std::shared_ptr<const Program>& program = !fuse ? plain_program_ : in_halves ? half_program_ : fused_program_;
  if (program) return program;
  Graph source = in_halves ? skip_dynamic_quantization(graph()) : graph();
  if (options().optimize) source = define_empty_phases(source);
  if (fuse) {
    source = recognize_composites(fuse_integer(drop_size_arithmetic(source)), options().fp32_layers);
    stow_dense_weights(planner.backend(), plan, source, graph(), [&](Graph model) {
      const std::lock_guard changing(changing_);
      std::swap(image_.graph, model);
    });
  }
  auto made = std::make_shared<Program>(source);
  check_interrupt();
  const std::lock_guard changing(changing_);
  return program = std::move(made);
}

EngineImage EngineState::image() {
  const std::lock_guard making(making_);
  EngineImage image = image_;
  for (const auto& [name, planner] : planners_) {
    if (is_out_of_reach(*planner)) continue;
    const std::vector<std::byte> cache = planner->save_cache();
    if (!cache.empty()) image.caches[planner->backend().cache_key()] = copy_bytes(cache);
  }
  return image;
}

Engine::Engine(const Graph& graph, const EngineOptions& options) : state_(build_state(graph, options)) {}

Engine Engine::load(const std::string& path, const LoadOptions& options) {
  const Bytes file = read_file(path);
  return Engine(with_context(path, [&] { return read_state(file, options); }));
}

Engine Engine::deserialize(std::span<const std::byte> bytes, const LoadOptions& options) {
  return Engine(read_state(copy_bytes(bytes), options));
}

void Engine::save(const std::string& path) const {
  AtomicFile file(path);
  write_engine(state_->image(), [&](std::span<const std::byte> piece) { file.write(piece); });
  file.commit();
}

std::vector<std::byte> Engine::serialize() const {
  std::vector<std::byte> bytes;
  write_engine(state_->image(),
               [&](std::span<const std::byte> piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  return bytes;
}

const std::vector<Port>& Engine::inputs() const { return state_->inputs().list(); }
const std::vector<Port>& Engine::outputs() const { return state_->outputs().list(); }
const EngineOptions& Engine::options() const { return state_->options(); }
const Metadata& Engine::metadata() const { return state_->graph().metadata(); }
Graph Engine::graph() const { return state_->graph().clone(); }

}  // namespace ingot
