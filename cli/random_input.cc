// Inputs for timing. Zeros would flatter the hardware, and an index out of range would end the run.
#include <algorithm>
#include <random>
#include <set>

#include "inputs.h"

namespace ingot::cli {
namespace {

/// The sizes of the axes that `node` looks up with its second input, if it is a gather or a scatter.
Shape indexed_sizes(const Node& node) {
  const std::string& op = node.op();
  if ((!op.starts_with("Gather") && !op.starts_with("Scatter")) || !node.input(0).has_shape()) return {};
  const Shape& table = node.input(0).shape();
  if (op.ends_with("ND")) return table;
  const int64_t axis = node.attributes().integer("axis");
  return {table.at(axis < 0 ? axis + std::ssize(table) : axis)};
}

/// The size of the smallest table that the elements of `input` index, if they reach one unchanged.
std::optional<int64_t> smallest_table(const Value& input) {
  static const std::set<std::string> kKeepsValues = {"Cast",    "Concat", "Expand",  "Gather",    "Identity",
                                                     "Reshape", "Slice",  "Squeeze", "Transpose", "Unsqueeze"};
  std::set<std::string> carriers = {input.name()};
  const auto carries = [&](const Value& value) { return value && carriers.contains(value.name()); };
  std::optional<int64_t> smallest;
  for (const Node& node : input.graph().nodes()) {
    if (carries(node.input(1))) {
      for (const int64_t size : indexed_sizes(node)) {
        const int64_t safe_size = std::max<int64_t>(size, 1);
        smallest = std::min(safe_size, smallest.value_or(safe_size));
      }
    }
    const std::vector<Value> inputs = node.inputs();
    const bool carried =
        node.op() == "Concat" ? std::any_of(inputs.begin(), inputs.end(), carries) : carries(node.input(0));
    if (carried && kKeepsValues.contains(node.op())) carriers.insert(node.output().name());
  }
  return smallest;
}

/// Whole numbers from `least` to `most`.
Tensor random_integers(const Shape& shape, int64_t least, int64_t most, std::minstd_rand& generator) {
  Tensor tensor(DType::int64, shape);
  std::uniform_int_distribution<int64_t> distribution(least, most);
  for (int64_t& value : tensor.values<int64_t>()) value = distribution(generator);
  return tensor;
}

}  // namespace

Tensor random_input(const Value& input, const Shape& shape) {
  std::minstd_rand generator(std::hash<std::string>()(input.name()));
  const DType dtype = input.dtype();
  if (const std::optional<int64_t> table = smallest_table(input)) {
    const int64_t largest = size_of(dtype) <= 2 ? (int64_t{1} << (8 * size_of(dtype) - 1)) - 1 : INT32_MAX;
    return random_integers(shape, 0, std::min(*table - 1, largest), generator).cast(dtype);
  }
  switch (dtype) {
    case DType::float32:
    case DType::float16:
    case DType::bfloat16:
    case DType::float64: {
      Tensor tensor(DType::float32, shape);
      std::uniform_real_distribution<float> distribution(-1, 1);
      for (float& value : tensor.values<float>()) value = distribution(generator);
      return tensor.cast(dtype);
    }
    case DType::uint8:
      return random_integers(shape, 0, UINT8_MAX, generator).cast(dtype);
    case DType::int8:
      return random_integers(shape, INT8_MIN, INT8_MAX, generator).cast(dtype);
    default:
      // Masks, lengths, counts and flags, for all of which 1 is valid.
      return random_integers(shape, 1, 1, generator).cast(dtype);
  }
}

}  // namespace ingot::cli
