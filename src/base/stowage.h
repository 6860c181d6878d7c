// Weights that a device has packed need not be held as they were given too, if the packed form can give them back.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/fork.h"
#include "base/memory.h"
#include "ingot/tensor.h"

namespace ingot::detail {

/// Another form of a tensor's elements. They are written out when something first reads them, and then stay.
class Stowage {
 public:
  virtual ~Stowage() = default;

  /// A tensor like `model` whose elements `stowage` holds. Until they are read, they take only addresses.
  static Tensor tensor(const Tensor& model, std::shared_ptr<Stowage> stowage);
  /// Null for an ordinary tensor.
  static const Stowage* of(const Tensor& tensor) { return tensor.stowage_; }
  /// What `data` gives, for telling tensors apart. It must not be read through.
  static const void* address(const Tensor& tensor) { return tensor.elements_; }
  /// How many tensors share its elements.
  static int64_t holders(const Tensor& tensor) { return tensor.owner_.use_count(); }

  /// What a backend has made of the elements by this recipe, if that is still held; else null.
  virtual std::shared_ptr<const void> form(const std::string& recipe) const = 0;
  bool is_restored() const { return is_restored_.load(std::memory_order_acquire); }
  /// Throws past the limit on memory.
  void restore();

 protected:
  /// Is called once, and must wait for nothing.
  virtual void write_out(void* elements) = 0;

 private:
  BriefMutex mutex_;
  std::shared_ptr<void> block_;
  size_t bytes_ = 0;
  std::unique_ptr<MemoryCharge> charge_;
  std::atomic<bool> is_restored_ = false;
};

}  // namespace ingot::detail

namespace ingot {

inline const void* address_of(const Tensor& tensor) { return detail::Stowage::address(tensor); }
/// Whether reading it would bring its elements back into memory.
inline bool is_stowed(const Tensor& tensor) {
  const detail::Stowage* stowage = detail::Stowage::of(tensor);
  return stowage && !stowage->is_restored();
}

}  // namespace ingot
