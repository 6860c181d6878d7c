#include "cpu/device/buffer.h"

#include <sys/mman.h>

#include <cstdlib>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

namespace ingot::cpu {

Buffer::Buffer(size_t bytes) : bytes_(bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = bytes >= kHugePage;
  const size_t alignment = huge ? kHugePage : kCacheLine;
  size_t space = bytes + alignment;
  data_ =
      huge ? mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : std::calloc(space, 1);
  INGOT_CHECK(data_ && data_ != MAP_FAILED, out_of_memory, "out of host memory for a block of {}", format_bytes(bytes));
  const auto unmap = [](void* block, size_t size) { munmap(block, size); };
  const auto release = [](void* block, size_t /*size*/) { std::free(block); };
  owner_ = own_block(data_, space, huge ? +unmap : +release);
  std::align(alignment, bytes, data_, space);
  if (huge) madvise(data_, bytes, MADV_HUGEPAGE);
}

}  // namespace ingot::cpu
