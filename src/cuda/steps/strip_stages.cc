#include "cuda/steps/strip_stages.h"

#include <algorithm>
#include <span>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kStepBytes = int64_t{32} * 64;

/// Bytes that a tensor has. It is written once `from` stages are done, and is not needed once `until` of them are.
struct Tenancy {
  int64_t start = 0, bytes = 0;
  int64_t from = 0, until = 0;
};

struct Needs {
  std::vector<Tenancy> tenancies;
  std::vector<int64_t> steps;  ///< Of each stage.
};

/// A product starts only when all before it is over, so its first stage stands for that.
Needs needs_of(const Schedule& schedule, const Strip& strip) {
  constexpr int64_t kGroupBytes = int64_t{64} * kStripRows;
  Needs needs;
  std::vector<Tenancy>& all = needs.tenancies;
  if (!strip.parts[0].layer.is_norm()) all.push_back({0, strip.parts[0].read_bytes});
  size_t first_needed = 0;
  for (size_t i = 0; i < strip.parts.size(); ++i) {
    const Strip::Part& part = strip.parts[i];
    const int64_t begun = std::ssize(needs.steps);
    if (part.layer.is_norm()) {
      all.push_back({written_at(strip, i), part.written_bytes, begun});
      continue;
    }
    const Slot& result = schedule.slot(part.layer.outputs[0]);
    const int64_t groups = result.shape.back() / 64;
    const int64_t depth = schedule.slot(part.layer.inputs[0]).shape.back();
    const int64_t per_group = depth / 32 / stage_steps(depth);
    needs.steps.resize(begun + groups * per_group, stage_steps(depth));
    if (!is_8bit(result.dtype)) all.push_back({written_at(strip, i), part.written_bytes, begun});
    for (; first_needed < all.size(); ++first_needed) all[first_needed].until = std::ssize(needs.steps) + 1;
    // Codes come 64 columns at a time, when the warpgroup before may still be at work.
    for (int64_t group = 0; is_8bit(result.dtype) && group < groups; ++group) {
      all.push_back({written_at(strip, i) + group * kGroupBytes, kGroupBytes,
                     begun + std::max<int64_t>(group - 1, 0) * per_group});
    }
  }
  return needs;
}

}  // namespace

int64_t written_at(const Strip& strip, size_t index) {
  return index % 2 == 0 ? strip.shared_bytes - strip.parts[index].written_bytes : 0;
}

/// Smaller stages cost more in barriers, and three must fit in the least ring (DINOv2 on an H100).
int64_t stage_steps(int64_t depth) {
  int64_t steps = Strip::kLeastRingBytes / 3 / kStepBytes;
  while (depth / 32 % steps != 0) --steps;
  return steps;
}

std::vector<StripStage> place_stages(const Schedule& schedule, const Strip& strip, int64_t room) {
  const Needs needs = needs_of(schedule, strip);
  // For each step's worth of memory, how many stages are done when the last that had it is.
  std::vector<int64_t> used_until(room / kStepBytes);
  std::vector<StripStage> stages;
  for (int64_t stage = 0; stage < std::ssize(needs.steps); ++stage) {
    std::vector<int64_t> free_after = used_until;
    for (const Tenancy& tensor : needs.tenancies) {
      for (int64_t at = tensor.start; stage >= tensor.from && at < tensor.start + tensor.bytes; at += kStepBytes)
        free_after[at / kStepBytes] = std::max(free_after[at / kStepBytes], tensor.until);
    }
    const int64_t steps = needs.steps[stage];
    StripStage best{0, INT64_MAX};
    for (int64_t first = std::ssize(free_after) - steps; first >= 0; first -= steps) {
      const int64_t after = std::ranges::max(std::span(free_after).subspan(first, steps));
      if (after < best.after) best = {first * kStepBytes, after};
    }
    // A stage is given back only once the next has begun, unless it is the last of its columns.
    INGOT_CHECK(best.after <= stage, internal, "a stage of a strip would wait for itself");
    std::fill_n(used_until.begin() + best.start / kStepBytes, steps, stage + 1);
    stages.push_back({best.start, std::max(best.after, stage + 1 - kMostStripStagesAhead)});
  }
  return stages;
}

}  // namespace ingot::cuda
