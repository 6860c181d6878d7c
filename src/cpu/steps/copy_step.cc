// The operators that move whole blocks: Reshape, Transpose, Slice, Expand, Concat and constant Pad.
#include "cpu/steps/strided_copy.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

class CopyStep final : public Step {
 public:
  CopyStep(const StepContext& context, const Layer& layer) {
    const int input = layer.inputs[0];
    const Shape& shape = context.slot(layer.outputs[0]).shape;
    const StridedCopy::Side to{layer.outputs[0], 0, context.strides(layer.outputs[0])};
    if (layer.is<work::Concat>()) {
      add_parts(context, layer, to);
    } else if (layer.is<work::Pad>()) {
      add_padded(context, layer, to);
    } else {
      copies_.emplace_back(context, shape, source(context, layer, {input, 0, context.strides(input)}), to);
    }
  }

  void run(const Frame& frame) const override {
    for (const StridedCopy& copy : copies_) copy.run(frame);
  }

 private:
  /// Where the input has each element of the output.
  static StridedCopy::Side source(const StepContext& context, const Layer& layer, StridedCopy::Side from) {
    const Shape& input = context.slot(from.slot).shape;
    const Shape& output = context.slot(layer.outputs[0]).shape;
    if (layer.is<work::Reshape>()) {
      from.strides = dense_strides(output);
    } else if (layer.is<work::Expand>()) {
      from.strides = broadcast_strides(input, output);
    } else if (const auto* transpose = layer.as<work::Transpose>()) {
      from.strides = permuted(from.strides, transpose->permutation);
    } else {
      const SliceRanges& ranges = layer.get<work::Slice>().ranges;
      for (size_t axis = 0; axis < input.size(); ++axis) {
        from.offset += ranges.starts[axis] * from.strides[axis];
        if (ranges.counts[axis] > 1) from.strides[axis] *= ranges.steps[axis];
      }
    }
    return from;
  }

  void add_parts(const StepContext& context, const Layer& layer, StridedCopy::Side to) {
    const int axis = layer.get<work::Concat>().axis;
    for (size_t part = 0; part < layer.inputs.size(); ++part) {
      const int slot = layer.inputs[part];
      const Shape& shape = context.slot(slot).shape;
      if (!is_in_place(context.schedule, context.memory, layer, part)) {
        copies_.emplace_back(context, shape, StridedCopy::Side{slot, 0, context.strides(slot)}, to);
      }
      to.offset += shape[axis] * to.strides[axis];
    }
  }

  /// Fills the margins of each axis in turn, within what the axes before it leave, and then copies the middle.
  void add_padded(const StepContext& context, const Layer& layer, StridedCopy::Side to) {
    const Shape& input = context.slot(layer.inputs[0]).shape;
    const Ints& pads = layer.get<work::Pad>().pads;
    const StridedCopy::Side filler{layer.inputs.size() > 2 ? layer.inputs[2] : -1, 0, Shape(input.size(), 0)};
    StridedCopy::Side from{layer.inputs[0], 0, context.strides(layer.inputs[0])};
    Shape shape = context.slot(to.slot).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = shape[axis];
      const int64_t begin = std::clamp<int64_t>(pads[axis], 0, size);
      const int64_t end = size - std::clamp<int64_t>(pads[shape.size() + axis], 0, size - begin);
      for (const auto& [first, last] : {std::pair(int64_t{0}, begin), std::pair(end, size)}) {
        shape[axis] = last - first;
        if (first == last) continue;
        copies_.emplace_back(context, shape, filler,
                             StridedCopy::Side{to.slot, to.offset + first * to.strides[axis], to.strides});
      }
      if (begin == end) return;
      shape[axis] = end - begin;
      to.offset += begin * to.strides[axis];
      from.offset += (begin - pads[axis]) * from.strides[axis];
    }
    copies_.emplace_back(context, shape, from, to);
  }

  std::vector<StridedCopy> copies_;
};

}  // namespace

void add_copy_kernels(Kernels& table) {
  table.push_back({
      .name = "copy",
      .summary = "Reshapes, transposes, slices, broadcasts, concatenations and constant pads that cannot be views",
      .takes =
          [](const Schedule&, const Layer& layer) {
            const auto* pad = layer.as<work::Pad>();
            return layer.is<work::Reshape>() || layer.is<work::Transpose>() || layer.is<work::Slice>() ||
                   layer.is<work::Expand>() || layer.is<work::Concat>() ||
                   (pad && pad->mode == work::Pad::Mode::constant);
          },
      .make = make_step<CopyStep>,
      .example =
          [](Example& e) {
            return transpose(pad(e.picture(e.size(2, 40)), {1, 0}, {2, 1}), {0, 3, 1, 2});
          },
      .takes_pitch =
          [](const Schedule&, const Layer& layer, int slot) {
            return !layer.is<work::Reshape>() && (!layer.is<work::Expand>() || slot == layer.outputs[0]);
          },
  });
}

}  // namespace ingot::cpu
