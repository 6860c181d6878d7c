// What the GPU cases are built from, and their groups.
#pragma once

#include <utility>

#include "cuda/cases.h"
#include "ingot/ops.h"

namespace ingot::test {

using Build = std::function<Value(Graph&)>;
using Builds = std::vector<std::pair<std::string, Build>>;

Tensor weights(const Shape& shape, int64_t fan_in = 1);
/// A convolution with a bias.
Value layer(const Value& x, int64_t outputs, const Ints& kernel, const ConvOptions& options = {});
/// A convolution before and after, so that what lies between is stored as it is inside a network.
Build inside(const Shape& shape, const std::function<Value(const Value&)>& body);
Build on(const Shape& shape, const std::function<Value(const Value&)>& body, DType dtype = DType::float32);
Value constant(const Value& beside, const Tensor& tensor);
/// Indices in [-size, size).
Value indices(const Value& beside, const Shape& shape, int64_t size);

/// Run in each float precision.
Builds float_products();
Builds float_composites();
std::vector<GpuCase> integer_cases();
std::vector<GpuCase> dense_integer_cases();
Builds other_operators();
Builds other_composites();

}  // namespace ingot::test
