// Every way that a GPU runs a layer. Choice, tuning, the tests and docs/operators.md all read this table.
#pragma once

#include "cuda/steps/step.h"
#include "plan/kernel_table.h"

namespace ingot::cuda {

struct Kernel {
  std::string_view name;
  std::string_view summary;  ///< Of the layers that it takes.
  Tier tier = Tier::tuned;
  /// The note is empty until the fusions have run.
  bool (*takes)(const Schedule& schedule, const Layer& layer, const Note& note);
  /// Its variants. Throws `ErrorCode::unsupported` if the layer turns out to be past the kernel's limits.
  Offers (*offers)(LayerScope& scope);
  /// Builds a graph that it runs.
  Value (*example)(Example& parts);
  bool takes_epilogue = false;
  bool takes_pitch = false;   ///< Rows may have gaps between them.
  bool takes_spread = false;  ///< Its epilogue may write each row to any place.
};

using Kernels = std::vector<Kernel>;

/// Each steps/NAME_step.cc adds its rows.
#define INGOT_STEP_FILE(name) void add_##name##_kernels(Kernels& table);
#include "cuda/step_files.inc"
#undef INGOT_STEP_FILE

const Kernels& kernel_table();
/// The rows of the best tier that takes the layer, whose variants compete. Empty if there is none.
std::vector<const Kernel*> kernels_for(const Schedule& schedule, const Layer& layer, const Note& note = {});
/// Whether there are such rows, and all have this property.
bool kernels_have(bool Kernel::*property, const Schedule& schedule, const Layer& layer, const Note& note = {});

template <class... Kinds>
bool takes_all(const Schedule& /*schedule*/, const Layer& layer, const Note& /*note*/) {
  return (layer.is<Kinds>() || ...);
}

/// That work, on a first input that is not empty and is computed in FP32.
template <class Kind>
bool takes_floats(const Schedule& schedule, const Layer& layer, const Note& /*note*/) {
  if (!layer.is<Kind>()) return false;
  const Slot& x = schedule.slot(layer.inputs[0]);
  return computed_type(x.dtype) == DType::float32 && bytes_of(x) > 0;
}

/// For a row with one variant, of one launch.
template <Launch (*kMake)(LayerScope&)>
Offers one_launch(LayerScope& scope) {
  return only({kMake(scope)});
}

}  // namespace ingot::cuda
