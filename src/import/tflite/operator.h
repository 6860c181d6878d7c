// One TFLite operator on its way into the graph.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "import/tflite/tensors.h"

namespace ingot::tflite {

struct Operator {
  Tensors& tensors;
  Ints inputs;  ///< Tensor numbers; -1 for one that is left out.
  Ints outputs;
  Table options;
  std::string_view custom_options;

  bool has(size_t input) const { return input < inputs.size() && inputs[input] >= 0; }
  int64_t number(size_t input) const;
  /// An input as real numbers, after any `permutation`.
  Value input(size_t position = 0, const Ints& permutation = {}) const {
    return tensors.real(number(position), permutation);
  }
  /// The same for an operator that passes stored values on without rescaling them: they count in its result's scale.
  Value passed_on(size_t position = 0, const Ints& permutation = {}) const;
  /// The tensor whose scale `passed_on` uses.
  int64_t passed_scale(size_t position) const;
  std::vector<Value> all_inputs() const;
  /// An input of sizes or indices, as int64.
  Value sizes(size_t position) const;
  /// An input that must be one constant integer.
  int64_t axis(size_t position) const;

  void give(const Value& result, const Ints& permutation = {}) const { give(std::vector{result}, permutation); }
  void give(const std::vector<Value>& results, const Ints& permutation = {}) const;
  /// `x` after the fused activation that option `field` names.
  Value activated(const Value& x, int field) const;
  /// By convention `custom_options` are a FlexBuffer map. Any others are handed over as the text "options".
  Attributes custom_attributes() const;
};

using Converter = void (*)(const Operator&);
/// By the schema's name for the operator.
using Converters = std::map<std::string_view, Converter>;

/// Operators with weights, windows or statistics.
Converters network_operators();
Converters elementwise_operators();
Converters resize_operators();
/// Operators that move and select elements.
Converters shape_operators();
void detection_postprocess(const Operator& op);

}  // namespace ingot::tflite
