// The tensors of a TFLite model, and their quantisation.
#pragma once

#include <string>
#include <vector>

#include "import/tflite/table.h"
#include "ingot/graph.h"

namespace ingot::tflite {

/// A tensor as the file declares it.
struct Declared {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  Shape signature;            ///< `shape`, with the sizes that may vary free.
  std::vector<float> scales;  ///< None unless it is quantised.
  Ints zero_points;
  int64_t quantized_axis = 0;
};

/// Holds each tensor in its stored type. Operators compute on real numbers: Dequantize comes before them, and Quantize
/// after, for `fuse_integer` to join.
class Tensors {
 public:
  Tensors(const Table& model, const Table& subgraph, Graph graph);

  std::string name(int64_t index) const;
  void rename(int64_t index, std::string_view name) { new_names_[index] = name; }
  Declared declared(int64_t index) const;
  /// Constants enter the graph when they are first asked for.
  Value stored(int64_t index);
  /// Dequantised, after any `permutation` of its axes.
  Value real(int64_t index, const Ints& permutation = {});
  /// `x`, which is the stored tensor rearranged, as real numbers. A scale per axis follows `permutation`.
  Value dequantized(int64_t index, const Value& x, const Ints& permutation = {}) const;
  /// As `real`, but the bytes of uint8 weights whose zero point is 0 are read as int8.
  Value symmetric(int64_t index, const Ints& permutation);

  void add_input(int64_t index, const Shape& shape);
  /// Whether an input was added with another first size than the one that the file fixes.
  bool batch_is_replaced() const { return batch_is_replaced_; }
  /// Quantises an operator's result if need be, and then applies any `permutation`.
  void set(int64_t index, const Value& result, const Ints& permutation = {});
  void add_output(int64_t index);

 private:
  const Table& table(int64_t index) const;
  Tensor constant(int64_t index, const Declared& tensor) const;
  /// The tensor's name, made unique.
  std::string name_for(int64_t index) const;

  std::vector<Table> buffers_;
  std::vector<Table> tables_;
  std::vector<Value> values_;
  std::map<int64_t, std::string_view> new_names_;
  Graph graph_;
  bool batch_is_replaced_ = false;
};

}  // namespace ingot::tflite
