// Every row of the kernel table, on the examples that it gives.
#include "cpu/table.h"

#include "cpu/harness.h"
#include "support/plans.h"

namespace ingot::test {
namespace {

TEST(CpuTable, EachRowRunsItsExamplesAsTheReferenceDoes) {
  for (const cpu::Kernel& row : cpu::kernel_table()) {
    bool is_chosen = false;
    const auto note_choice = [&](cpu::CpuSegment& segment, const cpu::Target& /*target*/) {
      for (const Layer& layer : segment.schedule.layers) is_chosen |= &cpu::kernel_for(segment.schedule, layer) == &row;
    };
    for (unsigned seed = 0; seed < 16; ++seed) {
      const Graph graph = example_graph(row.example, seed);
      EXPECT_TRUE(runs_right(graph.outputs()[0], {"", 1e-5, {}, note_choice, true})) << row.name << '\n'
                                                                                     << graph.to_string();
    }
    EXPECT_TRUE(is_chosen) << row.name;
  }
}

}  // namespace
}  // namespace ingot::test
