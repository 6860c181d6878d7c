// The functions of ingot/ops.h, and arithmetic on values.
#include "bindings.h"

namespace ingot::python {
namespace {

using Given = std::variant<Value, Tensor>;
using Optional = std::optional<Given>;
/// One number for every spatial axis, or a list.
using PerAxis = std::variant<int64_t, Ints>;

/// Weights are copied, since an array may change afterwards.
Operand operand(const Optional& given) {
  if (!given) return {};
  if (const auto* value = std::get_if<Value>(&*given)) return *value;
  return std::get<Tensor>(*given).clone();
}

Ints listed(const PerAxis& given) {
  const auto* single = std::get_if<int64_t>(&given);
  return single ? Ints{*single} : std::get<Ints>(given);
}

/// Defines `name` and its mirror image, for any mix of values, arrays and numbers.
template <class Apply>
void bind_arithmetic(nb::class_<Value>& type, const char* name, const char* mirrored, Apply apply) {
  const auto bind = [&](const char* method, bool mirror) {
    type.def(method, [apply, mirror](const Value& self, nb::handle other) -> Value {
      if (PyFloat_Check(other.ptr()) || PyLong_Check(other.ptr())) {
        const auto number = nb::cast<double>(other);
        return mirror ? apply(number, self) : apply(self, number);
      }
      const Value value = nb::isinstance<Value>(other) ? nb::cast<Value>(other)
                                                       : self.graph().constant(tensor_of(other, "operand").clone());
      return mirror ? apply(value, self) : apply(self, value);
    });
  };
  bind(name, false);
  bind(mirrored, true);
}

void bind_windows(nb::module_& module) {
  for (const auto& [name, layer] : {std::pair("conv", &conv), std::pair("conv_transpose", &conv_transpose)}) {
    module.def(
        name,
        [layer = layer](const Value& x, const Given& weights, const Optional& bias, const PerAxis& strides,
                        const PerAxis& pads, const PerAxis& dilations, int64_t groups) {
          return layer(x, operand(weights), operand(bias), {listed(strides), listed(pads), listed(dilations), groups});
        },
        "x"_a, "weights"_a, "bias"_a = nb::none(), nb::kw_only(), "strides"_a = 1, "pads"_a = 0, "dilations"_a = 1,
        "groups"_a = 1);
  }
  module.def(
      "max_pool",
      [](const Value& x, const PerAxis& kernel, const std::optional<PerAxis>& strides, const PerAxis& pads,
         bool ceil_mode) {
        return max_pool(x, listed(kernel), {listed(strides.value_or(Ints())), listed(pads), ceil_mode});
      },
      "x"_a, "kernel"_a, nb::kw_only(), "strides"_a = nb::none(), "pads"_a = 0, "ceil_mode"_a = false);
  module.def(
      "average_pool",
      [](const Value& x, const PerAxis& kernel, const std::optional<PerAxis>& strides, const PerAxis& pads,
         bool ceil_mode, bool count_padding) {
        return average_pool(x, listed(kernel),
                            {listed(strides.value_or(Ints())), listed(pads), ceil_mode, count_padding});
      },
      "x"_a, "kernel"_a, nb::kw_only(), "strides"_a = nb::none(), "pads"_a = 0, "ceil_mode"_a = false,
      "count_padding"_a = false);
  module.def(
      "resize",
      [](const Value& x, const Ints& sizes, std::string_view mode, std::string_view coordinates) {
        return resize(x, sizes, enumerator<Interpolation>(mode, {"nearest", "linear", "cubic"}),
                      enumerator<Coordinates>(coordinates, {"half_pixel", "asymmetric", "align_corners"}));
      },
      "x"_a, "sizes"_a, "mode"_a = "linear", "coordinates"_a = "half_pixel");
}

void bind_layers(nb::module_& module) {
  using Binary = Value (*)(const Value&, const Operand&);
  for (const auto& [name, layer] : std::initializer_list<std::pair<const char*, Binary>>{
           {"matmul", matmul}, {"maximum", maximum}, {"minimum", minimum}}) {
    module.def(
        name, [layer = layer](const Value& a, const Given& b) { return layer(a, operand(b)); }, "a"_a, "b"_a);
  }
  module.def(
      "linear",
      [](const Value& x, const Given& weights, const Optional& bias) {
        return linear(x, operand(weights), operand(bias));
      },
      "x"_a, "weights"_a, "bias"_a = nb::none());
  module.def(
      "batch_norm",
      [](const Value& x, const Given& scale, const Given& bias, const Given& mean, const Given& variance,
         double epsilon) {
        return batch_norm(x, operand(scale), operand(bias), operand(mean), operand(variance), epsilon);
      },
      "x"_a, "scale"_a, "bias"_a, "mean"_a, "variance"_a, "epsilon"_a = 1e-5);
  module.def(
      "layer_norm",
      [](const Value& x, const Optional& scale, const Optional& bias, double epsilon) {
        return layer_norm(x, operand(scale), operand(bias), epsilon);
      },
      "x"_a, "scale"_a = nb::none(), "bias"_a = nb::none(), "epsilon"_a = 1e-5);
  module.def(
      "quantize_value",
      [](const Value& x, const Given& scale, const Given& zero_point, int64_t axis) {
        return quantize(x, operand(scale), operand(zero_point), axis);
      },
      "x"_a, "scale"_a, "zero_point"_a, "axis"_a = 0);
  module.def(
      "dequantize",
      [](const Value& x, const Given& scale, const Optional& zero_point, int64_t axis) {
        return dequantize(x, operand(scale), operand(zero_point), axis);
      },
      "x"_a, "scale"_a, "zero_point"_a = nb::none(), "axis"_a = 0);
  module.def(
      "reduce",
      [](const Value& x, std::string_view kind, const PerAxis& axes, bool keep_axes) {
        return reduce(x, enumerator<Reduction>(kind, {"sum", "mean", "max", "min", "product"}), listed(axes),
                      keep_axes);
      },
      "x"_a, "kind"_a, "axes"_a, "keep_axes"_a = false);
  module.def(
      "top_k",
      [](const Value& x, int64_t k, int64_t axis, bool largest) {
        const TopK best = top_k(x, k, axis, largest);
        return std::pair(best.values, best.indices);
      },
      "x"_a, "k"_a, "axis"_a = -1, "largest"_a = true, "The values, and their int64 indices.");
  module.def("softmax", &softmax, "x"_a, "axis"_a = -1);
  module.def("leaky_relu", &leaky_relu, "x"_a, "slope"_a);
  module.def("clip", &clip, "x"_a, "min"_a, "max"_a);
  using Unary = Value (*)(const Value&);
  // clang-format off
  for (const auto& [name, layer] : std::initializer_list<std::pair<const char*, Unary>>{
           {"relu", relu}, {"sigmoid", sigmoid}, {"tanh", tanh}, {"gelu", gelu}, {"exp", exp}, {"log", log},
           {"sqrt", sqrt}, {"flatten", flatten}, {"global_average_pool", global_average_pool}}) {
    module.def(name, layer, "x"_a);
  }
  // clang-format on
}

void bind_movement(nb::module_& module) {
  module.def(
      "cast", [](const Value& x, nb::handle dtype) { return cast(x, parse_dtype(dtype)); }, "x"_a, "dtype"_a);
  module.def(
      "gather",
      [](const Given& table, const Value& indices, int64_t axis) { return gather(operand(table), indices, axis); },
      "table"_a, "indices"_a, "axis"_a = 0);
  module.def("pad", &pad, "x"_a, "before"_a, "after"_a, "value"_a = 0.0);
  module.def("slice", &slice, "x"_a, "axis"_a, "start"_a, "stop"_a, "step"_a = 1);
  module.def("concat", &concat, "parts"_a, "axis"_a);
  module.def("reshape", &reshape, "x"_a, "shape"_a);
  module.def("squeeze", &squeeze, "x"_a, "axes"_a);
  module.def("unsqueeze", &unsqueeze, "x"_a, "axes"_a);
  module.def("transpose", &transpose, "x"_a, "permutation"_a);
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_windows(module);
  bind_layers(module);
  bind_movement(module);

  auto value = nb::borrow<nb::class_<Value>>(nb::type<Value>());
  bind_arithmetic(value, "__add__", "__radd__", [](const auto& a, const auto& b) { return a + b; });
  bind_arithmetic(value, "__sub__", "__rsub__", [](const auto& a, const auto& b) { return a - b; });
  bind_arithmetic(value, "__mul__", "__rmul__", [](const auto& a, const auto& b) { return a * b; });
  bind_arithmetic(value, "__truediv__", "__rtruediv__", [](const auto& a, const auto& b) { return a / b; });
  value.def("__neg__", [](const Value& x) { return -x; });
  value.def("__matmul__", [](const Value& a, const Given& b) { return matmul(a, operand(b)); });
  // Makes NumPy leave `array + value` to the methods above.
  value.attr("__array_ufunc__") = nb::none();
}

}  // namespace ingot::python
