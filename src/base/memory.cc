#include "base/memory.h"

#include <atomic>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "ingot/interrupt.h"
#include "ingot/library.h"

namespace ingot {

namespace {

std::atomic<size_t> counted_bytes;

}  // namespace

void charge_memory(size_t bytes) {
  check_interrupt();
  // The rest is left for the code, the stacks and all else that is not counted.
  static const size_t usable = usable_memory_bytes() / 10 * 9;
  const size_t limit = limits().memory_bytes;
  const size_t most = limit > 0 ? limit : usable;
  for (size_t before = counted_bytes; bytes <= most && before <= most - bytes;) {
    if (counted_bytes.compare_exchange_weak(before, before + bytes)) return;
  }
  INGOT_CHECK(limit == 0, limit_exceeded, "{} more would be past the limit of {} of host memory in all",
              format_bytes(bytes), format_bytes(limit));
  fail(ErrorCode::out_of_memory, "out of host memory: {} more would be past the {} that can be used",
       format_bytes(bytes), format_bytes(usable));
}

void release_memory(size_t bytes) noexcept { counted_bytes -= bytes; }

std::shared_ptr<void> own_block(void* block, size_t bytes, void (*free_block)(void* block, size_t bytes)) {
  try {
    charge_memory(bytes);
  } catch (...) {
    free_block(block, bytes);
    throw;
  }
  return {block, [bytes, free_block](void* owned) {
            free_block(owned, bytes);
            release_memory(bytes);
          }};
}

}  // namespace ingot
