// Resize and Pad, through tables of the inputs that each output reads.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"
#include "cuda/steps/step.h"
#include "graph/op.h"
#include "ops/resize.h"

namespace ingot::cuda {
namespace {

/// Each table comes from padding the indices themselves, so every mode means what the reference says.
std::vector<ResizeAxis> pad_tables(const LayerScope& scope) {
  const Shape& x = scope.input(0).shape;
  const Ints pads = to_ints(scope.input(1).constant);
  std::vector<ResizeAxis> tables(x.size());
  for (size_t axis = 0; axis < x.size(); ++axis) {
    const Ints own = {pads[axis], pads[axis + x.size()]};
    tables[axis].identity = own == Ints{0, 0};
    if (tables[axis].identity) continue;
    const Tensor indices =
        evaluate("Range", {Tensor::scalar(0), Tensor::scalar(static_cast<int>(x[axis])), Tensor::scalar(1)})[0];
    const Tensor padded = evaluate("Pad", {indices, ints_tensor(own), Tensor::scalar(-1)}, scope.layer.attributes)[0];
    tables[axis].indices.assign(padded.values<int32_t>().begin(), padded.values<int32_t>().end());
  }
  return tables;
}

Launch sample_launch(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const Slot& x = scope.input(0);
  const bool pads = layer.is("Pad");
  INGOT_CHECK(!x.shape.empty() && x.shape.size() <= kMostSampleAxes, unsupported, "it does not have 1 to {} axes",
              kMostSampleAxes);
  std::vector<Tensor> constants = scope.schedule.constants(layer.inputs);
  constants.resize(4);
  const std::vector<ResizeAxis> tables =
      pads ? pad_tables(scope) : resize_tables(layer.attributes, x.shape, constants[1], constants[2], constants[3]);
  const bool weighted = !pads && layer.attributes.text("mode") != "nearest";
  INGOT_CHECK(!weighted || is_float(x.dtype), unsupported, "it interpolates integers");

  const Strided input = scope.strided(layer.inputs[0]);
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = tables.back().identity ? static_cast<int>(std::min<size_t>(8, 16 / size_of(x.dtype))) : 1;
  while (!input.is_packed(x.shape, epilogue.vector)) epilogue.vector /= 2;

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
  const bool has_fill = pads && scope.has_input(2);
  const Tensor fill = Tensor::scalar(pads ? 0.0 : layer.attributes.real("extrapolation"));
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

Offers sample_offers(LayerScope& scope) {
  return scope.layer.is("Resize") || scope.layer.is("Pad") ? only("sample", {sample_launch(scope)}) : Offers();
}

}  // namespace ingot::cuda
