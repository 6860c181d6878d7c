// A static graph after layout and fusion, as plain data that a backend may go on rewriting.
#pragma once

#include <string>
#include <vector>

#include "graph/op.h"
#include "ingot/context.h"
#include "plan/expression.h"

namespace ingot {

/// A tensor as it is stored: row-major in `shape`.
struct Slot {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  Tensor constant;  ///< Only for constants.
  /// The engine's tensor of this name has `source_shape`, and is stored with its axes in the order `axes`.
  Shape source_shape, axes;
  /// Whether the engine's graph has a tensor of this name with these values.
  bool in_source = false;
};

/// The work of one kernel: an operator, an expression, or an operator and then an expression on its only result.
struct Layer {
  std::string name;
  /// The names of all the nodes that it computes.
  std::vector<std::string> sources;
  /// Null if the layer is only its expression.
  const OpDef* op = nullptr;
  Attributes attributes;
  /// Slots, as for the operator; -1 for an input that is left out. Parameters are constants.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// Empty, or what becomes of each element of the operator's result.
  Expression epilogue;
  /// Slots that the expression reads. They have the output's rank, and broadcast to its shape.
  std::vector<int> operands;
  /// "Conv+Add+Relu".
  std::string operators;
  double flops = 0;

  bool is(std::string_view op_name) const { return op && op->name == op_name; }
  /// The inputs that are present, and the operands.
  std::vector<int> reads() const;
};

struct Schedule {
  std::vector<Slot> slots;
  std::vector<Layer> layers;  ///< In running order.
  std::vector<int> inputs;
  std::vector<int> outputs;  ///< Distinct, and each written by a layer.

  const Slot& slot(int index) const { return slots[index]; }
  /// The constants among `indices`; other entries are empty tensors.
  std::vector<Tensor> constants(const std::vector<int>& indices) const;
  /// For each slot, the layers that read it.
  std::vector<std::vector<int>> readers() const;
  /// For each slot, the layer that writes it, or -1.
  std::vector<int> writers() const;
  /// The same where another layer could absorb the writer: the slot is its only result, is read once, and is no output.
  std::vector<int> private_writers() const;
};

size_t bytes_of(const Slot& slot);
LayerInfo describe(const Schedule& schedule, const Layer& layer, std::string kernel);

/// Runs one layer with the reference operators, on tensors that line up with `layer.inputs` and `layer.operands`.
std::vector<Tensor> evaluate(const Layer& layer, std::span<const Tensor> inputs, std::span<const Tensor> operands);

/// A slot's contents with the axes in the order that the engine's graph has.
Tensor to_source_layout(const Slot& slot, const Tensor& stored);

}  // namespace ingot
