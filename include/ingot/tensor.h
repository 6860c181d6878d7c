#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ingot/export.h"

namespace ingot {

enum class DType : uint8_t {
  float32,
  float16,
  bfloat16,
  float64,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  boolean,
};

/// Bytes per element.
INGOT_API size_t size_of(DType dtype);
/// NumPy's name for the type: "float32", "uint8", "bool".
INGOT_API std::string_view to_string(DType dtype);

template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "not a tensor element type");
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::float32 : DType::float64;
  constexpr bool is_signed = std::is_signed_v<T>;
  if (sizeof(T) == 1) return is_signed ? DType::int8 : DType::uint8;
  if (sizeof(T) == 2) return is_signed ? DType::int16 : DType::uint16;
  if (sizeof(T) == 4) return is_signed ? DType::int32 : DType::uint32;
  return is_signed ? DType::int64 : DType::uint64;
}

/// Sizes of the axes, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

/// In a graph's shapes, a size that is settled only when the network runs.
inline constexpr int64_t kFree = -1;

/// "[?, 3, 224, 224]".
INGOT_API std::string to_string(const Shape& shape);

namespace detail {
class Stowage;
}

/// A dense, row-major array in host memory. Copies share the elements; `clone` does not.
class INGOT_API Tensor {
 public:
  /// No tensor. It converts to false.
  Tensor() = default;
  /// A tensor of zeros.
  Tensor(DType dtype, Shape shape);

  /// A copy of `values`, whose count must fit `shape`.
  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& values) {
    return copy_of(dtype_of<T>(), std::move(shape), std::as_bytes(std::span(values)));
  }
  template <class T>
  static Tensor scalar(T value) {
    return copy_of(dtype_of<T>(), {}, std::as_bytes(std::span(&value, 1)));
  }
  /// A copy of `bytes`, whose length must fit `dtype` and `shape`.
  static Tensor copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes);
  /// The caller's memory, not copied. It must outlive the tensor and its copies, unless `owner` keeps it alive.
  static Tensor wrap(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner = nullptr);

  explicit operator bool() const { return elements_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * size_of(dtype_); }
  void* data() { return readable(); }
  const void* data() const { return readable(); }
  /// False for memory that was wrapped without an owner.
  bool owns_data() const { return owner_ != nullptr; }

  /// The elements. `T` must be the tensor's type.
  template <class T>
  std::span<T> values() {
    expect(dtype_of<T>());
    return {static_cast<T*>(readable()), static_cast<size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    expect(dtype_of<T>());
    return {static_cast<const T*>(readable()), static_cast<size_t>(size_)};
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  Tensor clone() const;
  /// The values in another type; this tensor itself if it has that type. Floats become integers by dropping the
  /// fraction and saturating, and NaN becomes 0.
  Tensor cast(DType dtype) const;

 private:
  friend class detail::Stowage;

  void expect(DType dtype) const;
  void restore() const;
  void* readable() const {
    if (stowage_) restore();
    return elements_;
  }

  DType dtype_ = DType::float32;
  Shape shape_;
  int64_t size_ = 0;
  void* elements_ = nullptr;
  std::shared_ptr<const void> owner_;
  detail::Stowage* stowage_ = nullptr;  ///< The owner, for an engine's weights that it holds in another form.
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

}  // namespace ingot
