// The `reference` device: each node by its plain implementation, with nothing fused or rearranged.
#include <chrono>
#include <cstring>
#include <set>

#include "base/shape.h"
#include "graph/graph.h"
#include "runtime/backend.h"

namespace ingot {
namespace {

LayerInfo reference_layer(const Node& node) {
  return {node.name(), node.op(), "reference", node.output().dtype(), node.output().shape()};
}

class ReferenceSegment : public Segment {
 public:
  explicit ReferenceSegment(const Graph& graph) : graph(graph) {
    std::set<int> weights;
    for (const Node& node : graph.nodes()) {
      info.layers.push_back(reference_layer(node));
      for (const Value& x : node.inputs()) {
        if (x && x.constant() && weights.insert(index_of(x)).second) info.weight_bytes += x.constant().bytes();
      }
      for (const Value& y : node.outputs()) info.activation_bytes += element_count(y.shape()) * size_of(y.dtype());
    }
    info.peak_live_bytes = info.activation_bytes;
  }

  const Graph graph;
};

class ReferenceWorker : public Worker {
 public:
  void reserve(const SegmentPtr& /*segment*/) override {}

  void run(const SegmentPtr& segment, Bindings inputs, Bindings outputs, const Probe* probe) override {
    const Graph& graph = static_cast<const ReferenceSegment&>(*segment).graph;
    std::vector<Tensor> tensors;
    for (const Value& input : graph.inputs()) {
      tensors.push_back(Tensor::wrap(input.dtype(), input.shape(), inputs[tensors.size()].data));
    }
    if (probe && probe->layer_milliseconds) probe->layer_milliseconds->clear();
    auto start = std::chrono::steady_clock::now();
    tensors = interpret(graph, tensors, [&](const Node& node, const std::vector<Tensor>& results) {
      const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
      if (probe && probe->layer_milliseconds) probe->layer_milliseconds->push_back(elapsed.count());
      for (size_t i = 0; probe && probe->observer && i < results.size(); ++i) {
        probe->observer(node.output(i).name(), reference_layer(node), results[i].clone());
      }
      start = std::chrono::steady_clock::now();
    });
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].size() > 0) std::memcpy(outputs[i].data, tensors[i].data(), tensors[i].bytes());
    }
  }
};

class ReferenceBackend : public Backend {
 public:
  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanOptions& /*options*/) override {
    return std::make_shared<ReferenceSegment>(graph);
  }
  std::unique_ptr<Worker> make_worker(const Slice& /*slice*/) override { return std::make_unique<ReferenceWorker>(); }
};

}  // namespace

const Driver& reference_driver() {
  static const Driver driver = {
      .info = [](int) { return DeviceInfo{"reference", "Reference operators", "C++", 1, 0, {}}; },
      .count = [] { return 1; },
      .make_backend = [](int) -> std::unique_ptr<Backend> { return std::make_unique<ReferenceBackend>(); },
      .partition = [](int, int count, int) { return std::vector<Slice>(count, Slice{"reference"}); },
  };
  return driver;
}

}  // namespace ingot
