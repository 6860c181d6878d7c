// The count of host memory behind `Limits::memory_bytes`. Linux grants memory that it does not have, and kills the
// process once that is written, so whatever a small file can make large is counted here.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace ingot {

/// Past the limit, this counts nothing and throws. Its callers are ready for that, so an interrupt takes effect here
/// too.
void charge_memory(size_t bytes);
void release_memory(size_t bytes) noexcept;

/// Takes over a block that has just been allocated, and counts it until its last owner goes. Past the limit it frees
/// the block and throws.
std::shared_ptr<void> own_block(void* block, size_t bytes, void (*free_block)(void* block, size_t bytes));

/// Counts memory that its owner holds in plain containers. A copy counts it again.
class MemoryCharge {
 public:
  MemoryCharge() = default;
  explicit MemoryCharge(size_t bytes) { add(bytes); }
  MemoryCharge(const MemoryCharge& other) : MemoryCharge(other.bytes_) {}
  MemoryCharge& operator=(const MemoryCharge&) = delete;
  ~MemoryCharge() { release_memory(bytes_ + spare_); }

  void add(size_t bytes) {
    if (bytes > spare_) {
      charge_memory(bytes + kAhead);
      spare_ += bytes + kAhead;
    }
    spare_ -= bytes;
    bytes_ += bytes;
  }
  size_t bytes() const { return bytes_; }

 private:
  /// Counted before it is needed, since a graph adds a little for each tensor.
  static constexpr size_t kAhead = 8192;

  size_t bytes_ = 0;
  size_t spare_ = 0;
};

template <class T>
struct CountedAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  CountedAllocator() = default;
  template <class Other>
  explicit CountedAllocator(const CountedAllocator<Other>& /*other*/) {}
  bool operator==(const CountedAllocator&) const = default;

  T* allocate(size_t count) {
    charge_memory(count * sizeof(T));
    try {
      return std::allocator<T>().allocate(count);
    } catch (...) {
      release_memory(count * sizeof(T));
      throw;
    }
  }
  void deallocate(T* block, size_t count) noexcept {
    std::allocator<T>().deallocate(block, count);
    release_memory(count * sizeof(T));
  }
};

/// For every list whose length follows a tensor's size, or a number in a file.
template <class T>
using CountedVector = std::vector<T, CountedAllocator<T>>;

}  // namespace ingot
