#include <cstring>

#include "cpu/table.h"
#include "graph/graph.h"

namespace ingot::cpu {
namespace {

class ReferenceStep final : public Step {
 public:
  ReferenceStep(const StepContext& context, const Layer& layer) : layer_(layer) {
    for (const int slot : layer.reads()) slots_.emplace(slot, context.slot(slot));
  }

  void run(const Frame& frame) const override {
    const std::vector<Tensor> results = evaluate(layer_, wrap(frame, layer_.inputs), wrap(frame, layer_.operands));
    for (size_t i = 0; i < results.size(); ++i) {
      void* output = frame.at<void>(layer_.outputs[i]);
      if (output && results[i].size() > 0) std::memcpy(output, results[i].data(), results[i].bytes());
    }
  }

 private:
  std::vector<Tensor> wrap(const Frame& frame, const std::vector<int>& indices) const {
    std::vector<Tensor> tensors(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0) continue;
      const Slot& slot = slots_.at(indices[i]);
      tensors[i] = slot.constant ? slot.constant : Tensor::wrap(slot.dtype, slot.shape, frame.at<void>(indices[i]));
    }
    return tensors;
  }

  Layer layer_;
  std::map<int, Slot> slots_;
};

}  // namespace

void add_reference_kernels(Kernels& table) {
  table.push_back({
      .name = "reference",
      .summary = "Any other layer, on one thread. It allocates",
      .tier = Tier::reference,
      .takes = [](const Schedule&, const Layer&) { return true; },
      .make = make_step<ReferenceStep>,
      .example =
          [](Example& e) {
            return add_op(Op::Det, {e.input({e.size(1, 4), 2, 2})});
          },
  });
}

}  // namespace ingot::cpu
