#include "cuda/table.h"

#include <algorithm>

namespace ingot::cuda {

const Kernels& kernel_table() {
  static const Kernels table = [] {
    Kernels rows;
#define INGOT_STEP_FILE(name) add_##name##_kernels(rows);
#include "cuda/step_files.inc"
#undef INGOT_STEP_FILE
    std::ranges::stable_sort(rows, {}, &Kernel::tier);
    return rows;
  }();
  return table;
}

std::vector<const Kernel*> kernels_for(const Schedule& schedule, const Layer& layer, const Note& note) {
  std::vector<const Kernel*> rows;
  for (const Kernel& row : kernel_table()) {
    if ((rows.empty() || row.tier == rows[0]->tier) && row.takes(schedule, layer, note)) rows.push_back(&row);
  }
  return rows;
}

bool kernels_have(bool Kernel::*property, const Schedule& schedule, const Layer& layer, const Note& note) {
  const std::vector<const Kernel*> rows = kernels_for(schedule, layer, note);
  return !rows.empty() && std::ranges::all_of(rows, property);
}

}  // namespace ingot::cuda
