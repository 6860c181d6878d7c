#pragma once

#include "base/shape.h"
#include "runtime/backend.h"

namespace ingot {

/// A tensor that stays where it was made: in host memory, on a worker's device, or both. Copies share the elements.
class Held {
 public:
  Held() = default;
  explicit Held(const Tensor& tensor) : dtype_(tensor.dtype()), shape_(tensor.shape()), host_(tensor) {}
  /// The caller's memory.
  Held(DType dtype, const Shape& shape, void* device)
      : dtype_(dtype), shape_(shape), on_device_(true), device_(device) {}
  /// Room for a tensor, on the device if that has memory of its own.
  Held(DType dtype, const Shape& shape, Worker& worker);

  explicit operator bool() const { return on_device_ || host_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t bytes() const { return element_count(shape_) * size_of(dtype_); }
  bool is_on_device() const { return on_device_; }
  /// The device's copy if there is one, from byte `offset` on.
  Binding binding(size_t offset = 0) const;

  bool overlaps(const Held& other) const;

  /// The host's copy, or else a new one.
  Tensor on_host(Worker& worker) const;
  /// The same tensor, with a copy on the device.
  Held on_device(Worker& worker) const;
  /// Its first elements, under another shape.
  Held start(const Shape& shape) const;

 private:
  DType dtype_ = DType::float32;
  Shape shape_;
  Tensor host_;
  bool on_device_ = false;
  void* device_ = nullptr;
  std::shared_ptr<void> owner_;
};

std::vector<Binding> bindings_of(const std::vector<Held>& tensors);

}  // namespace ingot
