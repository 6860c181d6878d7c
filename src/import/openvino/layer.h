// One layer of OpenVINO's IR on its way into the graph.
#pragma once

#include <set>

#include "import/common/layers.h"
#include "import/common/rule.h"
#include "import/openvino/xml.h"

namespace ingot::openvino {

using namespace algebra;  // NOLINT(google-build-using-namespace)

/// An attribute that a converter never asks for is an error, so none passes silently.
class Layer {
 public:
  Layer(const Element& source, Values inputs) : source_(source), inputs_(std::move(inputs)) {}

  int64_t opset() const;
  const Values& inputs() const { return inputs_; }
  Value input(size_t position = 0) const;
  Value optional(size_t position) const { return position < inputs_.size() ? inputs_[position] : Value(); }
  /// An input of sizes or axes, as an int64 vector.
  Value sizes(size_t position) const { return as_vector(as_type(input(position), DType::int64)); }
  Ints constants(size_t position) const { return constant_ints(sizes(position), "a list of axes or sizes"); }
  int64_t axis(size_t position) const;
  double number(size_t position) const;
  size_t output_count() const { return source_.child("output").children.size(); }

  std::string exact_text(std::string_view name);
  /// In lower case.
  std::string text(std::string_view name, std::string_view fallback = "");
  bool flag(std::string_view name, bool fallback = false);
  int64_t integer(std::string_view name, int64_t fallback = 0);
  double real(std::string_view name, double fallback = 0);
  Ints integers(std::string_view name);
  Attributes::Reals reals(std::string_view name);
  /// Throws unless the attribute is absent, or has one of these values.
  void expect(std::string_view name, std::initializer_list<std::string_view> values);
  void ignore(std::initializer_list<std::string_view> names) { read_.insert(names.begin(), names.end()); }
  void expect_attributes_read() const;

 private:
  const Element& source_;
  Values inputs_;
  std::set<std::string_view> read_;
};

using Converter = ImportRule<Layer, Values>;
using Converters = std::vector<Converter>;

Converters arithmetic_layers();
Converters network_layers();
Converters shape_layers();

/// Of a list with commas.
std::vector<std::string_view> list_entries(std::string_view text);
/// From "f32" or "FP32". Floats of 16 bits are named as they are stored.
DType stored_type(std::string_view name);
/// Precision is the engine's choice, so floats of 16 bits are float32 inside the graph.
inline DType working_type(DType dtype) { return is_float(dtype) && size_of(dtype) == 2 ? DType::float32 : dtype; }

}  // namespace ingot::openvino
