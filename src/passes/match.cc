#include "passes/match.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"

namespace ingot {

Node made_by(const Value& value, Op op) {
  const Node producer = value && !value.constant() ? value.producer() : Node();
  return producer && op_of(producer) == op ? producer : Node();
}

std::optional<double> scalar_value(const Value& value) {
  if (!value || !value.constant() || value.constant().size() != 1) return std::nullopt;
  return to_doubles(value.constant())[0];
}

bool is_filled_with(const Value& value, double number) {
  const Tensor& tensor = value.constant();
  return tensor && visit_dtype(tensor.dtype(), [&]<class T>(T) {
           const auto* elements = static_cast<const T*>(tensor.data());
           return std::all_of(elements, elements + tensor.size(), [&](T x) { return convert<double>(x) == number; });
         });
}

bool repeats_every(const Tensor& tensor, int64_t period) {
  const size_t step = period * size_of(tensor.dtype());
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  return std::memcmp(bytes, bytes + step, tensor.bytes() - step) == 0;
}

bool absorbs(const Value& x, const Shape& other) {
  if (!x.has_shape()) return other.empty();
  return other.size() <= x.shape().size() &&
         std::equal(other.rbegin(), other.rend(), x.shape().rbegin(),
                    [](int64_t size, int64_t own) { return size == 1 || (size == own && own != kFree); });
}

std::optional<WithConstant> split_constant(const Node& node) {
  const bool first = !node.input(1).constant();
  WithConstant operands{node.input(first ? 1 : 0), node.input(first ? 0 : 1), first};
  if (!operands.constant.constant() || !absorbs(operands.x, operands.constant.shape())) return std::nullopt;
  return operands;
}

Ints permutation_of(const Node& transpose) {
  Ints permutation = attr::permutation(transpose);
  const int rank = rank_of(transpose.input(0).shape());
  for (int64_t& axis : permutation) axis = normalize_axis(axis, rank);
  if (permutation.empty()) {
    permutation.resize(rank);
    std::iota(permutation.rbegin(), permutation.rend(), 0);
  }
  return permutation;
}

Shape channel_shape(int64_t channels, int rank) {
  Shape shape(std::max(rank - 1, 1), 1);
  shape[0] = channels;
  return shape;
}

}  // namespace ingot
