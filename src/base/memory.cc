#include "base/memory.h"

#include <atomic>

#include "base/error.h"
#include "base/machine.h"
#include "base/text.h"
#include "ingot/library.h"

namespace ingot {

std::shared_ptr<void> own_block(void* block, size_t bytes, void (*free_block)(void* block, size_t bytes)) {
  static std::atomic<size_t> counted;
  const size_t total = counted += bytes;
  std::shared_ptr<void> owner(block, [bytes, free_block](void* owned) {
    free_block(owned, bytes);
    counted -= bytes;
  });
  if (const size_t limit = limits().memory_bytes; limit > 0) {
    INGOT_CHECK(total <= limit, limit_exceeded, "{} more would be past the limit of {} of host memory in all",
                format_bytes(bytes), format_bytes(limit));
  } else {
    static const size_t usable = usable_memory_bytes();
    INGOT_CHECK(total <= usable, out_of_memory, "out of host memory: {} more would be past the {} that there is",
                format_bytes(bytes), format_bytes(usable));
  }
  return owner;
}

}  // namespace ingot
