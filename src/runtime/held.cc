#include "runtime/held.h"

#include <algorithm>

namespace ingot {

Held::Held(DType dtype, const Shape& shape, Worker& worker) : dtype_(dtype), shape_(shape) {
  check_shape(shape, dtype);
  owner_ = worker.allocate(bytes());
  device_ = owner_.get();
  on_device_ = device_ != nullptr;
  if (!on_device_) host_ = Tensor(dtype, shape);
}

Binding Held::binding(size_t offset) const {
  // A tensor is a handle: an output's elements are written through it.
  return {static_cast<std::byte*>(on_device_ ? device_ : const_cast<void*>(host_.data())) + offset, on_device_};
}

bool Held::overlaps(const Held& other) const {
  const auto begin = reinterpret_cast<uintptr_t>(binding().data);
  const auto other_begin = reinterpret_cast<uintptr_t>(other.binding().data);
  return std::max(begin, other_begin) < std::min(begin + bytes(), other_begin + other.bytes());
}

Tensor Held::on_host(Worker& worker) const {
  if (host_ || !on_device_) return host_;
  Tensor copy(dtype_, shape_);
  worker.copy({copy.data()}, binding(), bytes());
  return copy;
}

Held Held::on_device(Worker& worker) const {
  if (on_device_ || !host_) return *this;
  Held both = *this;
  both.owner_ = worker.allocate(bytes());
  both.device_ = both.owner_.get();
  both.on_device_ = both.device_ != nullptr;
  if (both.on_device_) worker.copy(both.binding(), binding(), bytes());
  return both;
}

Held Held::start(const Shape& shape) const {
  Held part = *this;
  part.shape_ = shape;
  if (host_) part.host_ = Tensor::wrap(dtype_, shape, const_cast<void*>(host_.data()), std::make_shared<Tensor>(host_));
  return part;
}

std::vector<Binding> bindings_of(const std::vector<Held>& tensors) {
  std::vector<Binding> bindings;
  bindings.reserve(tensors.size());
  for (const Held& tensor : tensors) bindings.push_back(tensor.binding());
  return bindings;
}

}  // namespace ingot
