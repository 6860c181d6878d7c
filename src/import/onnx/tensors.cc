#include "import/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "graph/op.h"
#include "import/common/wire.h"
#include "import/onnx/external_data.h"

namespace ingot::onnx {
namespace {

constexpr std::array<ElementType, 29> kElementTypes = {{
    {"undefined"},
    {"float32", DType::float32, 32},
    {"uint8", DType::uint8, 8},
    {"int8", DType::int8, 8},
    {"uint16", DType::uint16, 16},
    {"int16", DType::int16, 16},
    {"int32", DType::int32, 32},
    {"int64", DType::int64, 64},
    {"string"},
    {"bool", DType::boolean, 8},
    {"float16", DType::float16, 16},
    {"float64", DType::float64, 64},
    {"uint32", DType::uint32, 32},
    {"uint64", DType::uint64, 64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bfloat16, 16},
    {"float8e4m3fn", DType::float32, 8, SmallFloat{4, 3, 7, 448, SmallFloat::Specials::nan_on_top}},
    {"float8e4m3fnuz", DType::float32, 8, SmallFloat{4, 3, 8, 240, SmallFloat::Specials::nan_for_negative_zero}},
    {"float8e5m2", DType::float32, 8, SmallFloat{5, 2, 15, 57344, SmallFloat::Specials::infinity_and_nan}},
    {"float8e5m2fnuz", DType::float32, 8, SmallFloat{5, 2, 16, 57344, SmallFloat::Specials::nan_for_negative_zero}},
    {"uint4", DType::uint8, 4},
    {"int4", DType::int8, 4},
    {"float4e2m1", DType::float32, 4, SmallFloat{2, 1, 1, 6, SmallFloat::Specials::none}},
    {"float8e8m0"},
    {"uint2", DType::uint8, 2},
    {"int2", DType::int8, 2},
    {"float6e2m3"},
    {"float6e3m2"},
}};

constexpr int kRawData = 9;

struct TensorFields {
  explicit TensorFields(std::string_view message) {
    for_each_field(message, [&](const WireField& field) {
      const uint32_t number = field.number();
      if (number == 1) field.append_to(shape);
      if (number == 2) type = field.integer();
      INGOT_CHECK(number != 3, unsupported, "a tensor that is stored in segments is unsupported");
      if (number == 4) field.append_to(floats);
      if (number == 5 || number == 7 || number == 11) field.append_to(integers);
      if (number == kRawData) raw = field.bytes();
      if (number == 10) field.append_to(doubles);
      if (number == 14) external = field.integer() == 1;
    });
  }

  /// The elements as `raw_data` would hold them.
  std::string_view bytes(const ElementType& element) {
    if (!raw.empty()) return raw;
    if (element.dtype == DType::float32 && !element.small_float)
      return {reinterpret_cast<const char*>(floats.data()), floats.size() * 4};
    if (element.dtype == DType::float64) return {reinterpret_cast<const char*>(doubles.data()), doubles.size() * 8};
    // Every other type, 16-bit floats too, keeps its bits at the low end of an integer.
    const size_t size = std::max(element.bits / 8, 1);
    narrowed.resize(integers.size() * size);
    for (size_t i = 0; i < integers.size(); ++i) std::memcpy(&narrowed[i * size], &integers[i], size);
    return narrowed;
  }

  Shape shape;
  int64_t type = 0;
  bool external = false;
  std::string_view raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  Ints integers;
  std::string narrowed;
};

void check_stored_shape(const Shape& shape, DType dtype) {
  INGOT_CHECK(is_static(shape), invalid_model, "a stored tensor has a negative size");
  check_shape(shape, dtype);
}

Tensor unpack_codes(std::string_view bytes, const ElementType& type, const Shape& shape) {
  Tensor tensor(type.working_dtype(), shape);
  auto* values = static_cast<uint8_t*>(tensor.data());
  const int sign = type.dtype == DType::int8 ? 1 << (type.bits - 1) : 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t bit = i * type.bits;
    const int field = static_cast<uint8_t>(bytes[bit / 8]) >> (bit % 8) & ((1 << type.bits) - 1);
    if (type.small_float) {
      tensor.values<float>()[i] = type.small_float->decode(field);
    } else {
      values[i] = static_cast<uint8_t>((field ^ sign) - sign);
    }
  }
  return tensor;
}

}  // namespace

const ElementType& element_type(int64_t code) {
  INGOT_CHECK(code >= 0 && code < std::ssize(kElementTypes), unsupported, "element type {} is unsupported", code);
  const ElementType& type = kElementTypes.at(code);
  INGOT_CHECK(type.dtype, unsupported, "the element type {} is unsupported", type.name);
  return type;
}

const ElementType& element_type(DType dtype) {
  return *std::find_if(kElementTypes.begin(), kElementTypes.end(),
                       [&](const ElementType& type) { return type.dtype == dtype; });
}

TypedTensor TensorReader::read(const StoredTensor& stored) {
  return stored.sparse ? read_sparse(stored.message) : read_dense(stored.message);
}

TypedTensor TensorReader::take(const StoredTensor& stored) {
  TypedTensor tensor = read(stored);
  if (model_path_.empty() || stored.sparse) return tensor;
  for_each_field(stored.message, [](const WireField& field) {
    if (field.number() == kRawData) discard(field.bytes());
  });
  return tensor;
}

TypedTensor TensorReader::read_dense(std::string_view message) {
  TensorFields fields(message);
  const ElementType& type = element_type(fields.type);
  check_stored_shape(fields.shape, type.working_dtype());
  const auto needed = static_cast<size_t>(ceil_div(checked_multiply(element_count(fields.shape), type.bits), 8));
  const Bytes external = fields.external ? external_bytes(message, needed) : Bytes();
  const std::string_view bytes = fields.external ? external.text() : fields.bytes(type);
  INGOT_CHECK(bytes.size() == needed, invalid_model, "{}{} takes {} bytes, but {} are stored", type.name,
              to_string(fields.shape), needed, bytes.size());
  if (type.is_packed() || type.small_float) return {unpack_codes(bytes, type, fields.shape), &type};
  // A stored bool may be any byte.
  const DType dtype = type.dtype == DType::boolean ? DType::uint8 : type.dtype.value();
  return {Tensor::copy_of(dtype, fields.shape, std::as_bytes(std::span(bytes))).cast(type.working_dtype()), &type};
}

TypedTensor TensorReader::read_sparse(std::string_view message) {
  TypedTensor values;
  Tensor indices;
  Shape shape;
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == 1) values = read_dense(field.bytes());
    if (field.number() == 2) indices = read_dense(field.bytes()).tensor;
    if (field.number() == 3) field.append_to(shape);
  });
  INGOT_CHECK(values.tensor && indices, invalid_model, "a sparse tensor lacks its values or indices");
  check_stored_shape(shape, values.tensor.dtype());
  const bool is_flat = indices.shape().size() == 1;
  const Tensor zeros(values.tensor.dtype(), is_flat ? Shape{element_count(shape)} : shape);
  const Tensor dense = evaluate(is_flat ? Op::ScatterElements : Op::ScatterND, {zeros, indices, values.tensor})[0];
  return {dense.reshaped(shape), values.type};
}

Bytes TensorReader::external_bytes(std::string_view message, size_t needed) {
  std::map<std::string_view, std::string_view> settings = external_settings(message);
  const auto amount = [&](std::string_view key, size_t fallback) {
    if (!settings.contains(key)) return fallback;
    const int64_t number = parse_integer(settings[key]).value_or(-1);
    INGOT_CHECK(number >= 0, invalid_model, "the {} of its external data is '{}'", key, excerpt(settings[key]));
    return static_cast<size_t>(number);
  };
  const std::string_view location = settings["location"];
  INGOT_CHECK(!model_path_.empty(), invalid_model, "a model in memory cannot have external data");
  if (!open_file_ || location != open_location_) {
    open_file_ = std::make_unique<InputFile>(confined_path(model_path_, location));
    open_location_ = location;
  }
  const InputFile& all = *open_file_;
  const size_t offset = amount("offset", 0);
  const size_t length = amount("length", needed);
  INGOT_CHECK(offset <= all.size() && length <= all.size() - offset, invalid_model,
              "external data '{}' is cut short: it has {} bytes, and the tensor needs {} from offset {}", location,
              all.size(), length, offset);
  return all.read(offset, length);
}

}  // namespace ingot::onnx
