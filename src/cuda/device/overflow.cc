#include "cuda/device/overflow.h"

#include <algorithm>
#include <numeric>
#include <set>
#include "cuda/fusion/gemm_form.h"

namespace ingot::cuda {
namespace {

using Flags = std::span<const uint32_t>;

Flags flags_of(const Program& program, const RunStatus& status) {
  return std::span(status.overflows).first(std::min(program.schedule.layers.size(), RunStatus::kFlags));
}

bool has_flags(Flags flags) { return std::reduce(flags.begin(), flags.end(), 0U, std::bit_or()) != 0; }

/// By layer: it has overflowed, or is one of the few that may have.
std::vector<bool> blamed_layers(const Program& program, Flags flags) {
  const std::vector<Layer>& layers = program.schedule.layers;
  std::vector<bool> blamed(layers.size());
  std::set<int> suspects;
  const size_t first = std::ranges::find_if(flags, [](uint32_t raised) { return raised != 0; }) - flags.begin();
  for (size_t i = layers.size(); i-- > 0;) {
    const Layer& layer = layers[i];
    const int result = layer.outputs[0];
    const auto has = [&](Flag flag) { return (flags[i % flags.size()] >> 8 * static_cast<int>(flag) & 1) != 0; };
    const bool is_unexcused = i % flags.size() == first && !has(Flag::reads_non_finite);
    const bool has_found = is_unexcused && has(Flag::reads_overflow);
    const bool has_written = is_unexcused && !has_found && has(Flag::writes_infinity);
    // What it has written may come from an untested tensor that no probe has met yet.
    const bool is_suspect =
        has_written || std::ranges::any_of(layer.outputs, [&](int slot) {
          return suspects.contains(slot) && (!program.watch.knows(slot) || program.watch.is_untested(slot));
        });
    blamed[i] = has(Flag::overflows) || is_suspect;
    // A layer with a prologue computes its own input.
    if (has_found && layer.inputs[0] < 0) blamed[i] = true;
    if (has_found) suspects.insert(layer.inputs.begin(), layer.inputs.end());
    if (is_suspect && !is_float_matmul(layer) && !program.watch.probes.contains(result)) {
      for (const int slot : layer.reads()) suspects.insert(slot);
    }
  }
  return blamed;
}

}  // namespace

bool has_overflows(const Program& program, const RunStatus& status) {
  const Flags flags = flags_of(program, status);
  return has_flags(flags) && std::ranges::count(blamed_layers(program, flags), true) > 0;
}

std::vector<std::string> take_overflows(const Program& program, RunStatus& status, bool was_repeated) {
  if (!has_flags(flags_of(program, status))) return {};
  const Schedule& schedule = program.schedule;
  std::vector<bool> blamed = blamed_layers(program, flags_of(program, status));
  // What overflowed in one run is an input of the next, where it passes for an infinity that the caller gave.
  if (was_repeated && std::ranges::count(blamed, true) == 0) blamed.flip();
  std::vector<std::string> names;
  std::set<std::string> seen;
  std::set<int> huge_slots;
  const auto is_huge = [&](int slot) { return huge_slots.contains(slot); };
  for (size_t i = 0; i < schedule.layers.size(); ++i) {
    const Layer& layer = schedule.layers[i];
    const bool overflows = blamed[i];
    if (!overflows && std::ranges::none_of(layer.reads(), is_huge)) continue;
    if (seen.insert(layer.name).second) names.push_back(layer.name);
    // A residual stream stays as large as it has become.
    const bool may_shrink = layer.work.flops > 0 || layer.is_norm() || layer.is<work::Softmax>();
    const bool divides = std::ranges::count(layer.epilogue, Function::div, &Instruction::function) > 0;
    if (overflows || (!divides && (!may_shrink || std::ranges::any_of(layer.operands, is_huge))))
      huge_slots.insert(layer.outputs.begin(), layer.outputs.end());
  }
  status.overflows = {};
  return names;
}

}  // namespace ingot::cuda
