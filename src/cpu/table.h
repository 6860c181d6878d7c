// Every way that the CPU runs a layer. Choice, the tests and docs/operators.md all read this table.
#pragma once

#include "cpu/steps/step.h"
#include "plan/kernel_table.h"

namespace ingot::cpu {

struct Kernel {
  std::string_view name;
  std::string_view summary;  ///< Of the layers that it takes.
  Tier tier = Tier::tuned;
  bool (*takes)(const Schedule& schedule, const Layer& layer);
  StepPtr (*make)(const StepContext& context, const Layer& layer);
  /// Builds a graph that it runs.
  Value (*example)(Example& parts);
  /// Microseconds on one core. Null means by the rates of its tier.
  double (*estimate)(const Schedule& schedule, const Layer& layer) = nullptr;
  bool takes_epilogue = false;
  /// Whether the slot may have gaps between its rows. Null means never.
  bool (*takes_pitch)(const Schedule& schedule, const Layer& layer, int slot) = nullptr;
  /// Whether the output may be written over an operand of its type and shape.
  bool in_place = false;
  /// Set if the steps are `RowStep`s. `producer`, if not null, computes input 0; only dense layers are given one.
  RowStepPtr (*make_rows)(const StepContext& context, const Layer& layer, RowStepPtr producer) = nullptr;

  double microseconds(const Schedule& schedule, const Layer& layer) const;
};

using Kernels = std::vector<Kernel>;

/// Each steps/NAME_step.cc adds its rows.
#define INGOT_STEP_FILE(name) void add_##name##_kernels(Kernels& table);
#include "cpu/step_files.inc"
#undef INGOT_STEP_FILE

const Kernels& kernel_table();
/// Of the rows that take the layer, the one with the best tier, and then with the lowest estimate.
const Kernel& kernel_for(const Schedule& schedule, const Layer& layer);
/// Whether more than the reference runs the node, whose sizes are known.
bool has_kernel(const Node& node);
MemoryRules memory_rules(const Schedule& schedule, const Target& target);

// Common entries for a row.

template <class Kind>
StepPtr make_step(const StepContext& context, const Layer& layer) {
  return std::make_unique<Kind>(context, layer);
}

template <class Kind>
bool takes_all(const Schedule& /*schedule*/, const Layer& layer) {
  return layer.is<Kind>();
}

template <class Kind>
bool takes_floats(const Schedule& schedule, const Layer& layer) {
  return layer.is<Kind>() && schedule.slot(layer.inputs[0]).dtype == DType::float32;
}

inline bool takes_any_pitch(const Schedule& /*schedule*/, const Layer& /*layer*/, int /*slot*/) { return true; }

}  // namespace ingot::cpu
