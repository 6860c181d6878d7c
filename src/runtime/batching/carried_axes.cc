#include "runtime/batching/carried_axes.h"

#include <algorithm>

#include "base/shape.h"
#include "graph/graph.h"
#include "ops/elementwise.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/rules.h"
#include "ops/slice.h"

namespace ingot {
namespace {

/// One input of a node.
struct NodeInput {
  const Shape& shape() const { return node.input(position).shape(); }
  int rank() const { return rank_of(shape()); }
  int result_rank() const { return rank_of(node.output().shape()); }
  int axis_setting() const { return normalize_axis(attr::axis(node), rank_of(node.input(0).shape())); }
  Tensor parameter(size_t input) const { return optional_input(known, input); }

  /// Carries each axis to `place(axis)`.
  template <class Place>
  Ints moved(const Place& place) const {
    Ints axes(rank());
    for (int axis = 0; axis < std::ssize(axes); ++axis) axes[axis] = place(axis);
    return axes;
  }
  /// Leaves each axis in its place if `keeps(axis)`.
  template <class Keeps>
  Ints kept(const Keeps& keeps) const {
    return moved([&](int axis) { return keeps(axis) ? axis : kNotCarried; });
  }
  /// The same for input 0. The others are weights or parameters.
  template <class Keeps>
  Ints first_kept(const Keeps& keeps) const {
    return kept([&](int axis) { return position == 0 && keeps(axis); });
  }

  const Node& node;
  size_t position;
  std::span<const Tensor> known;
};

Ints broadcast_axes(const NodeInput& x) { return axis_range(x.result_rank() - x.rank(), x.result_rank()); }

Ints picture_axes(const NodeInput& x) {
  return x.first_kept([](int axis) { return axis == 0; });
}

Ints lane_axes(const NodeInput& x) {
  return x.kept([&](int axis) { return axis != x.axis_setting(); });
}

Ints running_axes(const NodeInput& x) {
  return x.first_kept([&](int axis) { return axis != normalize_axis(to_ints(x.parameter(1))[0], x.rank()); });
}

Ints layer_norm_axes(const NodeInput& x) {
  return x.first_kept([&](int axis) { return axis < x.axis_setting(); });
}

Ints batch_norm_axes(const NodeInput& x) {
  return x.first_kept([](int axis) { return axis != 1; });
}

Ints quantization_axes(const NodeInput& x) {
  const auto is_list = [&](size_t input) {
    return x.node.input(input) && element_count(x.node.input(input).shape()) > 1;
  };
  return x.first_kept([&](int axis) { return !(is_list(1) || is_list(2)) || axis != x.axis_setting(); });
}

Ints transposed_axes(const NodeInput& x) {
  const Ints& permutation = attr::permutation(x.node);
  return permutation.empty() ? x.moved([&](int axis) { return x.rank() - 1 - axis; })
                             : inverse_permutation(permutation);
}

Ints slice_axes(const NodeInput& x) {
  const SliceRanges ranges = slice_ranges(x.shape(), x.known.subspan(1));
  return x.kept([&](int axis) { return ranges.counts[axis] == x.shape()[axis] && ranges.steps[axis] == 1; });
}

Ints pad_axes(const NodeInput& x) {
  const Ints pads = to_ints(x.parameter(1));
  return x.first_kept([&](int axis) { return pads[axis] == 0 && pads[x.rank() + axis] == 0; });
}

Ints resize_axes(const NodeInput& x) {
  const std::vector<ResizeAxis> tables =
      resize_tables(x.node.attributes(), x.shape(), x.parameter(1), x.parameter(2), x.parameter(3));
  return x.kept([&](int axis) { return tables[axis].identity; });
}

Ints remaining_axes(const NodeInput& x, const std::vector<bool>& reduced) {
  const bool keeps_places = attr::keep_axes(x.node) != 0;
  return x.moved([&](int axis) {
    if (reduced[axis]) return kNotCarried;
    return keeps_places ? axis : std::count(reduced.begin(), reduced.begin() + axis, false);
  });
}

Ints reduce_axes(const NodeInput& x) { return remaining_axes(x, reduced_axes(x.rank(), x.parameter(1))); }
Ints arg_max_axes(const NodeInput& x) { return remaining_axes(x, axis_set({x.axis_setting()}, x.rank())); }

Ints product_axes(const NodeInput& x) {
  if (x.position > 1 || x.rank() == 1) return Ints(x.rank(), kNotCarried);
  const int matrix_axes = x.node.input(1 - x.position).shape().size() > 1 ? 2 : 1;
  const int batch_rank = x.result_rank() - matrix_axes;
  Ints axes = axis_range(batch_rank - (x.rank() - 2), batch_rank);
  // The columns may each have a zero point of their own.
  const int64_t columns = x.node.input(3) ? kNotCarried : x.result_rank() - 1;
  axes.push_back(x.position == 0 ? batch_rank : kNotCarried);
  axes.push_back(x.position == 0 ? kNotCarried : columns);
  return axes;
}

Ints attention_axes(const NodeInput& x) {
  return x.moved([&](int axis) { return axis < x.rank() - 2 ? axis + x.result_rank() - x.rank() : kNotCarried; });
}

Ints gather_axes(const NodeInput& x) {
  const int along = x.axis_setting();
  if (x.position == 1) return axis_range(along, along + x.rank());
  return x.moved([&](int axis) {
    return axis == along ? kNotCarried : axis < along ? axis : axis + x.result_rank() - x.rank();
  });
}

Ints gather_elements_axes(const NodeInput& x) { return x.position == 1 ? axis_range(0, x.rank()) : lane_axes(x); }

Ints gather_tuples_axes(const NodeInput& x) {
  if (x.position == 1) return x.kept([&](int axis) { return axis < x.rank() - 1; });
  const int64_t batch_axes = attr::batch_axes(x.node);
  const int64_t indexed_end = batch_axes + x.node.input(1).shape().back();
  return x.moved([&](int axis) {
    return axis < batch_axes ? axis : axis < indexed_end ? kNotCarried : axis + x.result_rank() - x.rank();
  });
}

Ints dft_axes(const NodeInput& x) {
  const int along = normalize_axis(x.parameter(2) ? to_ints(x.parameter(2))[0] : -2, x.rank());
  return x.kept([&](int axis) { return axis != along && axis != x.rank() - 1; });
}

/// Every result has the batch on axis 1.
Ints recurrent_axes(const NodeInput& x) {
  if (x.position == Recurrence::kLengths) return {1};
  const bool has_batch = x.position != Recurrence::kWeights && x.position <= Recurrence::kMemory;
  return x.kept([&](int axis) { return has_batch && axis == 1; });
}

using AxisRule = Ints (*)(const NodeInput&);

AxisRule axis_rule(Op op) {
  static constexpr std::pair<Op, AxisRule> kRules[] = {
      {Op::ArgMax, arg_max_axes},
      {Op::Attention, attention_axes},
      {Op::BatchNorm, batch_norm_axes},
      {Op::BitCast, broadcast_axes},
      {Op::Concat, lane_axes},
      {Op::Conv, picture_axes},
      {Op::ConvInteger, picture_axes},
      {Op::ConvTranspose, picture_axes},
      {Op::CumProd, running_axes},
      {Op::CumSum, running_axes},
      {Op::DFT, dft_axes},
      {Op::Dequantize, quantization_axes},
      {Op::Expand, broadcast_axes},
      {Op::Gather, gather_axes},
      {Op::GatherElements, gather_elements_axes},
      {Op::GatherND, gather_tuples_axes},
      {Op::GroupNorm, picture_axes},
      {Op::Identity, broadcast_axes},
      {Op::LayerNorm, layer_norm_axes},
      {Op::LogCumSumExp, running_axes},
      {Op::MatMul, product_axes},
      {Op::MatMulInteger, product_axes},
      {Op::PackedMatMul, [](const NodeInput& x) { return x.kept([&](int axis) { return axis < x.rank() - 1; }); }},
      {Op::Pad, pad_axes},
      {Op::Pool, picture_axes},
      {Op::Quantize, quantization_axes},
      {Op::RMSNorm, layer_norm_axes},
      {Op::Recurrent, recurrent_axes},
      {Op::Reduce, reduce_axes},
      {Op::Resize, resize_axes},
      {Op::STFT, picture_axes},
      {Op::Sample, [](const NodeInput& x) { return x.kept([](int axis) { return axis == 0; }); }},
      {Op::Slice, slice_axes},
      {Op::Softmax, lane_axes},
      {Op::TopK, lane_axes},
      {Op::Transpose, transposed_axes},
  };
  if (elementwise_function(op)) return broadcast_axes;
  const auto* found = std::ranges::find(kRules, op, &std::pair<Op, AxisRule>::first);
  return found == std::end(kRules) ? nullptr : found->second;
}

}  // namespace

Ints carried_axes(const Node& node, size_t position, std::span<const Tensor> known) {
  const NodeInput operand{node, position, known};
  const AxisRule rule = axis_rule(op_of(node));
  const bool is_parameter = std::ranges::count(definition(node).parameters, static_cast<int>(position)) > 0;
  return rule && !is_parameter ? rule(operand) : Ints(operand.rank(), kNotCarried);
}

}  // namespace ingot
