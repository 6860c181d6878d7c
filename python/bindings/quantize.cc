// Calibration, quantisation and comparison.
#include "bindings.h"

namespace ingot::python {
namespace {

/// `items` yields dictionaries of arrays, or arrays for a graph with one input.
Batches batches_from(const Graph& graph, const nb::iterator& items) {
  return {[&graph, &items]() -> std::optional<TensorMap> {
    const Lock lock;
    const nb::object item = nb::steal(or_sleep_until_exit([&] { return PyIter_Next(items.ptr()); }));
    const DelayExit delay;
    if (PyErr_Occurred() || PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!item.is_valid()) return std::nullopt;
    if (nb::hasattr(item, "keys")) return tensors_of(nb::cast<nb::dict>(nb::builtins()["dict"](item)));
    if (graph.inputs().size() != 1) {
      throw Error(ErrorCode::invalid_argument, "the graph has several inputs, so each batch must be a dictionary");
    }
    const std::string name = graph.inputs()[0].name();
    return TensorMap{{name, tensor_of(item, name)}};
  }};
}

Calibration calibrate(const Graph& graph, const nb::iterable& batches, const std::string& device, int threads) {
  const auto items = nb::steal<nb::iterator>(or_sleep_until_exit([&] { return PyObject_GetIter(batches.ptr()); }));
  if (!items.is_valid()) throw nb::python_error();
  return unlocked([&, copy = graph.clone()] {
    return Calibration::measure(copy, batches_from(copy, items), {.device = device, .threads = threads});
  });
}

Graph quantized(const Graph& graph, const Calibration& calibration, std::string_view method, double quantile,
                const std::vector<std::string>& float_layers, bool correct_bias, std::optional<double> max_error) {
  const QuantizeOptions options{
      .method = enumerator<CalibrationMethod>(method, {"mse", "entropy", "percentile", "minmax"}),
      .quantile = quantile,
      .float_layers = float_layers,
      .correct_bias = correct_bias,
      .max_error = max_error};
  return unlocked([&, copy = graph.clone()] { return quantize(copy, calibration, options); });
}

void bind_compare(nb::module_& module) {
  nb::class_<LayerError>(module, "LayerError", "How far one kernel's result is from FP32, as relative L2 norms.")
      .def_ro("layer", &LayerError::layer)
      .def_ro("tensor", &LayerError::tensor)
      .def_ro("own", &LayerError::own, "The error if all before the layer were exact.")
      .def_ro("accumulated", &LayerError::accumulated)
      .def_ro("rounded_by", &LayerError::rounded_by)
      .def_ro("overflows", &LayerError::overflows, "Elements that FP16 cannot hold.");
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("layers", &Comparison::layers, "In running order.")
      .def_ro("outputs", &Comparison::outputs, "The error of each.")
      .def("worst", &Comparison::worst, "count"_a = 5);
  module.def(
      "compare",
      [](const Graph& reference, const Engine& engine, const Arrays& inputs, const std::string& device, int threads) {
        return unlocked([&, copy = reference.clone(), tensors = tensors_of(inputs)] {
          return compare(copy, engine, tensors, {.device = device, .threads = threads});
        });
      },
      "reference"_a, "engine"_a, "inputs"_a, "device"_a = "cpu", "threads"_a = 0,
      "Runs `engine` beside the FP32 graph that it was made from, and gives each layer's error.");
}

}  // namespace

void bind_quantize(nb::module_& module) {
  nb::class_<Calibration>(module, "Calibration", "What is known about the values of a network's tensors. It pickles.")
      .def_static(
          "load", [](const Path& path) { return Calibration::load(path.text); }, "path"_a,
          "Reads a cache that `save` wrote, or one of TensorRT's.")
      .def(
          "save", [](const Calibration& self, const Path& path) { unlocked([&] { self.save(path.text); }); }, "path"_a)
      .def("matches", &Calibration::matches, "graph"_a)
      .def("__getstate__",
           [](const Calibration& self) {
             const std::vector<std::byte> bytes = unlocked([&] { return self.serialize(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("__setstate__", [](Calibration& self, const nb::bytes& bytes) {
        new (&self) Calibration(Calibration::deserialize(span_of(bytes)));
      });
  module.def(
      "calibrate", &calibrate, "graph"_a, "batches"_a, "device"_a = "cpu", "threads"_a = 0,
      "Runs `graph` once on each batch of any iterable: a dictionary of arrays, or an array for its only input.");
  const QuantizeOptions defaults;
  module.def("quantize", &quantized, "graph"_a, "calibration"_a, nb::kw_only(), "method"_a = "mse",
             "quantile"_a = defaults.quantile, "float_layers"_a = nb::tuple(), "correct_bias"_a = defaults.correct_bias,
             "max_error"_a = nb::none(),
             "`graph` in 8 bits, for an engine of precision int8. `method` is mse, entropy, percentile or minmax. "
             "Layers stay in floating point as needed to keep the results near FP32's, or within `max_error`.");
  bind_compare(module);
}

}  // namespace ingot::python
