// For tests of the kernel tables, and of GPU plans, which need no GPU.
#pragma once

#include "cuda/program.h"
#include "plan/kernel_table.h"

namespace ingot::test {

/// The graph that a kernel's row builds from the parts that this seed gives.
Graph example_graph(Value (*example)(Example&), unsigned seed);

/// What a GPU would run for a static graph, with its composites found or taken apart as a context does.
cuda::Program gpu_program(const Graph& graph, const cuda::ProgramOptions& options, ConstantCache& cache);

}  // namespace ingot::test
