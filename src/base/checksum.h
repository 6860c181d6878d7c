#pragma once

#include <cstdint>

namespace ingot {

/// Whoever crafts a file can mend its checksums, and a fuzzer cannot. So in its build every checksum matches.
constexpr bool checksums_match([[maybe_unused]] uint64_t computed, [[maybe_unused]] uint64_t stored) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return true;
#else
  return computed == stored;
#endif
}

}  // namespace ingot
