// What the graph knows about an operator. src/ops defines each one once.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/names.h"

namespace ingot {

/// A tensor's type as far as it is known. Even the rank may not be.
struct TensorType {
  DType dtype = DType::float32;
  std::optional<Shape> shape;

  bool operator==(const TensorType&) const = default;
};

/// What a type or shape rule may ask about a node that is being added. Rules report mistakes by throwing; the graph
/// adds the node's name.
class OpQuery {
 public:
  struct Input {
    const TensorType* type = nullptr;  ///< Null if the input is left out.
    const Tensor* value = nullptr;
    const Tensor* partial = nullptr;
  };

  OpQuery(const Attributes& attributes, std::vector<Input> inputs)
      : attributes(attributes), inputs_(std::move(inputs)) {}

  std::span<const Input> inputs() const { return inputs_; }
  size_t count() const { return inputs_.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input].type; }
  DType dtype(size_t input) const { return type(input).dtype; }
  const Shape& shape(size_t input) const { return *type(input).shape; }
  const TensorType& type(size_t input) const;
  /// The input's elements if they are known, else null.
  const Tensor* value(size_t input) const { return has(input) ? inputs_[input].value : nullptr; }
  /// The elements of an integer vector, with `kUnknownElement` for each that is not known; nothing if even their count
  /// is not.
  std::optional<Ints> partial_ints(size_t input) const;

  /// Complete: defaults are filled in.
  const Attributes& attributes;

 protected:
  std::vector<Input> inputs_;
};

/// The same about a node that runs on these tensors.
class TensorQuery : public OpQuery {
 public:
  TensorQuery(const Attributes& attributes, std::span<const Tensor> inputs);
  TensorQuery(const TensorQuery&) = delete;
  TensorQuery& operator=(const TensorQuery&) = delete;

 private:
  std::vector<TensorType> types_;
};

/// Stands for a free size while it moves through shape arithmetic.
inline constexpr int64_t kUnknownElement = std::numeric_limits<int64_t>::min() + 0x1b5;
inline constexpr int kAnyNumber = std::numeric_limits<int>::max();

/// A result's shape, or nothing if not even its rank is known.
using Shapes = std::vector<std::optional<Shape>>;

class ConstantCache;
struct Work;

struct OpDef {
  Op id = Op::Custom;
  std::string name = {};  ///< The registry fills it in, except for a custom operator.
  /// One line for docs/operators.md: the inputs, and what is computed.
  std::string summary = {};
  /// The first `min_inputs` must be present; later ones may be left out.
  int min_inputs = 1;
  int max_inputs = 1;
  /// Every attribute that the operator takes, with its default.
  Attributes attributes = {};
  /// Inputs whose values decide the results' shapes, or which branch runs. A plan is specialised to their values, so
  /// backends always see them as constants.
  std::vector<int> parameters = {};

  /// Checks the inputs' types and gives the results'. If empty, there is one result, of the first input's type.
  std::function<std::vector<DType>(const OpQuery&)> dtypes = {};
  /// Checks the inputs' shapes and gives the results'. Called only if every input's rank is known; sizes may be free.
  std::function<Shapes(const OpQuery&)> shapes = {};
  /// The plain implementation. Inputs that are left out are empty tensors or missing from the end. The outputs come
  /// allocated but not cleared, except those of a `dynamic` operator, which it assigns itself.
  std::function<void(const Attributes&, std::span<const Tensor> inputs, std::span<Tensor> outputs)> reference = {};
  /// What kernels need to know of a node whose shapes and parameters are known. Null if only the reference runs it.
  Work (*work)(const OpQuery&) = nullptr;
  /// Adds the same computation in simpler operators, for a device that has no kernel for it. Shapes and parameters are
  /// known. It may give no results, for a form that it has no way to do.
  std::vector<Value> (*decompose)(const Attributes&, const std::vector<Value>& inputs, ConstantCache&) = nullptr;
  /// Queues a custom operator on a CUDA stream. The tensors wrap device memory.
  std::function<void(const Attributes&, std::span<const Tensor> inputs, std::span<Tensor> outputs, void* stream)>
      cuda_launch = {};

  /// The results' shapes depend on the data (NonZero, Loop). Such a node ends a static segment.
  bool dynamic = false;
  /// The result only rearranges elements of the first input (for Concat, of all).
  bool moves_data = false;
  /// The result has the shape that the inputs broadcast to, and its type follows from their types alone.
  bool broadcasts = false;
  /// False keeps the node even if its inputs are constants.
  bool foldable = true;
  /// Small results matter beside large ones, so it computes in FP32 at any precision.
  bool needs_fp32 = false;
};

const OpDef& definition(Op op);
/// Null if there is no such operator. Definitions live as long as the process.
const OpDef* find_op(std::string_view name);
/// Throws if the name is taken.
void register_op(OpDef definition);
/// In order of name.
std::vector<const OpDef*> registered_ops();

/// The operators that Ingot comes with. Defined in src/ops.
std::vector<OpDef> builtin_ops();

/// Checks the inputs against `op`, and gives the types of its results.
std::vector<TensorType> infer_types(const OpDef& op, const OpQuery& query);
/// `given` with the operator's defaults filled in. Throws on an unknown name or a wrong kind.
Attributes complete_attributes(const OpDef& op, const Attributes& given);
/// Runs the reference implementation, after the same checks as adding a node.
std::vector<Tensor> evaluate(const OpDef& op, const Attributes& attributes, std::span<const Tensor> inputs);
std::vector<Tensor> evaluate(Op op, const std::vector<Tensor>& inputs, const Attributes& attributes = {});

}  // namespace ingot
