// `ingot._core`: the C++ API, nearly as it is. The Python package around it adds what is easier to say in Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "ingot/ingot.h"
#include "interpreter.h"

namespace ingot::python {

using nb::literals::operator""_a;

/// Any call that can take long, or wait for a thread that calls Python, is made without the interpreter's lock.
using Unlocked = nb::call_guard<Unlock>;

using ShapeMap = std::map<std::string, Shape>;
using Arrays = nb::typed<nb::dict, nb::str, nb::any>;

/// An array's memory. A tensor keeps its array alive.
using Memory = std::variant<Tensor, DeviceBuffer>;
enum class Access { read, write };

/// Copies only an array that is to be read and is not contiguous. `what` starts any message.
Memory memory_of(nb::handle array, std::string_view what, Access access, const Device& device = {});
Tensor tensor_of(nb::handle array, std::string_view what);
/// A dictionary of arrays in host memory, to be read.
TensorMap tensors_of(const nb::dict& arrays);
/// Shares the elements. NumPy has no bfloat16, which becomes float32.
nb::object to_numpy(const Tensor& tensor);
Arrays to_numpy(const TensorMap& tensors);
/// From a name, or anything that `numpy.dtype` takes.
DType parse_dtype(nb::handle dtype);

/// A `str` or a `pathlib.Path`.
struct Path {
  std::string text;
};

inline std::span<const std::byte> span_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// The enumerator called `name`, where `names` lists them all in order.
template <class Enum>
Enum enumerator(std::string_view name, std::initializer_list<std::string_view> names) {
  std::string choices;
  for (const std::string_view& candidate : names) {
    if (candidate == name) return static_cast<Enum>(&candidate - names.begin());
    choices.append(choices.empty() ? "" : ", ").append(candidate);
  }
  throw Error(ErrorCode::invalid_argument, "'" + std::string(name) + "' is not one of " + choices);
}

/// A file's text need not be UTF-8.
inline nb::typed<nb::dict, nb::str, nb::str> metadata_dict(const Metadata& metadata) {
  const auto decoded = [](const std::string& text) {
    return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  };
  nb::dict entries;
  for (const auto& [key, text] : metadata) entries[decoded(key)] = decoded(text);
  return entries;
}

/// Runs `work` without the interpreter's lock.
template <class Work>
auto unlocked(const Work& work) {
  const Unlock unlock;
  return work();
}

void bind_graph(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_executor(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_vision(nb::module_& module);

/// For the conversions of arguments, which report a mismatch by returning false.
template <class Work>
bool succeeds(const Work& work) noexcept {
  try {
    work();
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace ingot::python

namespace nanobind::detail {

template <>
struct type_caster<ingot::Tensor> {
  NB_TYPE_CASTER(ingot::Tensor, const_name("numpy.typing.NDArray[typing.Any]"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return ingot::python::succeeds([&] { value = ingot::python::tensor_of(source, "an argument"); });
  }
  static handle from_cpp(const ingot::Tensor& tensor, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    handle array;
    ingot::python::succeeds([&] { array = ingot::python::to_numpy(tensor).release(); });
    return array;
  }
};

template <>
struct type_caster<ingot::python::Path> {
  NB_TYPE_CASTER(ingot::python::Path, io_name("str | os.PathLike[str]", "str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const ingot::python::DelayExit delay;
    PyObject* encoded = nullptr;
    if (PyUnicode_FSConverter(source.ptr(), &encoded) == 0) {
      PyErr_Clear();
      return false;
    }
    value.text = steal<bytes>(encoded).c_str();
    return true;
  }
  static handle from_cpp(const ingot::python::Path& path, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeFSDefault(path.text.c_str());
  }
};

}  // namespace nanobind::detail
