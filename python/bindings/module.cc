#include <array>

#include "bindings.h"

namespace ingot::python {
namespace {

/// Raises `ingot.Error`, which is defined in Python so that it pickles.
void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  constexpr std::array kCodes = {"invalid_argument", "invalid_model",  "unsupported", "io",      "device",
                                 "out_of_memory",    "limit_exceeded", "cancelled",   "internal"};
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    if (PyErr_Occurred()) return;  // The signal handler's exception that interrupted the call.
    const DelayExit delay;
    // A message may quote a file's bytes.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    const nb::object type = nb::module_::import_("ingot._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(message, kCodes.at(static_cast<size_t>(error.code()))).ptr());
  }
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_prop_ro("device", [](const DeviceInfo& info) { return to_string(info.device); })
      .def_ro("name", &DeviceInfo::name)
      .def_ro("architecture", &DeviceInfo::architecture)
      .def_ro("cores", &DeviceInfo::cores, "CPU cores that this process may use, or GPU multiprocessors.")
      .def_ro("memory_bytes", &DeviceInfo::memory_bytes)
      .def_prop_ro("fast_precisions",
                   [](const DeviceInfo& info) {
                     std::vector<std::string_view> names;
                     for (const Precision precision : info.fast_precisions) names.push_back(to_string(precision));
                     return names;
                   })
      .def("__repr__", [](const DeviceInfo& info) { return "<" + to_string(info.device) + ": " + info.name + ">"; });
  module.def("devices", &devices, Unlocked(), "The CPU, and every usable GPU.");
}

void bind_limits(nb::module_& module) {
  nb::class_<Limits>(module, "Limits", "Bounds on what a file may ask for.")
      .def_rw("rank", &Limits::rank)
      .def_rw("tensor_bytes", &Limits::tensor_bytes)
      .def_rw("nodes", &Limits::nodes)
      .def_rw("nesting", &Limits::nesting)
      .def_rw("picture_pixels", &Limits::picture_pixels)
      .def_rw("loop_iterations", &Limits::loop_iterations)
      .def_rw("memory_bytes", &Limits::memory_bytes);
  module.def("limits", &limits, "A copy of the limits in force.");
  module.def("set_limits", &set_limits, "limits"_a);
}

}  // namespace
}  // namespace ingot::python

NB_MODULE(_core, module) {
  using namespace ingot::python;
  // A daemon thread's objects outlive the interpreter, and that is no leak to tell its user about.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  watch_interpreter();
  module.def("version", &ingot::version);
  module.def(
      "_guard_output",
      [](const Path& output, const Path& model, const std::vector<Path>& others) {
        ingot::FileGuard guard;
        guard.reads_model(model.text);
        for (const Path& path : others) guard.reads(path.text);
        guard.writes(output.text);
      },
      "output"_a, "model"_a, "others"_a, "Raises if `output` is one of the files that are read.");
  bind_devices(module);
  bind_limits(module);
  bind_graph(module);
  bind_ops(module);
  bind_engine(module);
  bind_executor(module);
  bind_quantize(module);
  bind_vision(module);
}
