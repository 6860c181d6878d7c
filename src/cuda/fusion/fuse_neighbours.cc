#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

class NeighbourFuser {
 public:
  NeighbourFuser(Lowered& lowered, const PlanOptions& options)
      : lowered_(lowered), schedule_(lowered.schedule), writers_(lowered, options) {}

  void run() {
    for (Layer& layer : schedule_.layers) {
      if (layer.is("Pool")) absorb_convolution(layer);
      if (layer.is("Reduce")) absorb_expression(layer);
      if (layer.is("Attention")) absorb_input_transposes(layer);
      if (layer.is("Transpose")) absorb_attention(layer);
    }
    lowered_.remove_unused_layers();
  }

 private:
  /// `later` becomes `earlier`, writing its own outputs.
  static void take_over(Layer& later, const Layer& earlier) {
    Layer merged = earlier;
    merged.outputs = later.outputs;
    merged.operators += "+" + later.operators;
    merged.sources.insert(merged.sources.end(), later.sources.begin(), later.sources.end());
    later = std::move(merged);
  }

  /// Windows that do not overlap cost the convolution no extra products.
  void absorb_convolution(Layer& pool) {
    const Layer* conv = writers_.of(pool.inputs[0], pool);
    if (!conv || !(conv->is("Conv") || conv->is("ConvInteger")) || !pool.epilogue.empty()) return;
    if (!is_matrix_product(schedule_, *conv) || lowered_.note(*conv).pool || !pool.attributes.integer("channels_last"))
      return;
    const Slot& between = schedule_.slot(pool.inputs[0]);
    const FusedPool fused{pool_window(pool.attributes, between.shape), pool.attributes.text("mode") == "max"};
    if (between.dtype != DType::float32 && !(fused.is_max && is_8bit(between.dtype))) return;
    const Window& window = fused.window;
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t last = (window.output[axis] - 1) * window.strides[axis];
      if (window.kernel[axis] > std::min<int64_t>(window.strides[axis], 3) || window.dilations[axis] != 1) return;
      if (window.pad_begin[axis] != 0 || last + (fused.is_max ? 1 : window.kernel[axis]) > window.input[axis]) return;
    }
    for (const int operand : conv->operands) {
      if (element_count(schedule_.slot(operand).shape, 0, 3) != 1) return;
    }
    lowered_.notes[pool.outputs[0]].pool = fused;
    take_over(pool, *conv);
  }

  void absorb_expression(Layer& reduce) {
    const Layer* map = writers_.of(reduce.inputs[0], reduce);
    if (map && !map->op) lowered_.give_prologue(reduce, *map, schedule_.slot(reduce.inputs[0]).shape);
  }

  /// The permutation of a Transpose that moves heads and leaves the depth last; else empty.
  static Shape head_permutation(const Layer* layer) {
    if (!layer || !layer->is("Transpose") || !layer->epilogue.empty()) return {};
    const Shape& permutation = layer->attributes.integers("permutation");
    return permutation.size() == 4 && permutation[3] == 3 ? permutation : Shape();
  }

  void absorb_input_transposes(Layer& attention) {
    for (int i = 0; i < 3; ++i) {
      const Layer* transpose = writers_.of(attention.inputs[i], attention);
      const Shape permutation = head_permutation(transpose);
      if (permutation.empty() || std::count(attention.inputs.begin(), attention.inputs.end(), transpose->inputs[0]))
        continue;
      attention.inputs[i] = transpose->inputs[0];
      lowered_.notes[attention.outputs[0]].axes[attention.inputs[i]] = permutation;
    }
  }

  void absorb_attention(Layer& transpose) {
    const Layer* attention = writers_.of(transpose.inputs[0], transpose);
    const Shape permutation = head_permutation(&transpose);
    if (!attention || !attention->is("Attention") || permutation.empty()) return;
    Note note = lowered_.note(*attention);
    if (note.axes.contains(attention->outputs[0])) return;
    note.axes[transpose.outputs[0]] = inverse_permutation(permutation);
    lowered_.notes[transpose.outputs[0]] = std::move(note);
    take_over(transpose, *attention);
  }

  Lowered& lowered_;
  Schedule& schedule_;
  PrivateWriters writers_;
};

}  // namespace

void fuse_neighbours(Lowered& lowered, const PlanOptions& options) { NeighbourFuser(lowered, options).run(); }

}  // namespace ingot::cuda
