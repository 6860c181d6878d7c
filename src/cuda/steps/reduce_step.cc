// Reduce, Softmax and the norms.
#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// Few blocks that each have much to read would leave the GPU idle, and are worth a second launch.
int64_t reduction_parts(const LayerScope& scope, int64_t blocks, int64_t thread_loads) {
  constexpr int64_t kLeastLoadsToSplit = 40;
  constexpr int64_t kLeastLoads = 8;
  const int64_t units = scope.options.plan.units;
  if (thread_loads < kLeastLoadsToSplit || blocks == 0 || 2 * blocks > units) return 1;
  return std::min(thread_loads / kLeastLoads, 4 * units / blocks);
}

ExpressionSpec bag_source(LayerScope& scope, Draft<ReduceParams>& draft) {
  const auto [axis, slices] = *scope.note.bag;
  const Slot& stored = scope.input(Note::kPrologueInputs);
  const Strided data = scope.strided(scope.layer.inputs[Note::kPrologueInputs]);
  const Strided indices = scope.strided(scope.layer.inputs[Note::kPrologueInputs + 1]);
  draft.define_type("Element", data.dtype);
  draft.define_type("Index", indices.dtype);
  draft.p.bag = {static_cast<int>(slices), static_cast<int>(stored.shape[axis]), static_cast<int>(data.strides[axis]),
                 scope.index + 1};
  draft.point(draft.p.bag.status, {Address::Space::status});
  ExpressionSpec source = picking_slices(scope.note.source_shape, data, indices, axis);
  source.vector = 16 / static_cast<int>(size_of(data.dtype));
  while (!data.is_packed(stored.shape, source.vector)) source.vector /= 2;
  return source;
}

/// A team across rows has `rows_each` times fewer threads than it could.
std::vector<Launch> reduce_launches(LayerScope& scope, int64_t rows_each) {
  Draft<ReduceParams> draft(scope);
  ExpressionSpec source = scope.note.bag ? bag_source(scope, draft) : scope.prologue();
  ExpressionSpec epilogue = scope.epilogue();
  const Reduction kind = scope.layer.get<work::Reduce>().kind;
  std::vector<bool> reduced = scope.layer.get<work::Reduce>().reduced;
  const bool keeps_columns = !reduced.empty() && !reduced.back() && source.shape.back() > 1;
  if (reduced.empty()) {
    source.add_unit_column();
    reduced.push_back(true);
  }
  Shape axes = axis_range(0, rank_of(source.shape));
  const auto run_end = axes.end() - (keeps_columns ? 1 : 0);
  const auto run_begin = std::stable_partition(axes.begin(), run_end, [&](int64_t axis) { return !reduced[axis]; });
  source.permute(axes);
  if (!scope.note.bag) source.vector = source.widest_vector();
  if (keeps_columns) epilogue.vector = source.vector;
  const int64_t run = element_count(source.shape, static_cast<int>(std::min(run_begin, axes.end() - 1) - axes.begin()),
                                    rank_of(axes) - 1);
  const int64_t vectors = source.shape.back() / source.vector;
  // A team across rows is kept small enough for its block to read 128 bytes or more of each.
  const int team =
      keeps_columns ? std::min(team_size(run / rows_each), vectors >= 8 ? 32 : 256) : team_size(run * vectors);

  const DType values = computed_type(source.expression.back().dtype);
  const DType wide_integer = values == DType::uint64 ? values : DType::int64;
  ReduceParams& p = draft.p;
  draft.define_type("Accumulator", kind != Reduction::mean || is_float(values) ? values
                                   : is_8bit(values)                           ? DType::float32
                                                                               : wide_integer);
  draft.define("KIND", static_cast<int>(kind));
  draft.define("TEAM", team);
  draft.define("GATHERS", scope.note.bag.has_value());
  draft.define("KEEPS_COLUMNS", keeps_columns);
  draft.add_expression("Source", p.source, source);
  draft.add_expression("Epilogue", p.io, epilogue);
  p.results = static_cast<int>(element_count(scope.output().shape) / epilogue.vector);
  p.run = static_cast<int>(run);
  p.vectors = divisor(vectors);
  const int64_t blocks = ceil_div(p.results, 256 / team);
  const int64_t parts = reduction_parts(scope, blocks, run * (keeps_columns ? 1 : vectors) / team);
  if (parts == 1) return {draft.finish("reduce.cu", blocks)};
  draft.point(p.partials, scope.add_scratch(p.results * parts * epilogue.vector * sizeof(int64_t)));
  Launch first = draft.finish("reduce.cu", blocks);
  first.grid[1] = parts;
  p.merged_parts = static_cast<int>(parts);
  return {first, draft.finish("reduce.cu", blocks)};
}

/// Larger teams end sooner, as long as each of their blocks has a multiprocessor to itself.
Offers reduce_offers(LayerScope& scope) {
  const std::vector<Launch> wide = reduce_launches(scope, 1);
  const std::vector<Launch> narrow = reduce_launches(scope, 3);
  if (wide[0].kernel == narrow[0].kernel) return only(wide);
  const double estimate = scope.speeds().tuned.microseconds(scope.schedule, scope.layer);
  const bool fits = std::cmp_less_equal(wide[0].grid[0], scope.options.plan.units);
  return {{"reduce", estimate, [narrow] { return narrow; }},
          {"reduce wide", estimate * (fits ? 0.8 : 1.2), [wide] { return wide; }}};
}

Launch normalize_launch(LayerScope& scope) {
  const Layer& layer = scope.layer;
  ExpressionSpec source = reading(scope.input(0).shape, scope.strided(layer.inputs[0]));
  ExpressionSpec epilogue = scope.epilogue();
  const int rank = rank_of(source.shape);
  const auto* norm = layer.as<work::Norm>();
  const auto* softmax = layer.as<work::Softmax>();
  const auto* expectation = layer.as<work::Expectation>();
  const int axis = norm ? norm->axis : softmax ? softmax->axis : rank - 1;
  if (expectation) {
    epilogue.permute(inverse_permutation(expectation->order));
  } else if (softmax) {
    Shape axes = axis_range(0, rank);
    std::rotate(axes.begin() + axis, axes.begin() + axis + 1, axes.end());
    source.permute(axes);
    epilogue.permute(axes);
  } else if (axis < rank - 1) {
    // Such a layer has no epilogue, and its tensors are dense.
    epilogue.shape = source.shape = {element_count(source.shape, 0, axis), element_count(source.shape, axis, rank)};
    epilogue.result->strides = source.operands[0].strides = dense_strides(source.shape);
  }
  source.vector = source.widest_vector();
  epilogue.vector = expectation ? 1 : source.vector;
  const int64_t vectors = source.shape.back() / source.vector;
  // Threads that walk a strided axis are better spent on neighbouring rows.
  const int64_t stride = source.operands[0].strides.back();
  const bool interleaves = stride >= 16 && vectors > 32 && (vectors <= 512 || stride >= 4096);
  const int team = interleaves ? 16 : stride > 1 && vectors <= 32 ? 1 : team_size(vectors);
  const int64_t held = ceil_div(vectors, team);

  Draft<ReduceParams> draft(scope);
  draft.define_type("Accumulator", computed_type(scope.input(0).dtype));
  draft.define("KIND", norm ? (norm->centres ? 2 : 3) : softmax && softmax->log);
  draft.define("WEIGHS", expectation != nullptr);
  if (expectation) draft.point(draft.p.weights, scope.address(layer.inputs[1]));
  draft.define("TEAM", team);
  if (interleaves) draft.define("INTERLEAVED", 1);
  draft.define("HELD", held <= 2 ? 2 : held <= 4 ? 4 : held <= 8 ? 8 : interleaves && held <= 32 ? 32 : 0);
  draft.add_expression("Source", draft.p.source, source);
  draft.add_expression("Epilogue", draft.p.io, epilogue, scope.fast_math());
  draft.define("WRITES_CODES", !scope.note.codes.empty());
  if (!scope.note.codes.empty()) {
    const Instruction& quantize = scope.note.codes.back();
    draft.define_type("Code", quantize.dtype);
    draft.point(draft.p.codes, scope.address(layer.outputs[1]));
    draft.p.codes_per_unit = static_cast<float>(1 / quantize.alpha);
    draft.p.zero = static_cast<float>(quantize.beta);
  }
  draft.p.results = static_cast<int>(source.rows());
  draft.p.backwards = scope.runs_backwards();
  if (norm) draft.p.epsilon = static_cast<float>(norm->epsilon);
  return draft.finish("normalize.cu", ceil_div(draft.p.results, 256 / team));
}

Launch row_moments_launch(LayerScope& scope) {
  const work::Norm& norm = scope.layer.get<work::RowMoments>().norm;
  ExpressionSpec source = scope.prologue();
  source.vector = source.widest_vector();
  const int team = team_size(source.shape.back() / source.vector / 2);
  Draft<RowMomentParams> draft(scope);
  RowMomentParams& p = draft.p;
  draft.define("NORM", norm.centres ? 1 : 2);
  draft.define("TEAM", team);
  draft.add_expression("Source", p.source, source);
  draft.point(p.factors, scope.address(scope.layer.outputs[0]));
  if (scope.layer.outputs.size() > 1) draft.point(p.offsets, scope.address(scope.layer.outputs[1]));
  p.rows = static_cast<int>(source.rows());
  p.backwards = scope.runs_backwards();
  p.epsilon = static_cast<float>(norm.epsilon);
  p.depth_share = 1.0F / static_cast<float>(source.shape.back());
  return draft.finish("row_moments.cu", ceil_div(p.rows, 256 / team));
}

Value norm_with_residual(Example& e) {
  const int64_t width = 8 * e.size(20, 40);
  const Value x = layer_norm(matmul(e.input({e.size(1, 40), 16}), e.weights({16, width})));
  return matmul(matmul(relu(matmul(x, e.weights({width, 200}))), e.weights({200, width})) + x, e.weights({width, 8}));
}

template <bool kLastAxisOnly>
bool takes_norm(const Schedule& schedule, const Layer& layer, const Note& /*note*/) {
  const auto* norm = layer.as<work::Norm>();
  return norm && kLastAxisOnly == (norm->axis == rank_of(schedule.slot(layer.outputs[0]).shape) - 1);
}

}  // namespace

void add_reduce_kernels(Kernels& table) {
  table.push_back({
      .name = "reduce",
      .summary = "Any reduction, with the expression before it",
      .takes = takes_all<work::Reduce>,
      .offers = reduce_offers,
      .example = [](Example& e) { return reduce(e.picture(e.size(1, 40)), Reduction::max, {e.size(0, 3)}); },
      .takes_epilogue = true,
      .takes_pitch = true,
  });
  table.push_back({
      .name = "softmax",
      .summary = "Softmax along any axis",
      .takes = takes_all<work::Softmax>,
      .offers = one_launch<normalize_launch>,
      .example = [](Example& e) { return softmax(e.picture(e.size(1, 70)), e.size(1, 3)); },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "expectation",
      .summary = "A softmax, with the product of one column after it",
      .takes = takes_all<work::Expectation>,
      .offers = one_launch<normalize_launch>,
      .example =
          [](Example& e) {
            const int64_t bins = e.size(2, 90);
            return matmul(transpose(softmax(e.input({3, e.size(2, 40), 4, bins})), {2, 0, 1, 3}),
                          e.weights({bins, 1})) *
                   2;
          },
      .takes_pitch = true,
  });
  table.push_back({
      .name = "layer norm",
      .summary = "Norms over the last axis",
      .takes = takes_norm<true>,
      .offers = one_launch<normalize_launch>,
      .example =
          [](Example& e) {
            return layer_norm(e.input({e.size(1, 9), e.size(4, 70)}));
          },
      .takes_epilogue = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "row moments",
      .summary = "On Hopper, each row's mean and spread, for a norm that the dense layers after it apply",
      .takes = takes_all<work::RowMoments>,
      .offers = one_launch<row_moments_launch>,
      .example = norm_with_residual,
  });
  table.push_back({
      .name = "block norm",
      .summary = "Norms over several of the last axes, each by one block",
      .tier = Tier::general,
      .takes = takes_norm<false>,
      .offers = one_launch<normalize_launch>,
      .example =
          [](Example& e) {
            return add_op(Op::LayerNorm, {e.picture(3)}, {{attr::axis, 2}});
          },
  });
}

}  // namespace ingot::cuda
