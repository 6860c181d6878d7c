#pragma once

#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {

/// Makes `result` an output, runs `pass` on its graph and checks that every output keeps its name and value.
/// Returns the operators that are left, with spaces between.
std::string operators_after(Graph (*pass)(const Graph&), const Value& result, double tolerance = 1e-5);

/// The input of a new graph.
inline Value new_input(const Shape& shape, DType dtype = DType::float32) { return Graph().input("x", shape, dtype); }

}  // namespace ingot::test
