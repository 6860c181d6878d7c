#include "cuda/device/executable.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "cuda/device/parallel.h"
#include "cuda/steps/expression_code.h"

namespace ingot::cuda {
namespace {

Owned upload(const Gpu& gpu, const Tensor& tensor) {
  const ContextScope scope(gpu.context());
  Owned memory = gpu.allocate(tensor.bytes());
  const Owned stream = make_stream(gpu);
  check(api().copy(memory.get(), tensor.data(), tensor.bytes(), stream.get()), "copy weights to the GPU");
  check(api().synchronize_stream(stream.get()), "copy weights to the GPU");
  return memory;
}

void encode_tensor_map(std::byte* map, const TensorMapSpec& spec, void* data) {
  constexpr int kPromoteTo128Bytes = 2;
  const int type = spec.element_bytes == 1   ? 0
                   : spec.element_bytes == 2 ? 6
                                             : 11;  // uint8, either 16-bit type, or rounded to TF32
  const int swizzle = spec.box_bytes == 32 ? 1 : spec.box_bytes == 64 ? 2 : 3;
  const unsigned box[] = {spec.box_bytes / spec.element_bytes, spec.box_rows, std::max(spec.box_lines, 1U), 1, 1};
  const auto rank = static_cast<unsigned>(spec.sizes.size());
  check(spec.lower.empty() ? api().encode_tiled(map, type, rank, data, spec.sizes.data(), spec.stride_bytes.data(), box,
                                                spec.steps.data(), 0, swizzle, kPromoteTo128Bytes, 0)
                           : api().encode_im2col(map, type, rank, data, spec.sizes.data(), spec.stride_bytes.data(),
                                                 spec.lower.data(), spec.upper.data(), box[0], box[1],
                                                 spec.steps.data(), 0, swizzle, kPromoteTo128Bytes, 0),
        "describe a tensor to the GPU's copy engine");
  // Drivers up to CUDA 13.1 set a bit that makes the engine fault near the end of a tensor below 128 KiB.
  uint64_t bytes = spec.sizes[0] * spec.element_bytes;
  for (size_t axis = 1; axis < rank; ++axis) bytes += (spec.sizes[axis] - 1) * spec.stride_bytes[axis - 1];
  if (api().version <= 13010 && bytes < uint64_t{128} * 1024) map[10] &= ~std::byte{0x20};
}

/// Copies between the next dense elements and those that `runs` reach from `spread`.
void move_runs(std::byte*& dense, std::byte* spread, std::span<const Run> runs, size_t element_bytes, bool to_dense) {
  if (runs.empty() || (runs.size() == 1 && runs[0].stride == 1)) {
    const size_t bytes = element_bytes * (runs.empty() ? 1 : runs[0].size);
    std::memcpy(to_dense ? dense : spread, to_dense ? spread : dense, bytes);
    dense += bytes;
    return;
  }
  for (int64_t i = 0; i < runs[0].size; ++i)
    move_runs(dense, spread + i * runs[0].stride * element_bytes, runs.subspan(1), element_bytes, to_dense);
}

void move_elements(Tensor& dense, Tensor& span, const Spread& spread, bool to_dense) {
  auto* next = static_cast<std::byte*>(dense.data());
  if (dense.size() > 0) move_runs(next, static_cast<std::byte*>(span.data()), spread, size_of(dense.dtype()), to_dense);
}

Spread spread_of(const Program& program, int slot) {
  const SlotPlacement& placement = program.memory.placements[slot];
  return placement.spread.empty() ? spread_of_rows(program.schedule.slot(slot).shape, placement.pitch)
                                  : placement.spread;
}

}  // namespace

GpuSegment::GpuSegment(Program made, const Gpu& gpu, KernelStore& kernels, ConstantCache& cache)
    : program(std::move(made)),
      gpu(gpu),
      kernels(kernels),
      constants(program.constants.size()),
      reads_input(program.schedule.inputs.size()) {
  info = program.describe();
  kernels.require(program.kernels());
  transfer_function = kernels.function(transfer_kernel());
  for_each_in_parallel(constants.size(), "", [&](size_t i) {
    const Constant& constant = program.constants[i];
    constants[i] =
        cache.get<Owned>("device " + constant.recipe, constant.sources, [&] { return upload(gpu, constant.make()); });
  });
  for (size_t i = 0; i < program.steps.size(); ++i) {
    only_kernels = only_kernels && program.steps[i].kind == Step::Kind::kernels;
    for (const int slot : program.schedule.layers[i].reads()) {
      const SlotPlacement& placement = program.memory.placements[slot];
      if (placement.space == SlotPlacement::Space::input) reads_input[placement.index] = true;
    }
  }
}

BoundSegment::BoundSegment(const GpuSegment& segment, RunMemory memory)
    : segment_(segment), program_(segment.program), memory_(std::move(memory)), steps_(program_.steps.size()) {
  for (size_t step = 0; step < steps_.size(); ++step) choose(step, 0);
}

std::byte* BoundSegment::pointer(const Address& address) const {
  void* base = nullptr;
  if (address.space == Address::Space::arena) base = memory_.arena;
  if (address.space == Address::Space::input) base = memory_.inputs[address.index];
  if (address.space == Address::Space::output) base = memory_.outputs[address.index];
  if (address.space == Address::Space::constant) base = segment_.constants[address.index]->get();
  if (address.space == Address::Space::status) base = memory_.status;
  return base ? static_cast<std::byte*>(base) + address.offset : nullptr;
}

void BoundSegment::choose(size_t step, size_t variant) {
  steps_[step].clear();
  for (const Launch& launch : program_.steps[step].variants[variant].launches) {
    Tensor params = Tensor::copy_of(DType::uint8, {std::ssize(launch.params)}, launch.params);
    auto* bytes = static_cast<std::byte*>(params.data());
    for (const auto& [offset, address] : launch.pointers) {
      const std::byte* target = pointer(address);
      std::memcpy(bytes + offset, &target, sizeof(target));
    }
    for (const auto& [offset, spec] : launch.tensor_maps)
      encode_tensor_map(bytes + offset, spec, pointer(spec.address));
    steps_[step].push_back({&launch, segment_.kernels.function(launch.kernel), params});
  }
}

KernelCall BoundSegment::call(const Launch& shape, Handle function, const void* params) const {
  constexpr int kClusterSize = 4;
  constexpr int kSharedMemoryPercent = 14;
  KernelCall call{function, params, {shape.grid[0], shape.grid[1], 1}, {shape.threads, 1, 1}, shape.shared_bytes};
  if (segment_.gpu.target().architecture < 90) return call;
  call.starts_early = true;
  if (shape.cluster > 1) call.attributes[call.attribute_count++] = {kClusterSize, {shape.cluster, 1, 1}};
  if (program_.prefers_shared_memory && api().version >= 13000)
    call.attributes[call.attribute_count++] = {kSharedMemoryPercent, {100}};
  return call;
}

KernelCall BoundSegment::transfer_call(const Transfer& transfer, TransferParams& params) const {
  params = {static_cast<uint8_t*>(transfer.to), static_cast<const uint8_t*>(transfer.from),
            static_cast<int>(transfer.bytes), transfer.arrived};
  const int64_t threads = ceil_div(static_cast<int64_t>(transfer.most_in_flight), 16);
  Launch shape;
  if (transfer.arrived) {
    shape.threads = std::min<int64_t>(round_up(threads, 32), 1024);
  } else {
    shape.grid[0] = ceil_div(threads, shape.threads);
  }
  return call(shape, segment_.transfer_function, &params);
}

void BoundSegment::run_step(size_t step, Handle stream) const {
  const Layer& layer = program_.schedule.layers[step];
  if (program_.steps[step].kind == Step::Kind::custom) run_custom(layer, stream);
  if (program_.steps[step].kind == Step::Kind::host) run_on_host(layer, stream);
  for (const BoundLaunch& bound : steps_[step]) {
    if (const Result result = call(*bound.launch, bound.function, bound.params.data()).launch(stream))
      check(result, fmt::format("launch {} for '{}'", bound.launch->kernel.file, layer.name));
  }
}

void BoundSegment::run_transfers(const std::vector<Transfer>& transfers, Handle stream) const {
  TransferParams params{};
  for (const Transfer& transfer : transfers)
    check(transfer_call(transfer, params).launch(stream), "copy to or from the GPU");
}

void BoundSegment::run_steps(Handle stream) const {
  for (size_t step = 0; step < steps_.size(); ++step) run_step(step, stream);
}

void BoundSegment::run_custom(const Layer& layer, Handle stream) const {
  const auto wrap = [&](const std::vector<int>& slots) {
    std::vector<Tensor> tensors(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] < 0) continue;
      const Slot& slot = program_.schedule.slot(slots[i]);
      tensors[i] = Tensor::wrap(slot.dtype, slot.shape, pointer(program_.address_of(slots[i])));
    }
    return tensors;
  };
  std::vector<Tensor> outputs = wrap(layer.outputs);
  with_context(fmt::format("'{}' ({})", layer.name, layer.operators()), [&] {
    layer.operation.op->cuda_launch(layer.operation.attributes, wrap(layer.inputs), outputs, stream);
  });
}

size_t BoundSegment::span_bytes(int slot) const {
  const Slot& stored = program_.schedule.slot(slot);
  if (bytes_of(stored) == 0) return 0;
  int64_t last = 0;
  for (const Run& run : spread_of(program_, slot)) last += (run.size - 1) * run.stride;
  return (last + 1) * size_of(stored.dtype);
}

Tensor BoundSegment::download(int slot, Handle stream) const {
  const Slot& stored = program_.schedule.slot(slot);
  if (stored.constant) return stored.constant;
  Tensor dense(stored.dtype, stored.shape);
  const Spread spread = spread_of(program_, slot);
  Tensor span =
      spread == Spread{{dense.size(), 1}} ? dense : Tensor(DType::uint8, {static_cast<int64_t>(span_bytes(slot))});
  check(api().copy(span.data(), pointer(program_.address_of(slot)), span.bytes(), stream), "copy from the GPU");
  check(api().synchronize_stream(stream), "run on the GPU");
  if (span.data() != dense.data()) move_elements(dense, span, spread, true);
  return dense;
}

void BoundSegment::run_on_host(const Layer& layer, Handle stream) const {
  const auto fetch = [&](const std::vector<int>& slots) {
    std::vector<Tensor> tensors(slots.size());
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] >= 0)
        tensors[i] = download(slots[i], stream).cast(computed_type(program_.schedule.slot(slots[i]).dtype));
    }
    return tensors;
  };
  const std::vector<Tensor> results = with_context(fmt::format("'{}' ({})", layer.name, layer.operators()), [&] {
    return evaluate(layer, fetch(layer.inputs), fetch(layer.operands));
  });
  for (size_t i = 0; i < results.size(); ++i) {
    // The gaps between rows belong to other tensors, so they make the round trip.
    const int slot = layer.outputs[i];
    Tensor dense = results[i].cast(program_.schedule.slot(slot).dtype);
    Tensor span(DType::uint8, {static_cast<int64_t>(span_bytes(slot))});
    std::byte* device = pointer(program_.address_of(slot));
    check(api().copy(span.data(), device, span.bytes(), stream), "copy from the GPU");
    check(api().synchronize_stream(stream), "copy from the GPU");
    move_elements(dense, span, spread_of(program_, slot), false);
    check(api().copy(device, span.data(), span.bytes(), stream), "copy to the GPU");
    check(api().synchronize_stream(stream), "copy to the GPU");
  }
}

void BoundSegment::add_step(GraphSink& graph, size_t step, std::vector<Handle>& ends) const {
  for (const BoundLaunch& bound : steps_[step])
    ends = {graph.add(call(*bound.launch, bound.function, bound.params.data()), ends)};
}

void BoundSegment::add_transfers(GraphBuilder& graph, const std::vector<Transfer>& transfers,
                                 std::vector<Handle>& ends) const {
  TransferParams params{};
  for (const Transfer& transfer : transfers) ends = {graph.add(transfer_call(transfer, params), ends)};
}

void BoundSegment::add_steps(GraphSink& graph, std::vector<Handle>& ends) const {
  const std::vector<std::vector<int>>& dependencies = program_.memory.dependencies;
  const std::vector<Handle> start = ends;
  std::vector<Handle> last_nodes;
  std::vector<bool> is_followed(steps_.size());
  for (size_t step = 0; step < steps_.size(); ++step) {
    if (!dependencies.empty()) {
      ends = dependencies[step].empty() ? start : std::vector<Handle>();
      for (const int earlier : dependencies[step]) {
        ends.push_back(last_nodes[earlier]);
        is_followed[earlier] = true;
      }
    }
    add_step(graph, step, ends);
    INGOT_CHECK(ends.size() == 1, internal, "a step of a CUDA graph ends in {} nodes", ends.size());
    last_nodes.push_back(ends[0]);
  }
  if (!dependencies.empty()) {
    ends.clear();
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (!is_followed[step]) ends.push_back(last_nodes[step]);
    }
  }
}

void BoundSegment::capture_steps(Handle stream) const {
  if (!segment_.only_kernels || !CapturedStream::available()) return run_steps(stream);
  CapturedStream graph(stream);
  std::vector<Handle> ends = graph.ends();
  add_steps(graph, ends);
  if (ends != graph.ends()) graph.set_ends(ends);
}

Owned BoundSegment::as_graph(const Partition* partition, const Transfers& transfers) const {
  GraphBuilder graph(segment_.gpu, partition);
  std::vector<Handle> ends;
  add_transfers(graph, transfers.before, ends);
  add_steps(graph, ends);
  add_transfers(graph, transfers.after, ends);
  return graph.finish();
}

Owned BoundSegment::repeats_as_graph(size_t step, int count) const {
  GraphBuilder graph(segment_.gpu, nullptr);
  std::vector<Handle> ends;
  for (int i = 0; i < count; ++i) add_step(graph, step, ends);
  return graph.finish();
}

double Stopwatch::milliseconds() const {
  float elapsed = 0;
  check(api().synchronize_event(stop_.get()), "run on the GPU");
  check(api().elapsed_time(&elapsed, start_.get(), stop_.get()), "time a run");
  return elapsed;
}

}  // namespace ingot::cuda
