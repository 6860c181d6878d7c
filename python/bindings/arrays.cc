// Between tensors and Python's arrays, by DLPack or the buffer protocol.
#include <array>

#include "bindings.h"

namespace ingot::python {
namespace {

constexpr auto kDTypeCount = static_cast<int>(DType::boolean) + 1;

nb::dlpack::dtype to_dlpack(DType dtype) {
  using enum nb::dlpack::dtype_code;
  // In the order of DType.
  constexpr std::array<nb::dlpack::dtype_code, kDTypeCount> kCodes = {Float, Float, Bfloat, Float, Int,  UInt, Int,
                                                                      UInt,  Int,   UInt,   Int,   UInt, Bool};
  return {static_cast<uint8_t>(kCodes[static_cast<int>(dtype)]), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

template <class Matches>
std::optional<DType> find_dtype(const Matches& matches) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (matches(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return std::nullopt;
}

[[noreturn]] void refuse(std::string_view what, const std::string& reason) {
  throw Error(ErrorCode::invalid_argument, "'" + std::string(what) + "' " + reason);
}

using ReadArray = nb::ndarray<nb::ro>;

struct Imported {
  ReadArray array;
  bool is_copy = false;
};

Imported import_array(nb::handle object, std::string_view what, Access access) {
  if (access == Access::write) {
    nb::ndarray<nb::c_contig> array;
    if (nb::try_cast(object, array, false)) return {ReadArray(array)};
    refuse(what, "is written to, so it must be a writable, contiguous array");
  }
  nb::ndarray<nb::ro, nb::c_contig> array;
  for (const bool copies : {false, true}) {
    if (nb::try_cast(object, array, copies)) return {ReadArray(array), copies};
  }
  refuse(what, std::string("must be a NumPy array or DLPack tensor of numbers in native byte order; this ") +
                   nb::inst_name(object).c_str() + " is not");
}

}  // namespace

Memory memory_of(nb::handle array, std::string_view what, Access access, const Device& device) {
  const DelayExit delay;
  Imported found = import_array(array, what, access);
  const auto imported = share(std::move(found.array));
  const auto dtype = find_dtype([&](DType candidate) { return to_dlpack(candidate) == imported->dtype(); });
  if (!dtype) refuse(what, "has an element type that Ingot does not support");
  Shape shape(imported->shape_ptr(), imported->shape_ptr() + imported->ndim());
  void* data = const_cast<void*>(imported->data());

  const int place = imported->device_type();
  if (place == nb::device::cpu::value || place == nb::device::cuda_host::value) {
    if (access == Access::read && reinterpret_cast<uintptr_t>(data) % size_of(*dtype) != 0) {
      return Tensor::copy_of(*dtype, std::move(shape), {static_cast<const std::byte*>(data), imported->nbytes()});
    }
    return Tensor::wrap(*dtype, std::move(shape), data, imported);
  }
  const bool is_cuda = place == nb::device::cuda::value || place == nb::device::cuda_managed::value;
  if (!is_cuda || device.kind != DeviceKind::cuda || device.index != imported->device_id()) {
    refuse(what, "is on " + (is_cuda ? "cuda:" + std::to_string(imported->device_id()) : "another kind of device") +
                     ", but is needed on " + to_string(device));
  }
  // Nothing would keep a contiguous copy alive.
  if (found.is_copy) refuse(what, "is in GPU memory, so it must be contiguous");
  return DeviceBuffer{data, *dtype, std::move(shape)};
}

Tensor tensor_of(nb::handle array, std::string_view what) {
  return std::get<Tensor>(memory_of(array, what, Access::read));
}

TensorMap tensors_of(const nb::dict& arrays) {
  TensorMap tensors;
  for (const auto& [key, array] : arrays) {
    const nb::str name(key);
    tensors.emplace(name.c_str(), tensor_of(array, name.c_str()));
  }
  return tensors;
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::bfloat16) return to_numpy(tensor.cast(DType::float32));
  const DelayExit delay;
  auto kept = std::make_unique<Tensor>(tensor);
  const nb::capsule owner(kept.get(), [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  void* data = kept.release()->data();
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, to_dlpack(tensor.dtype())).cast();
}

Arrays to_numpy(const TensorMap& tensors) {
  Arrays arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::str(name.data(), name.size())] = to_numpy(tensor);
  return arrays;
}

DType parse_dtype(nb::handle given) {
  const DelayExit delay;
  const auto name = nb::cast<std::string>(
      nb::isinstance<nb::str>(given) ? nb::borrow(given) : nb::str(nb::module_::import_("numpy").attr("dtype")(given)));
  const auto dtype = find_dtype([&](DType candidate) { return to_string(candidate) == name; });
  if (!dtype) refuse(name, "is not an element type");
  return *dtype;
}

}  // namespace ingot::python
