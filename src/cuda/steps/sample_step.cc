// Resize and Pad, through tables of the inputs that each output reads.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

std::vector<ResizeAxis> pad_tables(const work::Pad& pad, const Shape& x) {
  std::vector<ResizeAxis> tables(x.size());
  for (size_t axis = 0; axis < x.size(); ++axis) {
    tables[axis].identity = pad.pads[axis] == 0 && pad.pads[axis + x.size()] == 0;
    if (tables[axis].identity) continue;
    const CountedVector<int64_t> sources = pad.sources(axis, x[axis]);
    tables[axis].indices.assign(sources.begin(), sources.end());
  }
  return tables;
}

Launch sample_launch(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const Slot& x = scope.input(0);
  INGOT_CHECK(!x.shape.empty() && x.shape.size() <= kMostSampleAxes, unsupported, "it does not have 1 to {} axes",
              kMostSampleAxes);
  const auto* resize = layer.as<work::Resize>();
  const std::vector<ResizeAxis> tables = resize ? *resize->tables : pad_tables(layer.get<work::Pad>(), x.shape);
  const bool weighted = resize && !resize->nearest;
  INGOT_CHECK(!weighted || is_float(x.dtype), unsupported, "it interpolates integers");

  const Strided input = scope.strided(layer.inputs[0]);
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = tables.back().identity ? static_cast<int>(std::min<size_t>(8, 16 / size_of(x.dtype)))
                                           : epilogue.dividing_vector(resize && tables.back().taps <= 2 ? 4 : 1);
  while (tables.back().identity && !input.is_packed(x.shape, epilogue.vector)) epilogue.vector /= 2;

  Draft<SampleParams> draft(scope);
  SampleParams& p = draft.p;
  CountedVector<int32_t> indices;
  CountedVector<float> weights;
  std::vector<std::string> taps;
  for (size_t axis = 0; axis < tables.size(); ++axis) {
    const ResizeAxis& table = tables[axis];
    const size_t start = indices.size();
    p.axes[axis] = {divisor(epilogue.shape[axis] / (axis + 1 == tables.size() ? epilogue.vector : 1)),
                    static_cast<int>(input.strides[axis]), static_cast<int>(start)};
    taps.push_back(std::to_string(table.identity ? 0 : table.taps));
    if (table.identity) continue;
    indices.insert(indices.end(), table.indices.begin(), table.indices.end());
    weights.insert(weights.end(), table.weights.begin(), table.weights.end());
    for (size_t i = 0; i < table.outside.size(); ++i) {
      if (table.outside[i]) indices[start + i * table.taps] = -1;
    }
  }
  const bool has_fill = !resize && scope.has_input(2);
  const Tensor fill = Tensor::scalar(resize ? resize->extrapolation.value_or(0) : 0.0);
  draft.define("HAS_OUTSIDE",
               !resize || std::ranges::any_of(tables, [](const ResizeAxis& table) { return !table.outside.empty(); }));
  draft.define_type("Element", x.dtype);
  draft.define_type("Fill", has_fill ? scope.input(2).dtype : fill.dtype());
  draft.define_type("Accumulator", computed_type(x.dtype));
  draft.define("AXES", rank_of(x.shape));
  draft.define("WEIGHTED", weighted);
  draft.add_code("constexpr int kTaps[] = {" + join(taps, ", ") + "};\n");
  draft.add_expression("Epilogue", p.io, epilogue, scope.fast_math());
  draft.point(p.x, input.address);
  draft.point(p.fill, has_fill ? scope.address(layer.inputs[2]) : scope.add_table(fill));
  draft.point(p.indices, scope.add_table(tensor_of({std::ssize(indices)}, indices)));
  if (weighted) draft.point(p.weights, scope.add_table(tensor_of({std::ssize(weights)}, weights)));
  p.items = static_cast<int>(element_count(epilogue.shape) / epilogue.vector);
  return draft.finish_for_items("sample.cu", p.items);
}

}  // namespace

void add_sample_kernels(Kernels& table) {
  table.push_back({
      .name = "sample",
      .summary = "Resizes and pads, except interpolation of integers",
      .takes = takes_all<work::Resize, work::Pad>,
      .offers = one_launch<sample_launch>,
      .example =
          [](Example& e) {
            return resize(e.picture(3), {e.size(15, 30), e.size(1, 30)}, Interpolation::cubic);
          },
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
