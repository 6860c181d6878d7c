#include "cpu/harness.h"
#include "cpu/table.h"
#include "passes/passes.h"
#include "runtime/decompose.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace ingot::test {
namespace {

Tensor guarded_tensor(DType dtype, const Shape& shape, bool guard_end) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const auto bytes = static_cast<int64_t>(element_count(shape) * size_of(dtype));
  const int64_t usable = round_up(bytes, page);
  auto* block = static_cast<char*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(block + page, usable, PROT_READ | PROT_WRITE);
  std::memset(block + page, 0xff, usable);
  const std::shared_ptr<void> owner(block, [=](void* start) { munmap(start, usable + 2 * page); });
  return Tensor::wrap(dtype, shape, block + page + (guard_end ? usable - bytes : 0), owner);
}

}  // namespace

std::vector<cpu::Target> cpu_targets() {
  std::vector<cpu::Target> targets;
  for (const cpu::Isa isa : cpu::supported_isas()) {
    const bool has_spare_adders = isa != cpu::Isa::avx512_vnni;
    targets.push_back({.isa = isa, .caches = {48 << 10, 1 << 20}, .has_spare_adders = has_spare_adders});
    targets.push_back({.isa = isa, .caches = {4 << 10, 32 << 10}, .threads = 3, .has_spare_adders = has_spare_adders});
  }
  return targets;
}

std::vector<Tensor> run_guarded(const std::shared_ptr<const cpu::CpuSegment>& segment,
                                const std::vector<Tensor>& inputs, const std::vector<Tensor>& like_outputs,
                                bool guard_ends) {
  std::vector<Tensor> tensors;
  for (const Tensor& input : inputs) {
    std::memcpy(tensors.emplace_back(guarded_tensor(input.dtype(), input.shape(), guard_ends)).data(), input.data(),
                input.bytes());
  }
  for (const Tensor& like : like_outputs) tensors.push_back(guarded_tensor(like.dtype(), like.shape(), guard_ends));
  std::vector<Binding> bindings;
  bindings.reserve(tensors.size());
  for (Tensor& tensor : tensors) bindings.push_back({tensor.data()});
  cpu::make_cpu_worker({.units = segment->threads})
      ->run(segment, std::span(bindings).first(inputs.size()), std::span(bindings).subspan(inputs.size()), nullptr);
  return {tensors.begin() + std::ssize(inputs), tensors.end()};
}

testing::AssertionResult runs_right(const Value& result, const Expected& expected) {
  Graph graph = result.graph();
  graph.output(result);
  std::vector<Tensor> inputs = expected.inputs;
  for (size_t i = inputs.size(); i < graph.inputs().size(); ++i) {
    inputs.push_back(random_tensor(graph.inputs()[i].shape(), i + 1, graph.inputs()[i].dtype()));
  }
  const std::vector<Tensor> want = interpret(graph, inputs);
  std::string all_kernels;
  for (cpu::Target target : cpu_targets()) {
    if (expected.precision == Precision::bf16 && !cpu::has_bf16(target.isa)) continue;
    target.precision = expected.precision;
    ConstantCache cache;
    const auto segment = std::make_shared<cpu::CpuSegment>(
        decompose(recognize_composites(graph), cpu::has_kernel, cache), target, cache);
    if (expected.adjust) expected.adjust(*segment, target);
    segment->finish();
    std::string kernels;
    for (const cpu::StepPtr& step : segment->steps) kernels += " [" + step->kernel + "]";
    all_kernels += kernels;
    const std::vector<Tensor> got = run_guarded(segment, inputs, want, true);
    const std::vector<Tensor> again = run_guarded(segment, inputs, want, false);
    for (size_t i = 0; i < want.size(); ++i) {
      testing::AssertionResult close = is_close(got[i], want[i], expected.tolerance);
      if (close && std::memcmp(got[i].data(), again[i].data(), got[i].bytes()) != 0) {
        close = testing::AssertionFailure() << "two runs differ";
      }
      if (!close)
        return close << "\noutput " << i << ", " << to_string(target.isa) << ", " << target.threads
                     << " threads:" << kernels;
    }
  }
  const auto has = [&](const std::string& name) { return all_kernels.find(name) != std::string::npos; };
  if (has(expected.kernel) && (expected.allows_reference || !has("reference"))) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected " << expected.kernel << ", got" << all_kernels;
}

std::function<void(cpu::CpuSegment&, const cpu::Target&)> forced_winograd(const cpu::WinogradPlan& plan) {
  return [plan](cpu::CpuSegment& segment, const cpu::Target& target) {
    ConstantCache cache;
    const cpu::StepContext context{segment.schedule, segment.memory, target, cache, segment.weights};
    const Layer& layer = segment.schedule.layers[0];
    segment.steps[0] = layer.get<work::Product>().integer
                           ? cpu::make_integer_winograd_step(context, layer, plan)
                           : cpu::make_float_winograd_step(context, layer, plan, std::nullopt);
    segment.measure_scratch();
  };
}

Value random_constant(const Value& beside, const Shape& shape, DType dtype, double scale) {
  return beside.graph().constant(random_tensor(shape, 100 + value_count(beside.graph()), dtype, scale));
}

Value ConvCase::build() const {
  const Value x = channels_first(new_input(input));
  const Value weights = random_constant(x, weight_shape());
  return add_op(Op::Conv, {x, weights, random_constant(x, {outputs})}, attributes());
}

}  // namespace ingot::test
