#include "cpu/steps/stowed_weights.h"

#include <algorithm>
#include <cstring>

#include "base/stowage.h"
#include "cpu/steps/staged_factors.h"
#include "graph/graph.h"
#include "plan/lower.h"

namespace ingot::cpu {
namespace {

class StowedWeights final : public detail::Stowage {
 public:
  /// Packs as the step of `layer` would.
  StowedWeights(const StepContext& context, const Layer& layer, const Geometry& geometry)
      : layout_(context.cache, geometry, float_gemm(context.target.isa).lanes,
                float_gemm(context.target.isa).panel_columns),
        columns_(geometry.output_channels),
        staged_(staged_factors(context, layer, geometry, layout_)),
        packed_(staged_ ? staged_->weights
                        : pack_float_filters(context, context.slot(layer.inputs[1]).constant, geometry, layout_)) {
    for (size_t i = 0; i < context.weights.buffers.size(); ++i) {
      // The cache's own pointer would keep the given weights alive.
      held_.push_back(std::make_shared<Buffer>(*context.weights.buffers[i]));
      forms_.emplace_back(context.recipes->at(i), held_.back());
    }
  }

  bool gives_back(const StepContext& context, const float* given) const {
    std::atomic<bool> agrees = true;
    context.fill(*held_.back(), std::ssize(layout_.panels), [&](int64_t index) {
      const Panel& panel = layout_.panels[index];
      CountedVector<float> rows(layout_.depth() * panel.columns);
      unpack(index, rows.data(), panel.columns);
      for (int64_t k = 0; k < layout_.depth(); ++k) {
        if (std::memcmp(&rows[k * panel.columns], given + k * columns_ + panel.column, panel.columns * sizeof(float)) !=
            0)
          agrees = false;
      }
    });
    return agrees;
  }

  std::shared_ptr<const void> form(const std::string& recipe) const override {
    const auto found = std::ranges::find(forms_, recipe, &Form::first);
    return found == forms_.end() ? nullptr : found->second.lock();
  }

 private:
  using Form = std::pair<std::string, std::weak_ptr<const Buffer>>;

  void unpack(int64_t index, float* to, int64_t pitch) const {
    const Panel& panel = layout_.panels[index];
    if (staged_) return staged_->unpack(index, panel, to, pitch);
    for (int64_t k = 0; k < layout_.depth(); ++k)
      std::copy_n(packed_ + panel.start * layout_.depth() + k * panel.width, panel.columns, to + k * pitch);
  }

  /// The forms then last only as long as the plans that use them.
  void write_out(void* elements) override {
    for (int64_t index = 0; index < std::ssize(layout_.panels); ++index)
      unpack(index, static_cast<float*>(elements) + layout_.panels[index].column, columns_);
    held_.clear();
  }

  FilterLayout layout_;
  int64_t columns_;
  std::unique_ptr<StagedFactors> staged_;
  const float* packed_;
  std::vector<std::shared_ptr<const Buffer>> held_;
  std::vector<Form> forms_;
};

}  // namespace

Tensor stow_weights(const Tensor& weights, const std::function<Shape()>& input, const Target& target) {
  if (weights.shape()[1] <= thin_gemm(target.isa).panel_columns) return {};
  Graph graph;
  const Shape left = pairs_only_many_rows(target) ? input() : Shape{1, weights.shape()[0]};
  const Value product = add_op(Op::MatMul, {graph.input("x", left), graph.constant(weights)});
  const Schedule schedule = single_layer(product.producer(), {});
  const MemoryPlan memory;
  ConstantCache cache;
  PackedWeights packed;
  std::vector<std::string> recipes;
  const StepContext context{schedule, memory, target, cache, packed, &recipes};
  const Layer& layer = schedule.layers[0];
  auto stowed = std::make_shared<StowedWeights>(context, layer, geometry_of(schedule, layer));
  if (!stowed->gives_back(context, weights.values<float>().data())) return {};
  return detail::Stowage::tensor(weights, std::move(stowed));
}

}  // namespace ingot::cpu
