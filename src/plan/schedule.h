// A static graph after layout and fusion, as plain data that a backend may go on rewriting.
#pragma once

#include <string>
#include <vector>

#include "graph/op.h"
#include "ingot/context.h"
#include "ops/work.h"
#include "plan/expression.h"

namespace ingot {

/// A tensor as it is stored: row-major in `shape`.
struct Slot {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  Tensor constant;  ///< Only for constants.
  /// The engine's tensor of this name has `source_shape`, and is stored with its axes in the order `axes`,
  /// which is empty if that is the same.
  Shape source_shape, axes;
  /// Whether the engine's graph has a tensor of this name with these values.
  bool in_source = false;
};

/// What a product's factors are rounded to, or are already.
enum class Format : uint8_t { fp32, tf32, fp16, bf16, int8 };

/// The type that holds floats in that format.
inline DType float_type(Format format) {
  return format == Format::fp16 ? DType::float16 : format == Format::bf16 ? DType::bfloat16 : DType::float32;
}

/// What one kernel does: some work, and then an expression on its only result.
struct Layer {
  std::string name;
  Work work;
  /// Slots, as for the operator; -1 for an input that is left out.
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// Empty, or what becomes of each element of the work's result.
  Expression epilogue;
  /// Slots that the expression reads. They have the output's rank, and broadcast to its shape.
  std::vector<int> operands;
  /// The operators that it computes, and any steps that planning has added, in running order.
  std::vector<std::string_view> members;
  std::vector<Layer> parts;  ///< Of a `work::Chain`.
  /// The plan's, or FP32 if a member is pinned.
  Precision precision = Precision::fp32;
  Format factors = Format::fp32;  ///< See `choose_formats`.
  /// The operator behind the work, for `evaluate`. It has none for `work::Map`, or once a fusion has changed the work.
  struct Operation {
    const OpDef* op = nullptr;
    Attributes attributes;
  } operation;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(work.kind);
  }
  /// Null if the work is of another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&work.kind);
  }
  template <class Kind>
  const Kind& get() const {
    return std::get<Kind>(work.kind);
  }
  bool is_norm() const { return is<work::Norm>() || is<work::GroupNorm>(); }
  bool has_input(size_t position) const { return position < inputs.size() && inputs[position] >= 0; }
  /// The inputs that are present, and the operands.
  std::vector<int> reads() const;
  void for_each_read(auto&& visit) const {
    for (const int slot : inputs) {
      if (slot >= 0) visit(slot);
    }
    for (const int slot : operands) visit(slot);
  }
  /// "Conv+Add+Relu".
  std::string operators() const;
};

struct Schedule {
  std::vector<Slot> slots;
  std::vector<Layer> layers;  ///< In running order.
  std::vector<int> inputs;
  std::vector<int> outputs;  ///< Distinct, and each written by a layer.

  const Slot& slot(int index) const { return slots[index]; }
  /// The constants among `indices`; other entries are empty tensors.
  std::vector<Tensor> constants(const std::vector<int>& indices) const;
  /// For each slot, the layer that writes it, or -1.
  std::vector<int> writers() const;
  /// The same where another layer could absorb the writer: the slot is its only result, is read once, and is no output.
  std::vector<int> private_writers() const;

  int add_slot(Slot slot);
  /// The bookkeeping of every fusion: `layer` now answers for `earlier` too. The caller gives it the work and inputs.
  static void absorb(Layer& layer, const Layer& earlier);
  /// The same where the work stays that of `earlier`, which is to write the outputs of `layer`.
  static void take_over(Layer& layer, const Layer& earlier);
  /// Drops the layers whose results nothing needs, such as those that were absorbed.
  void remove_unused_layers();
};

/// For each slot, the layers that read it.
class Readers {
 public:
  explicit Readers(const Schedule& schedule);

  std::span<const int> operator[](int slot) const {
    return std::span(layers_).subspan(starts_[slot], starts_[slot + 1] - starts_[slot]);
  }

 private:
  std::vector<int> layers_;
  std::vector<int> starts_;
};

/// Finds the layers that another could absorb, in a schedule whose slots keep their readers and writers.
class PrivateWriters {
 public:
  explicit PrivateWriters(const Schedule& schedule) : schedule_(schedule), writers_(schedule.private_writers()) {}

  /// The layer that writes `slot`, if only `reader` needs it and both have one precision; else null.
  const Layer* of(int slot, const Layer& reader) const;
  /// The same if it does that kind of work.
  template <class Kind>
  const Layer* of(int slot, const Layer& reader) const {
    const Layer* writer = of(slot, reader);
    return writer && writer->is<Kind>() ? writer : nullptr;
  }

 private:
  const Schedule& schedule_;
  std::vector<int> writers_;
};

size_t bytes_of(const Slot& slot);
LayerInfo describe(const Schedule& schedule, const Layer& layer, std::string kernel, Tier tier, double microseconds);

/// Runs one layer with the reference operators, on tensors that line up with `layer.inputs` and `layer.operands`.
std::vector<Tensor> evaluate(const Layer& layer, std::span<const Tensor> inputs, std::span<const Tensor> operands);

/// A slot's contents with the axes in the order that the engine's graph has.
Tensor to_source_layout(const Slot& slot, const Tensor& stored);

}  // namespace ingot
