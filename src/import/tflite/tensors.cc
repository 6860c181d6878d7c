#include "import/tflite/tensors.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "import/common/importing.h"
#include "import/common/lowering.h"
#include "import/tflite/sparse.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

struct TensorField {
  enum : uint8_t { shape, type, buffer, name, quantization, is_variable, sparsity, shape_signature };
};
struct QuantizationField {
  enum : uint8_t { scale = 2, zero_point, details_type, quantized_dimension = 6 };
};
struct BufferField {
  enum : uint8_t { data, offset, size };
};

DType element_type(int code, const std::string& tensor) {
  using enum DType;
  constexpr std::pair<int, DType> kTypes[] = {{0, float32}, {1, float16}, {2, int32},    {3, uint8},    {4, int64},
                                              {6, boolean}, {7, int16},   {9, int8},     {10, float64}, {12, uint64},
                                              {15, uint32}, {16, uint16}, {18, bfloat16}};
  for (const auto& [known, dtype] : kTypes) {
    if (known == code) return dtype;
  }
  fail(ErrorCode::unsupported, "tensor '{}' has element type {}: strings, complex and 4-bit numbers are not supported",
       tensor, code);
}

/// Precision is the engine's choice, so every float is float32 inside the graph.
DType graph_type(DType dtype) { return is_float(dtype) ? DType::float32 : dtype; }

Shape per_axis_shape(const Declared& tensor) {
  return tensor.scales.size() == 1 ? Shape{} : Shape{std::ssize(tensor.scales)};
}

Tensor scale_tensor(const Declared& tensor) {
  INGOT_CHECK(is_8bit(tensor.dtype) || tensor.dtype == DType::int32, unsupported,
              "tensor '{}' is quantised to {}; only 8 bits are supported", tensor.name, to_string(tensor.dtype));
  return Tensor::of(per_axis_shape(tensor), tensor.scales);
}

Tensor zero_point_tensor(const Declared& tensor) {
  Tensor zeros = Tensor::of(per_axis_shape(tensor), tensor.zero_points).cast(tensor.dtype);
  INGOT_CHECK(std::ranges::equal(to_counted_ints(zeros), tensor.zero_points), invalid_model,
              "tensor '{}' has a zero point outside {}", tensor.name, to_string(tensor.dtype));
  return zeros;
}

}  // namespace

Tensors::Tensors(const Table& model, const Table& subgraph, Graph graph)
    : buffers_(model.tables(4)), tables_(subgraph.tables(0)), values_(tables_.size()), graph_(std::move(graph)) {}

const Table& Tensors::table(int64_t index) const {
  INGOT_CHECK(index >= 0 && index < std::ssize(tables_), invalid_model, "there is no tensor number {}", index);
  return tables_[index];
}

std::string Tensors::name(int64_t index) const {
  const auto renamed = new_names_.find(index);
  return std::string(renamed != new_names_.end() ? renamed->second : table(index).bytes(TensorField::name));
}

Declared Tensors::declared(int64_t index) const {
  const Table& source = table(index);
  Declared tensor{.name = name(index), .shape = source.integers(TensorField::shape)};
  tensor.dtype = element_type(source.byte(TensorField::type), tensor.name);
  check_shape(tensor.shape, tensor.dtype);
  tensor.signature = source.integers(TensorField::shape_signature);
  if (tensor.signature.size() != tensor.shape.size()) tensor.signature = tensor.shape;
  if (!is_integer(tensor.dtype)) return tensor;

  const Table quantization = source.table(TensorField::quantization);
  INGOT_CHECK(quantization.byte(QuantizationField::details_type) == 0, unsupported,
              "tensor '{}' has a quantisation scheme of its own", tensor.name);
  tensor.scales = quantization.list<float>(QuantizationField::scale);
  if (tensor.scales == std::vector{0.0F}) tensor.scales.clear();  // how old converters say "not quantised"
  INGOT_CHECK(std::ranges::all_of(tensor.scales, [](float scale) { return std::isfinite(scale) && scale >= 0; }),
              invalid_model, "tensor '{}' has a negative or infinite scale", tensor.name);
  tensor.zero_points = quantization.list<int64_t>(QuantizationField::zero_point);
  if (tensor.zero_points.size() <= 1) {
    tensor.zero_points = Ints(tensor.scales.size(), tensor.zero_points.empty() ? 0 : tensor.zero_points[0]);
  }
  // Some converters give a bias the axis of its weights.
  if (tensor.scales.size() > 1 && tensor.shape.size() > 1) {
    tensor.quantized_axis = quantization.integer(QuantizationField::quantized_dimension);
  }
  return tensor;
}

Tensor Tensors::constant(int64_t index, const Declared& tensor) const {
  const auto number = table(index).scalar<uint32_t>(TensorField::buffer);
  const Table buffer = number < buffers_.size() ? buffers_[number] : Table();
  const auto offset = buffer.scalar<uint64_t>(BufferField::offset);
  const std::string_view data =
      offset > 1 ? buffer.range(offset, buffer.scalar<uint64_t>(BufferField::size)) : buffer.bytes(BufferField::data);
  const DType stored_type = tensor.dtype == DType::boolean ? DType::uint8 : tensor.dtype;
  if (const Table sparsity = table(index).table(TensorField::sparsity)) {
    return densify(sparsity, stored_type, tensor.shape, data).cast(graph_type(tensor.dtype));
  }
  INGOT_CHECK(!data.empty() || element_count(tensor.shape) == 0, invalid_model,
              "it has no data, and no earlier operator gives it");
  return Tensor::copy_of(stored_type, tensor.shape, std::as_bytes(std::span(data))).cast(graph_type(tensor.dtype));
}

std::string Tensors::name_for(int64_t index) const {
  std::string unique = name(index);
  while (unique.empty() || (graph_.contains(unique) && has_given_name(graph_.value(unique)))) {
    unique += fmt::format("#{}", index);
  }
  return unique;
}

Value Tensors::stored(int64_t index) {
  const Declared tensor = declared(index);
  if (!values_[index]) {
    const Tensor data = with_context(fmt::format("tensor '{}'", tensor.name), [&] { return constant(index, tensor); });
    values_[index] = name_result(graph_.constant(data), name_for(index));
  }
  return values_[index];
}

Value Tensors::real(int64_t index, const Ints& permutation) {
  return dequantized(index, permutation.empty() ? stored(index) : transpose(stored(index), permutation), permutation);
}

Value Tensors::dequantized(int64_t index, const Value& x, const Ints& permutation) const {
  const Declared tensor = declared(index);
  if (tensor.scales.empty()) return as_type(x, graph_type(x.dtype()));
  int64_t axis = tensor.quantized_axis;
  if (!permutation.empty()) axis = inverse_permutation(permutation)[normalize_axis(axis, rank_of(x))];
  const bool needs_zero = tensor.dtype != DType::int32 || std::ranges::any_of(tensor.zero_points, std::identity());
  return dequantize(x, scale_tensor(tensor), needs_zero ? zero_point_tensor(tensor) : Tensor(), axis);
}

Value Tensors::symmetric(int64_t index, const Ints& permutation) {
  const Declared tensor = declared(index);
  const Tensor bytes = stored(index).constant();
  if (tensor.dtype != DType::uint8 || tensor.zero_points != Ints{0} || tensor.scales.size() != 1 || !bytes)
    return real(index, permutation);
  const Tensor weights = Tensor::copy_of(DType::int8, bytes.shape(), std::as_bytes(bytes.values<uint8_t>()));
  return dequantize(transpose(graph_.constant(weights), permutation), scale_tensor(tensor), Tensor(DType::int8, {}));
}

void Tensors::add_input(int64_t index, const Shape& shape) {
  const Declared tensor = declared(index);
  batch_is_replaced_ |= !shape.empty() && tensor.signature[0] != kFree && tensor.signature[0] != shape[0];
  values_[index] = graph_.input(name_for(index), shape, tensor.dtype);
}

void Tensors::set(int64_t index, const Value& result, const Ints& permutation) {
  const Declared tensor = declared(index);
  INGOT_CHECK(!values_[index], invalid_model, "tensor '{}' is written twice", tensor.name);
  Value value = permutation.empty() || tensor.scales.size() <= 1 ? result : transpose(result, permutation);
  if (!tensor.scales.empty() && is_float(value.dtype())) {
    value = quantize(value, scale_tensor(tensor), zero_point_tensor(tensor), tensor.quantized_axis);
  } else if (tensor.dtype != DType::int32 || value.dtype() != DType::int64) {  // sizes stay int64, to be tracked
    value = as_type(value, graph_type(tensor.dtype));
  }
  if (!permutation.empty() && tensor.scales.size() <= 1) value = transpose(value, permutation);
  values_[index] = name_result(value, name_for(index));
}

void Tensors::add_output(int64_t index) {
  const Value value = stored(index);
  const Value result = as_type(value, declared(index).dtype);
  if (result != value) take_name(result, value.name());
  graph_.output(result);
}

}  // namespace ingot::tflite
