#pragma once

#include <cstddef>
#include <memory>

namespace ingot::cpu {

inline constexpr int kCacheLine = 64;

/// Zeroed memory that starts on a cache line. A large block is in huge pages where the system has them.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);

  size_t bytes() const { return bytes_; }
  template <class T>
  T* as() {
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace ingot::cpu
