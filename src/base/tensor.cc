#include "ingot/tensor.h"

#include <cstdlib>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/stowage.h"

namespace ingot {
namespace {

constexpr size_t kTensorAlignment = 64;

int64_t checked_size(DType dtype, const Shape& shape) {
  INGOT_CHECK(is_static(shape), invalid_argument, "a tensor cannot have the free shape {}", to_string(shape));
  check_shape(shape, dtype);
  return element_count(shape);
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)), size_(checked_size(dtype, shape_)) {
  // calloc leaves large blocks untouched until they are written, which an aligned allocation and memset would not.
  size_t space = bytes() + kTensorAlignment;
  elements_ = std::calloc(space, 1);
  INGOT_CHECK(elements_, out_of_memory, "out of host memory for a {} tensor of shape {}", to_string(dtype),
              to_string(shape_));
  owner_ = own_block(elements_, space, [](void* block, size_t /*bytes*/) { std::free(block); });
  std::align(kTensorAlignment, bytes(), elements_, space);
}

Tensor Tensor::copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  const int64_t size = checked_size(dtype, shape);
  INGOT_CHECK(bytes.size() == size * size_of(dtype), invalid_argument,
              "shape {} needs {} {} values, but {:g} are given", to_string(shape), size, to_string(dtype),
              static_cast<double>(bytes.size()) / static_cast<double>(size_of(dtype)));
  Tensor tensor(dtype, std::move(shape));
  if (!bytes.empty()) std::memcpy(tensor.elements_, bytes.data(), bytes.size());
  return tensor;
}

Tensor Tensor::wrap(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.size_ = checked_size(dtype, shape);
  if (tensor.size_ == 0) return {dtype, std::move(shape)};
  INGOT_CHECK(data, invalid_argument, "a tensor cannot wrap a null pointer");
  INGOT_CHECK(reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0, invalid_argument,
              "the memory is not aligned for {}", to_string(dtype));
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.elements_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  INGOT_CHECK(checked_size(dtype_, shape) == size_, invalid_argument, "a tensor of shape {} cannot take shape {}",
              to_string(shape_), to_string(shape));
  Tensor tensor = *this;
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor Tensor::clone() const {
  return elements_ ? copy_of(dtype_, shape_, {static_cast<const std::byte*>(data()), bytes()}) : Tensor();
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_ || !elements_) return *this;
  Tensor result(dtype, shape_);
  visit_dtype(dtype_, [&]<class From>(From) {
    visit_dtype(dtype, [&]<class To>(To) {
      const auto* from = static_cast<const From*>(data());
      auto* to = static_cast<To*>(result.elements_);
      for (int64_t i = 0; i < size_; ++i) to[i] = convert<To>(from[i]);
    });
  });
  return result;
}

void Tensor::restore() const { stowage_->restore(); }

void Tensor::expect(DType dtype) const {
  INGOT_CHECK(dtype == dtype_, invalid_argument, "the tensor holds {}, not {}", to_string(dtype_), to_string(dtype));
}

}  // namespace ingot
