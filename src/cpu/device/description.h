// What planning assumes of a core.
#pragma once

#include "plan/kernel_table.h"

namespace ingot::cpu {

struct Description {
  Rates tuned, general, reference;
  /// For a whole run: binding, and waking the threads.
  double run_microseconds;

  const Rates& of(Tier tier) const { return tier == Tier::tuned ? tuned : tier == Tier::general ? general : reference; }
};

/// Round estimates for one core of an EPYC with Zen 5. They only rank layers for the warning about untuned ones.
inline constexpr Description kZen5 = {
    .tuned = {.flops_per_microsecond = 110e3, .bytes_per_microsecond = 30e3, .start_microseconds = 0.2},
    .general = {.flops_per_microsecond = 10e3, .bytes_per_microsecond = 4e3, .start_microseconds = 0.2},
    .reference = {.flops_per_microsecond = 8e3, .bytes_per_microsecond = 2e3, .start_microseconds = 0.7},
    .run_microseconds = 1,
};

}  // namespace ingot::cpu
