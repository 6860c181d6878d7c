// Expressions and copies.
#include <algorithm>

#include "base/shape.h"
#include "cuda/steps/step.h"
#include "ops/slice.h"

namespace ingot::cuda {
namespace {

/// If an operand's neighbours lie along a row axis, makes that the innermost one and returns its size; else 1.
int64_t turn_toward_operand(ExpressionSpec& spec) {
  const int last = rank_of(spec.shape) - 1;
  for (const Strided& operand : spec.operands) {
    if (std::abs(operand.strides[last]) <= 1) continue;
    for (int axis = 0; axis < last; ++axis) {
      if (operand.strides[axis] != 1 || spec.shape[axis] < 8) continue;
      Shape axes = axis_range(0, rank_of(spec.shape));
      std::rotate(axes.begin() + axis, axes.begin() + axis + 1, axes.end() - 1);
      spec.permute(axes);
      return spec.shape[last - 1];
    }
  }
  return 1;
}

Launch copy_launch(const LayerScope& scope, const Shape& shape, const Strided& from, const Strided& to) {
  ExpressionSpec spec = reading(shape, from);
  spec.result = to;
  return map_launch(scope, spec);
}

/// Input 0 as the output sees it, for an operator that only moves it.
std::optional<Strided> moved_input(LayerScope& scope) {
  const Layer& layer = scope.layer;
  if (layer.is("Expand")) return scope.strided(layer.inputs[0], scope.output().shape);
  if (!layer.is("Reshape") && !layer.is("Transpose") && !layer.is("Slice")) return std::nullopt;
  Strided x = scope.strided(layer.inputs[0]);
  if (layer.is("Reshape")) x.strides = dense_strides(scope.output().shape);
  if (layer.is("Transpose")) x.strides = permuted(x.strides, layer.attributes.integers("permutation"));
  if (layer.is("Slice")) {
    const std::vector<Tensor> constants = scope.schedule.constants(layer.inputs);
    const SliceRanges ranges = slice_ranges(scope.input(0).shape, std::span(constants).subspan(1));
    for (size_t axis = 0; axis < x.strides.size(); ++axis) {
      x.address.offset += ranges.starts[axis] * x.strides[axis] * size_of(x.dtype);
      x.strides[axis] *= ranges.counts[axis] > 1 ? ranges.steps[axis] : 1;
    }
  }
  return x;
}

std::vector<Launch> concat_launches(LayerScope& scope) {
  const int axis = normalize_axis(scope.layer.attributes.integer("axis"), rank_of(scope.output().shape));
  Strided to = scope.strided(scope.layer.outputs[0]);
  std::vector<Launch> launches;
  for (size_t part = 0; part < scope.layer.inputs.size(); ++part) {
    const Shape& shape = scope.input(part).shape;
    if (!scope.is_in_place(part))
      launches.push_back(copy_launch(scope, shape, scope.strided(scope.layer.inputs[part]), to));
    to.address.offset += shape[axis] * to.strides[axis] * size_of(to.dtype);
  }
  return launches;
}

/// Arithmetic on types that do not fuse.
ExpressionSpec single_function(LayerScope& scope) {
  ExpressionSpec spec = scope.epilogue();
  Instruction step = instruction_for(scope.layer.op->name, scope.layer.attributes);
  step.dtype = scope.output().dtype;
  for (int i = 0; i < std::ssize(scope.layer.inputs); ++i) {
    spec.operands.push_back(scope.strided(scope.layer.inputs[i], spec.shape));
    spec.expression.push_back({Function::operand, scope.input(i).dtype, {i, -1, -1}});
    step.arguments[i] = i;
  }
  spec.expression.push_back(step);
  return spec;
}

Launch repack_launch(LayerScope& scope) {
  const RepackForm& form = *scope.note.repack;
  ExpressionSpec source{scope.note.source_shape, {}, {}, scope.layer.epilogue};
  for (const int operand : scope.layer.operands) source.operands.push_back(scope.strided(operand, source.shape));
  const int64_t vector = form.taps > 0 ? form.shape[3] : 16 / static_cast<int64_t>(size_of(scope.output().dtype));

  Draft<RepackParams> draft(scope);
  RepackParams& p = draft.p;
  draft.define_type("Element", scope.output().dtype);
  draft.define("VECTOR", vector);
  draft.define("FOLDED_CHANNELS", form.taps > 0 ? source.shape.back() : 0);
  draft.define("FOLDED_TAPS", form.taps);
  draft.add_expression("Source", p.source, source);
  draft.point(p.result, scope.address(scope.layer.outputs[0]));
  p.items = static_cast<int>(element_count(form.shape) / vector);
  p.vectors = divisor(form.shape[3] / vector);
  p.columns = divisor(form.shape[2]);
  p.rows = divisor(form.shape[1]);
  p.height = form.height;
  p.width = form.width;
  p.stride = form.stride;
  p.dilation = form.dilation;
  p.top = form.top;
  p.left = form.left;
  p.fill = form.fill;
  return draft.finish_for_items("repack.cu", p.items);
}

}  // namespace

Launch map_launch(const LayerScope& scope, ExpressionSpec spec) {
  if (spec.shape.empty()) spec.add_unit_column();
  spec.merge_columns();
  const int64_t run = turn_toward_operand(spec);
  spec.vector = spec.dividing_vector(run > 1 || size_of(spec.result->dtype) < 4 ? 8 : 4);
  Draft<MapParams> draft(scope);
  draft.add_expression("Epilogue", draft.p.io, spec, scope.fast_math());
  draft.p.items = static_cast<int>(element_count(spec.shape) / spec.vector);
  draft.p.vectors = divisor(spec.shape.back() / spec.vector);
  draft.p.run = divisor(run);
  return draft.finish_for_items("map.cu", draft.p.items);
}

Offers map_offers(LayerScope& scope) {
  const Layer& layer = scope.layer;
  if (scope.note.repack) return only("repack", {repack_launch(scope)});
  if (!layer.op) return only("map", {map_launch(scope, scope.epilogue())});
  if (elementwise_function(layer.op->name)) return only("map", {map_launch(scope, single_function(scope))});
  if (layer.is("Concat")) return only("copy", concat_launches(scope));
  const std::optional<Strided> moved = moved_input(scope);
  if (!moved) return {};
  return only("copy", {copy_launch(scope, scope.output().shape, *moved, scope.strided(layer.outputs[0]))});
}

}  // namespace ingot::cuda
