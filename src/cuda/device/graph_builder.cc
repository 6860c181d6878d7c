#include "cuda/device/graph_builder.h"

#include <algorithm>

#include "base/error.h"

namespace ingot::cuda {

Result KernelCall::launch(Handle stream) const {
  constexpr int kStartEarly = 6;
  const LaunchAttribute all[] = {{kStartEarly, {1}}, attributes[0], attributes[1]};
  const unsigned skipped = starts_early ? 0 : 1;
  const LaunchConfig config{grid, block, shared_bytes, stream, all + skipped, attribute_count + 1 - skipped};
  void* argument = const_cast<void*>(params);
  return api().launch(&config, function, &argument, nullptr);
}

bool GraphBuilder::available() { return api().create_graph && api().add_kernel_node && api().set_node_attribute; }

GraphBuilder::GraphBuilder(const Gpu& gpu, const Partition* partition)
    : gpu_(gpu),
      partition_lock_(partition ? std::unique_lock(partition->current) : std::unique_lock<std::mutex>()),
      context_(partition ? partition->context : gpu.context()),
      scope_(context_) {
  INGOT_CHECK(available(), device, "the NVIDIA driver cannot make CUDA graphs");
  Handle graph = nullptr;
  check(api().create_graph(&graph, 0), "make a CUDA graph");
  graph_ = gpu.own(graph, api().destroy_graph);
}

Handle GraphBuilder::add(const KernelCall& call, std::span<const Handle> after) {
  void* argument = const_cast<void*>(call.params);
  const KernelNode kernel{call.function, call.grid, call.block, call.shared_bytes,
                          &argument,     nullptr,   nullptr,    context_};
  const bool early = call.starts_early && api().add_edges;
  Handle node = nullptr;
  check(api().add_kernel_node(&node, graph_.get(), after.data(), early ? 0 : after.size(), &kernel),
        "make a CUDA graph");
  for (const LaunchAttribute& attribute : std::span(call.attributes).first(call.attribute_count))
    check(api().set_node_attribute(node, attribute.id, attribute.value.data()), "make a CUDA graph");
  if (!early) return node;
  constexpr GraphEdge kProgrammatic{.from_port = 1, .type = 1};
  for (const Handle& before : after)
    check(api().add_edges(graph_.get(), &before, &node, &kProgrammatic, 1), "make a CUDA graph");
  return node;
}

Owned GraphBuilder::finish() const {
  Handle executable = nullptr;
  check(api().instantiate_graph(&executable, graph_.get(), 0), "prepare a CUDA graph");
  return gpu_.own(executable, api().destroy_executable);
}

bool CapturedStream::available() { return api().set_capture_ends != nullptr; }

std::vector<Handle> CapturedStream::ends() const {
  int status = 0;
  const Handle* nodes = nullptr;
  size_t count = 0;
  check(api().capture_info(stream_, &status, nullptr, nullptr, &nodes, &count), "use the caller's stream");
  return {nodes, nodes + count};
}

void CapturedStream::set_ends(std::span<const Handle> nodes) {
  constexpr unsigned kReplace = 1;
  check(api().set_capture_ends(stream_, nodes.data(), nodes.size(), kReplace), "use the caller's stream");
}

Handle CapturedStream::add(const KernelCall& call, std::span<const Handle> after) {
  if (!std::ranges::equal(after, ends())) set_ends(after);
  check(call.launch(stream_), "launch on the caller's stream");
  return ends().at(0);
}

}  // namespace ingot::cuda
