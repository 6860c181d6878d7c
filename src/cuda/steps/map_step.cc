// Expressions and copies.
#include <algorithm>

#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

/// If an operand's neighbours lie along a row axis, makes that the innermost one and returns its size; else 1. Where
/// the result's rows hold no vectors, the two swap parts, so that neighbouring threads write neighbouring elements.
int64_t turn_toward_operand(ExpressionSpec& spec) {
  const int last = rank_of(spec.shape) - 1;
  for (const Strided& operand : spec.operands) {
    if (std::abs(operand.strides[last]) <= 1) continue;
    for (int axis = 0; axis < last; ++axis) {
      if (operand.strides[axis] != 1 || spec.shape[axis] < 8) continue;
      Shape axes = axis_range(0, rank_of(spec.shape));
      std::rotate(axes.begin() + axis, axes.begin() + axis + 1, axes.end() - 1);
      if (spec.dividing_vector(4) < 4 && spec.shape[last] >= 8) std::swap(axes[last - 1], axes[last]);
      spec.permute(axes);
      return spec.shape[last - 1];
    }
  }
  return 1;
}

/// Orders the axes as the result is stored.
void follow_result(ExpressionSpec& spec) {
  spec.split_runs();
  Shape axes = axis_range(0, rank_of(spec.shape));
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) {
    return spec.shape[axis] == 1 ? INT64_MAX : spec.result->strides[axis];
  });
  spec.permute(axes);
}

Launch copy_launch(const LayerScope& scope, const Shape& shape, const Strided& from, const Strided& to) {
  ExpressionSpec spec = reading(shape, from);
  spec.result = to;
  return map_launch(scope, spec);
}

/// Input 0 as the output sees it, for an operator that only moves it.
Strided moved_input(LayerScope& scope) {
  const Layer& layer = scope.layer;
  if (layer.is<work::Expand>()) return scope.strided(layer.inputs[0], scope.output().shape);
  Strided x = scope.strided(layer.inputs[0]);
  if (layer.is<work::Reshape>()) x.strides = dense_strides(scope.output().shape);
  if (const auto* transpose = layer.as<work::Transpose>()) x.strides = permuted(x.strides, transpose->permutation);
  if (const auto* slice = layer.as<work::Slice>()) {
    const SliceRanges& ranges = slice->ranges;
    for (size_t axis = 0; axis < x.strides.size(); ++axis) {
      x.address.offset += ranges.starts[axis] * x.strides[axis] * size_of(x.dtype);
      x.strides[axis] *= ranges.counts[axis] > 1 ? ranges.steps[axis] : 1;
    }
  }
  return x;
}

std::vector<Launch> concat_launches(LayerScope& scope) {
  const int axis = scope.layer.get<work::Concat>().axis;
  Strided to = scope.strided(scope.layer.outputs[0]);
  std::vector<Launch> launches;
  for (size_t part = 0; part < scope.layer.inputs.size(); ++part) {
    const Shape& shape = scope.input(part).shape;
    if (!to.runs.empty()) to.runs[axis][0].size = shape[axis];
    if (!scope.is_in_place(part))
      launches.push_back(copy_launch(scope, shape, scope.strided(scope.layer.inputs[part]), to));
    to.address.offset += shape[axis] * to.strides[axis] * size_of(to.dtype);
  }
  return launches;
}

Launch expression_launch(LayerScope& scope) { return map_launch(scope, scope.epilogue()); }

Offers copy_offers(LayerScope& scope) {
  if (scope.layer.is<work::Concat>()) return only(concat_launches(scope));
  const Strided from = moved_input(scope);
  return only({copy_launch(scope, scope.output().shape, from, scope.strided(scope.layer.outputs[0]))});
}

Launch repack_launch(LayerScope& scope) {
  const RepackForm& form = *scope.note.repack;
  const ExpressionSpec source = scope.repacked();
  const int64_t vector = form.taps > 0 ? form.shape[3] : 16 / static_cast<int64_t>(size_of(scope.output().dtype));

  Draft<RepackParams> draft(scope);
  RepackParams& p = draft.p;
  draft.define_type("Element", scope.output().dtype);
  const bool stages = vector * size_of(scope.output().dtype) > 32;
  const int threads = stages ? 64 : 256;
  draft.define("STAGES", stages);
  draft.define("THREADS", threads);
  draft.define("VECTOR", vector);
  draft.define("FOLDED_CHANNELS", form.taps > 0 ? source.shape.back() : 0);
  draft.define("FOLDED_TAPS", form.taps);
  draft.add_expression("Source", p.source, source, scope.fast_math());
  draft.point(p.result, scope.address(scope.layer.outputs[0]));
  const bool turns = std::ranges::any_of(source.operands, [](const Strided& x) { return x.strides.back() > 1; });
  p.run = divisor(turns ? 16 : 1);
  p.pixels = static_cast<int>(element_count(form.shape, 0, 3));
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
  return draft.finish_for_items("repack.cu", round_up(p.pixels, p.run.value) * p.vectors.value, threads);
}

}  // namespace

Launch map_launch(const LayerScope& scope, ExpressionSpec spec) {
  if (spec.shape.empty()) spec.add_unit_column();
  if (!spec.result->runs.empty()) follow_result(spec);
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

void add_map_kernels(Kernels& table) {
  table.push_back({
      .name = "map",
      .summary = "Any run of elementwise operators on floats and bool, or on integers",
      .takes = [](const Schedule&, const Layer& layer,
                  const Note& note) { return (layer.is<work::Map>() && !note.repack) || layer.is<work::Arithmetic>(); },
      .offers = one_launch<expression_launch>,
      .example =
          [](Example& e) {
            return tanh(e.picture(3) * e.input({3, 1, 1}));
          },
      .takes_pitch = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "repack",
      .summary = "A copy of a product's factor, in the type and with the alignment that its kernel needs",
      .takes = [](const Schedule&, const Layer&, const Note& note) { return note.repack.has_value(); },
      .offers = one_launch<repack_launch>,
      .example =
          [](Example& e) {
            return matmul(e.input({e.size(1, 30), 7}), e.input({7, e.size(1, 70)}));
          },
      .takes_pitch = true,
  });
  table.push_back({
      .name = "copy",
      .summary = "Transposes, slices, broadcasts and concatenations that cannot be views",
      .takes = takes_all<work::Transpose, work::Slice, work::Expand, work::Concat>,
      .offers = copy_offers,
      .example =
          [](Example& e) {
            return transpose(e.picture(e.size(2, 40)), {0, 3, 1, 2});
          },
      .takes_pitch = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "dense copy",
      .summary = "Reshapes that cannot be views",
      .takes = takes_all<work::Reshape>,
      .offers = copy_offers,
      .example = [](Example& e) { return flatten(e.picture(e.size(2, 40))); },
  });
}

}  // namespace ingot::cuda
