// The gather and scatter families.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// For each element of a gather's result or a scatter's updates, where its data and indices are.
struct Indexing {
  ExpressionSpec places;  ///< Operand 0 is the data, and operand 1 the indices.
  int first_axis = 0;     ///< The axes of the data that the indices choose on.
  int axes = 1;
  int index_axes = 0;  ///< For the ND forms, the leading axes that run through the indices.
};

Indexing indexing_of(LayerScope& scope, const Shape& shape, Strided data) {
  const Layer& layer = scope.layer;
  Strided indices = scope.strided(layer.inputs[1]);
  Indexing result;
  Shape& strides = data.strides;
  const auto* gather = layer.as<work::Gather>();
  const work::Picks picks = gather ? gather->picks : layer.get<work::Scatter>().picks;
  result.first_axis = gather ? gather->axis : layer.get<work::Scatter>().axis;
  if (picks == work::Picks::slices) {
    result.places = picking_slices(shape, data, indices, result.first_axis);
    return result;
  }
  if (picks == work::Picks::tuples) {
    result.axes = static_cast<int>(scope.input(1).shape.back());
    indices.strides.pop_back();
    result.index_axes = rank_of(indices.strides);
    strides.erase(strides.begin() + result.first_axis, strides.begin() + result.first_axis + result.axes);
    strides.insert(strides.begin() + result.first_axis, result.index_axes - result.first_axis, 0);
  } else {
    strides[result.first_axis] = 0;
  }
  INGOT_CHECK(result.axes <= kMostIndexedAxes, unsupported, "it indexes more than {} axes", kMostIndexedAxes);
  indices.strides.resize(shape.size(), 0);
  result.places = reading(shape, data);
  result.places.operands.push_back(indices);
  return result;
}

void describe_indexing(LayerScope& scope, Draft<IndexParams>& draft, const Indexing& indexing, const Strided& data,
                       const ExpressionSpec& moved) {
  IndexParams& p = draft.p;
  draft.define_type("Element", data.dtype);
  draft.define_type("Index", scope.input(1).dtype);
  draft.define("AXES", indexing.axes);
  draft.add_expression("Source", p.source, indexing.places);
  draft.add_expression("Epilogue", p.io, moved);
  draft.point(p.status, {Address::Space::status});
  p.error = scope.index + 1;
  p.items = static_cast<int>(element_count(moved.shape) / moved.vector / p.run);
  p.vectors = divisor(moved.shape.back() / moved.vector);
  for (int i = 0; i < indexing.axes; ++i) {
    p.sizes[i] = static_cast<int>(scope.input(0).shape[indexing.first_axis + i]);
    p.strides[i] = static_cast<int>(data.strides[indexing.first_axis + i]);
  }
}

/// Whether a constant matrix of indices names neighbours down its columns but not along its rows, as a transposed one
/// does.
bool picks_down_columns(const Slot& indices) {
  if (!indices.constant || indices.dtype != DType::int32 || indices.shape.size() != 2 || indices.shape[0] < 2)
    return false;
  constexpr int64_t kNear = 4;
  const auto places = indices.constant.values<int32_t>();
  const int64_t width = indices.shape[1];
  const int64_t middle = (indices.shape[0] - 1) / 2 * width;
  int64_t votes = 0;
  for (int64_t i = middle; i + 1 < middle + width; ++i) {
    votes += std::abs(int64_t{places[i + width]} - places[i]) <= kNear;
    votes -= std::abs(int64_t{places[i + 1]} - places[i]) <= kNear;
  }
  return 2 * votes > width;
}

Launch gather_launch(LayerScope& scope) {
  const Strided data = scope.strided(scope.layer.inputs[0]);
  Indexing indexing = indexing_of(scope, scope.output().shape, data);
  if (indexing.places.shape.empty()) indexing.places.add_unit_column();
  ExpressionSpec epilogue = scope.epilogue();
  const work::Picks picks = scope.layer.get<work::Gather>().picks;
  const bool takes_runs = indexing.first_axis + indexing.axes < rank_of(data.strides) && picks != work::Picks::elements;
  const int widest = static_cast<int>(std::min<size_t>(8, 16 / size_of(data.dtype)));
  const bool has_own_indices = !takes_runs && picks != work::Picks::tuples && size_of(scope.input(1).dtype) >= 4 &&
                               indexing.places.operands[1].is_packed(indexing.places.shape, widest);
  if (takes_runs || has_own_indices) epilogue.vector = widest;
  while (takes_runs && !data.is_packed(scope.input(0).shape, epilogue.vector)) epilogue.vector /= 2;
  Draft<IndexParams> draft(scope);
  draft.define("OWN_INDICES", has_own_indices);
  if (has_own_indices && picks_down_columns(scope.input(1)))
    draft.p.rows_in_turn = divisor(std::gcd(epilogue.rows(), 16));
  const int items_each = epilogue.vector == 1 ? 4 : 1;
  draft.define("ITEMS", items_each);
  describe_indexing(scope, draft, indexing, data, epilogue);
  return draft.finish_for_items("gather.cu", ceil_div(draft.p.items, items_each));
}

Launch lookups_launch(LayerScope& scope) {
  const std::vector<int>& inputs = scope.layer.inputs;
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = 8;
  for (size_t i = 0; i < inputs.size(); i += 2) {
    while (scope.input(i).shape[1] % epilogue.vector != 0) epilogue.vector /= 2;
  }
  Draft<LookupParams> draft(scope);
  LookupParams& p = draft.p;
  draft.define_type("Index", scope.input(1).dtype);
  draft.add_expression("Epilogue", p.io, epilogue);
  draft.point(p.status, {Address::Space::status});
  p.error = scope.index + 1;
  p.rows = static_cast<int>(epilogue.rows());
  int first_column = 0;
  int64_t widest = 0;
  for (size_t i = 0; i < inputs.size(); i += 2) {
    const Shape& shape = scope.input(i).shape;
    const int64_t column = scope.note.index_columns[i / 2];
    LookupParams::Table& table = p.tables[i / 2];
    table = {.index_stride = column < 0 ? 1 : static_cast<int>(scope.input(i + 1).shape.back()),
             .rows = static_cast<int>(shape[0]),
             .first_column = first_column,
             .vectors = divisor(shape[1] / epilogue.vector)};
    Address indices = scope.address(inputs[i + 1]);
    indices.offset += std::max<int64_t>(column, 0) * size_of(scope.input(i + 1).dtype);
    draft.point(table.data, scope.address(inputs[i]));
    draft.point(table.indices, indices);
    first_column += static_cast<int>(shape[1]);
    widest = std::max(widest, shape[1]);
  }
  Launch launch = draft.finish_for_items("lookups.cu", p.rows * widest / epilogue.vector);
  launch.grid[1] = inputs.size() / 2;
  return launch;
}

/// Whether a ScatterElements has a run of updates for each line of its data, and those are short at any batch.
bool fits_lines(const LayerScope& scope) {
  const work::Scatter& scatter = scope.layer.get<work::Scatter>();
  const FreeAxes free = scope.options.plan.free_axes;
  if (scatter.picks != work::Picks::elements || free == FreeAxes::any || (free == FreeAxes::first && scatter.axis == 0))
    return false;
  Shape shape = scope.input(2).shape;
  const int64_t line = scope.output().shape[scatter.axis];
  const int64_t run = std::exchange(shape[scatter.axis], line);
  const DType dtype = scope.output().dtype;
  return shape == scope.output().shape && scope.input(0).dtype == dtype && run >= 32 &&
         line * size_of(dtype) <= kScatterLineBytes;
}

/// Unless it works `in_lines`, the result must already hold the data.
Launch scatter_launch(LayerScope& scope, bool in_lines) {
  const Layer& layer = scope.layer;
  const Strided result = scope.strided(layer.outputs[0]);
  const Shape& shape = scope.input(2).shape;
  // Updates that can meet in one element go to one thread, in order. Without a reduction, ScatterND's must not meet.
  const std::optional<Reduction> merge = layer.get<work::Scatter>().merge;
  const bool by_tuples = layer.get<work::Scatter>().picks == work::Picks::tuples;
  Indexing indexing = indexing_of(scope, shape, result);
  const int begin = by_tuples ? 0 : indexing.first_axis;
  const int end = !by_tuples ? begin + 1 : !merge ? 0 : indexing.index_axes;
  if (in_lines) {
    const Strided data = {scope.address(layer.inputs[0]), result.dtype, indexing.places.operands[0].strides};
    indexing.places.operands.push_back(data);
  }
  Shape axes = axis_range(0, rank_of(shape));
  std::rotate(axes.begin() + begin, axes.begin() + end, axes.end());
  ExpressionSpec updates = reading(shape, scope.strided(layer.inputs[2]));
  for (ExpressionSpec* spec : {&updates, &indexing.places}) {
    spec->permute(axes);
    spec->add_unit_column();
  }

  Draft<IndexParams> draft(scope);
  // Atomics flush subnormal numbers. They suit runs that lie side by side, which threads then read together.
  const bool adds_atomically = merge == Reduction::sum && !by_tuples && end < rank_of(shape) && shape.back() >= 32 &&
                               result.dtype == DType::float32 && scope.fast_math();
  draft.define("METHOD", in_lines ? 2 : adds_atomically);
  const std::string function = merge == Reduction::sum       ? "add"
                               : merge == Reduction::product ? "mul"
                               : merge == Reduction::max     ? "max"
                                                             : "min";
  draft.add_code("#define combine(old, update) " + (merge ? "fn::" + function + "(old, update)" : "update") + "\n");
  draft.p.run = static_cast<int>(element_count(shape, begin, end));
  // With this many runs, a thread for each already fills the device.
  constexpr int64_t kManyRuns = 32768;
  describe_indexing(scope, draft, indexing, result, updates);
  IndexParams& p = draft.p;
  if (in_lines || (!adds_atomically && p.run >= 8 && p.items < kManyRuns)) p.team = 32;
  return draft.finish_for_items("scatter.cu", int64_t{p.items} * p.team, p.run > 1 && p.team == 1 ? 32 : 256);
}

Offers scatter_offers(LayerScope& scope) {
  if (fits_lines(scope)) return only({scatter_launch(scope, true)});
  ExpressionSpec copy = reading(scope.output().shape, scope.strided(scope.layer.inputs[0]));
  copy.result = scope.strided(scope.layer.outputs[0]);
  std::vector<Launch> launches = {map_launch(scope, copy)};
  if (element_count(scope.input(2).shape) > 0) launches.push_back(scatter_launch(scope, false));
  return only(launches);
}

bool gathers_slices(const Layer& layer) { return layer.get<work::Gather>().picks == work::Picks::slices; }

}  // namespace

void add_index_kernels(Kernels& table) {
  table.push_back({
      .name = "gather",
      .summary = "Gathers of whole slices",
      .takes = [](const Schedule&, const Layer& layer,
                  const Note&) { return layer.is<work::Gather>() && gathers_slices(layer); },
      .offers = one_launch<gather_launch>,
      .example = [](Example& e) { return gather(e.picture(7), e.indices({e.size(1, 9)}, 5), e.size(1, 3)); },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "lookups",
      .summary = "Embeddings that are concatenated, in one launch",
      .takes = takes_all<work::Lookups>,
      .offers = one_launch<lookups_launch>,
      .example =
          [](Example& e) {
            const Value indices = e.indices({e.size(1, 30), 2}, 9);
            const auto embedding = [&](int64_t column) {
              return gather(e.weights({9, 4 * e.size(1, 6)}), slice(indices, 1, column, column + 1));
            };
            return concat({embedding(1), embedding(0)}, 2);
          },
      .takes_spread = true,
  });
  table.push_back({
      .name = "pick",
      .summary = "Gathers of elements, and at tuples",
      .takes = [](const Schedule&, const Layer& layer,
                  const Note&) { return layer.is<work::Gather>() && !gathers_slices(layer); },
      .offers = one_launch<gather_launch>,
      .example =
          [](Example& e) {
            return add_op(Op::GatherElements, {e.input({9, 7}), e.indices({e.size(1, 20), 7}, 9)});
          },
      .takes_epilogue = true,
  });
  table.push_back({
      .name = "scatter",
      .summary = "Any scatter. Updates that may meet go to one thread or warp",
      .tier = Tier::general,
      .takes = takes_all<work::Scatter>,
      .offers = scatter_offers,
      .example =
          [](Example& e) {
            const Shape updates = {e.size(1, 40), 37};
            const Value highest =
                add_op(Op::ScatterElements, {e.input({9, 37}), e.indices(updates, 9), e.input(updates)},
                       {{attr::reduction, "max"}});
            return add_op(Op::ScatterElements, {highest, e.indices(updates, 9), e.input(updates)},
                          {{attr::reduction, "add"}});
          },
  });
}

}  // namespace ingot::cuda
