#include <algorithm>

#include "base/error.h"
#include "runtime/context_access.h"
#include "runtime/context_state.h"

namespace ingot {
namespace {

using Call = detail::ContextState::Call;

constexpr int kMostThreads = 4096;

Slice whole_device(const ContextOptions& options) {
  INGOT_CHECK(options.threads >= 0 && options.threads <= kMostThreads, invalid_argument,
              "{} is not a number of threads between 0 and {}", options.threads, kMostThreads);
  const bool chosen = options.device.kind == DeviceKind::cpu && options.threads > 0;
  return {options.device, chosen ? options.threads : device_info(options.device).cores};
}

}  // namespace

std::string_view to_string(Tier tier) {
  return tier == Tier::tuned ? "tuned" : tier == Tier::general ? "general" : "reference";
}

Context::Context(const Engine& engine, const ContextOptions& options)
    : Context(detail::ContextAccess::on_slice(engine, options, whole_device(options))) {}
Context::Context(std::unique_ptr<detail::ContextState> state) : state_(std::move(state)) {}
Context::Context(Context&&) noexcept = default;

Context& Context::operator=(Context&& other) noexcept {
  Context replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

Context::~Context() {
  if (state_ && !state_->is_sound()) renew(state_);
}

void Context::bind(std::string_view name, const Tensor& tensor) { Call(state_)->bind(name, Held(tensor)); }

void Context::bind(std::string_view name, const DeviceBuffer& buffer) {
  Call(state_)->bind(name, Held(buffer.dtype, buffer.shape, buffer.data));
}

void Context::bind_allocator(std::string_view output, std::function<DeviceBuffer(const Shape&)> allocate) {
  Call(state_)->bind_allocator(output, std::move(allocate));
}

void Context::feed_back(std::string_view output, std::string_view input) { Call(state_)->feed_back(output, input); }
void Context::release_scratch() { Call(state_)->release_scratch(); }

void Context::clear_bindings() {
  if (state_->is_sound()) Call(state_)->clear_bindings();
}

TensorMap Context::run(const TensorMap& inputs) { return Call(state_)->run(inputs); }
void Context::run() { Call(state_)->run(Watch()); }
void Context::enqueue(void* cuda_stream) { Call(state_)->enqueue(cuda_stream); }
void Context::synchronize() { Call(state_)->synchronize(); }
Shape Context::output_shape(std::string_view name) { return Call(state_)->output_shape(name); }
Tensor Context::pinned_tensor(DType dtype, const Shape& shape) { return Call(state_)->pinned_tensor(dtype, shape); }
PlanInfo Context::prepare(const std::map<std::string, Shape>& shapes) { return Call(state_)->prepare(shapes); }
double Context::time_on_device_ms() { return Call(state_)->time_ms(); }
const Engine& Context::engine() const { return state_->engine(); }
Tensor Context::output(std::string_view name) const { return state_->output(name); }

std::vector<LayerInfo> Context::profile(int runs) {
  INGOT_CHECK(runs > 0, invalid_argument, "a profile needs at least one run");
  std::vector<std::vector<LayerInfo>> all(runs);
  for (std::vector<LayerInfo>& layers : all) Call(state_)->run(Watch{.layers = &layers});
  std::vector<LayerInfo> medians = all[0];
  for (size_t i = 0; i < medians.size(); ++i) {
    std::vector<double> times;
    for (const std::vector<LayerInfo>& layers : all) {
      if (i < layers.size()) times.push_back(layers[i].milliseconds);
    }
    std::sort(times.begin(), times.end());
    medians[i].milliseconds = times[times.size() / 2];
  }
  return medians;
}

Context detail::ContextAccess::on_slice(const Engine& engine, const ContextOptions& options, const Slice& slice) {
  return Context(std::make_unique<ContextState>(engine, options, slice));
}

Context detail::ContextAccess::quiet(const Engine& engine, const ContextOptions& options) {
  Context context(engine, options);
  context.state_->keep_quiet();
  return context;
}

void detail::ContextAccess::run(Context& context, const Probe& probe) {
  Call(context.state_)->run(Watch{.probe = &probe});
}

}  // namespace ingot
