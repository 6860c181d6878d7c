// Relative positions are picked by constant indices, which exporters repeat for every sample and head.
#include <algorithm>
#include <cstring>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

bool repeats_along_first_axis(const Tensor& tensor) {
  const size_t step = tensor.bytes() / tensor.shape()[0];
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  return std::memcmp(bytes, bytes + step, tensor.bytes() - step) == 0;
}

}  // namespace

Value gather_with_shared_indices(const Node& node, const std::vector<Value>& inputs) {
  const Shape& shape = inputs[0].shape();
  const Tensor& indices = inputs[1].constant();
  if (!indices || shape.size() != 3 || normalize_axis(attr::axis(node), 3) != 2 || indices.size() == 0) return {};
  const Shape& picked = indices.shape();
  if (shape[0] < 2 || picked[0] != shape[0] || picked[1] > shape[1] || shape[1] * shape[2] > INT32_MAX ||
      !repeats_along_first_axis(indices))
    return {};
  const auto first =
      to_counted_ints(Tensor::wrap(indices.dtype(), {picked[1], picked[2]}, const_cast<void*>(indices.data())));
  Tensor places(DType::int32, {picked[1], picked[2]});
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t index = first[i] < 0 ? first[i] + shape[2] : first[i];
    if (index < 0 || index >= shape[2]) return {};
    places.values<int32_t>()[i] = static_cast<int32_t>(i / picked[2] * shape[2] + index);
  }
  return gather(reshape_to(inputs[0], {shape[0], shape[1] * shape[2]}), inputs[0].graph().constant(places), 1);
}

Value transposed_gather(const Node& transpose, const Value& input) {
  const Node pick = made_by(input, Op::Gather);
  if (!pick || !pick.input(1).constant() || pick.input(0).shape().size() != 2 ||
      normalize_axis(attr::axis(pick), 2) != 1 || permutation_of(transpose) != Ints{0, 2, 1})
    return {};
  return gather(pick.input(0), input.graph().constant(evaluate(Op::Transpose, {pick.input(1).constant()})[0]), 1);
}

}  // namespace ingot
