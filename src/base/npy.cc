// A .npy file is a magic string, a version, the length of a header, that header (a Python dict), and the elements.
#include "ingot/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <optional>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/npy_parts.h"
#include "base/shape.h"

namespace ingot {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kNpyTypes[] = {
    {"f4", DType::float32}, {"f2", DType::float16}, {"f8", DType::float64}, {"i1", DType::int8},
    {"u1", DType::uint8},   {"i2", DType::int16},   {"u2", DType::uint16},  {"i4", DType::int32},
    {"u4", DType::uint32},  {"i8", DType::int64},   {"u8", DType::uint64},  {"b1", DType::boolean}};

struct NpyHeader {
  DType dtype = DType::float32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    std::optional<std::string_view> type;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    require(take("{"));
    while (!take("}")) {
      const std::string_view key = quoted();
      require(take(":"));
      if (key == "descr") {
        INGOT_CHECK(!take("["), unsupported, "an array of records is not a tensor");
        type = quoted();
      } else if (key == "fortran_order") {
        fortran_order = take("True");
        require(*fortran_order || take("False"));
      } else {
        require(key == "shape");
        shape = sizes();
      }
      take(",");
    }
    require(type && fortran_order && shape);
    return {element_type(*type), type->starts_with('>'), *fortran_order, *shape};
  }

 private:
  static void require(bool condition) { INGOT_CHECK(condition, invalid_argument, "the .npy header is damaged"); }

  static DType element_type(std::string_view type) {
    const std::string_view code = type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [name, dtype] : kNpyTypes) {
      if (name == code) return dtype;
    }
    fail(ErrorCode::unsupported, "NumPy type '{}' is not supported: a tensor holds real numbers or booleans", type);
  }

  /// Passes over white space, and over `token` if it comes next.
  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view quoted() {
    require(take("'") || take("\""));
    const size_t length = rest_.find_first_of("'\"");
    require(length != std::string_view::npos);
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  Shape sizes() {
    require(take("("));
    Shape shape;
    while (!take(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      require(error == std::errc() && size >= 0);
      shape.push_back(size);
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2 wrote this after long integers.
      take(",");
    }
    return shape;
  }

  std::string_view rest_;
};

/// Takes the header off the front of `file`.
NpyHeader take_npy_header(std::string_view& file) {
  if (!file.starts_with(kNpyMagic)) {
    reject_foreign_file(file);
    fail(ErrorCode::invalid_argument, "not a .npy file");
  }
  const auto take = [&](size_t count) {
    INGOT_CHECK(count <= file.size(), invalid_argument, "the .npy header is cut short");
    const std::string_view front = file.substr(0, count);
    file.remove_prefix(count);
    return front;
  };
  take(kNpyMagic.size());
  const int version = static_cast<unsigned char>(take(2)[0]);
  INGOT_CHECK(version >= 1 && version <= 3, unsupported, ".npy version {} is not supported", version);
  const std::string_view length_field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return NpyHeaderParser(take(length)).parse();
}

/// `stored` holds its elements with the first axis running fastest.
Tensor from_fortran_order(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const Shape strides = dense_strides(shape);
  const size_t element = size_of(stored.dtype());
  Tensor result(stored.dtype(), shape);
  for (int64_t from = 0; from < stored.size(); ++from) {
    int64_t to = 0;
    int64_t rest = from;
    for (size_t axis = 0; axis < shape.size(); rest /= shape[axis++]) to += rest % shape[axis] * strides[axis];
    std::memcpy(static_cast<char*>(result.data()) + to * element,
                static_cast<const char*>(stored.data()) + from * element, element);
  }
  return result;
}

void check_npy_size(const NpyHeader& header, size_t stored_bytes) {
  check_shape(header.shape, header.dtype);
  const size_t bytes = element_count(header.shape) * size_of(header.dtype);
  INGOT_CHECK(stored_bytes == bytes, invalid_argument, "{}{} takes {} bytes, but {} follow the header",
              to_string(header.dtype), to_string(header.shape), bytes, stored_bytes);
}

Tensor decode_npy(std::string_view file) {
  const NpyHeader header = take_npy_header(file);
  check_npy_size(header, file.size());
  const size_t element = size_of(header.dtype);
  const size_t bytes = file.size();
  Tensor tensor = Tensor::copy_of(header.dtype, header.shape, std::as_bytes(std::span(file)));
  auto* data = static_cast<uint8_t*>(tensor.data());
  if (header.big_endian) {
    for (size_t i = 0; i < bytes; i += element) std::reverse(data + i, data + i + element);
  }
  if (header.dtype == DType::boolean) {
    for (size_t i = 0; i < bytes; ++i) data[i] = data[i] != 0 ? 1 : 0;
  }
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

}  // namespace

Tensor convert_within_kind(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const auto is_wide_integer = [](DType type) { return is_integer(type) && size_of(type) >= 4; };
  INGOT_CHECK(is_float(dtype) ? is_float(tensor.dtype()) : is_wide_integer(dtype) && is_wide_integer(tensor.dtype()),
              invalid_argument, "the file holds {}, but {} is needed", to_string(tensor.dtype()), to_string(dtype));
  Tensor result = tensor.cast(dtype);
  const CountedVector<double> before = to_doubles(tensor);
  const CountedVector<double> after = to_doubles(result);
  for (size_t i = 0; i < before.size(); ++i) {
    const bool kept = is_float(dtype) ? std::isfinite(after[i]) == std::isfinite(before[i]) : after[i] == before[i];
    INGOT_CHECK(kept, invalid_argument, "element {} is {}, which does not fit {}", i, before[i], to_string(dtype));
  }
  return result;
}

ArrayReader reader_of(const Tensor& array) {
  return {array.dtype(), array.shape(), [array](int64_t first, const Shape& part) {
            const size_t element = size_of(array.dtype());
            const auto* start = static_cast<const std::byte*>(array.data()) + first * element;
            return Tensor::copy_of(array.dtype(), part, {start, element_count(part) * element});
          }};
}

ArrayReader open_npy(const std::string& path) {
  constexpr size_t kLongestHeader = (size_t{1} << 16) + 16;
  const auto file = std::make_shared<InputFile>(path);
  const Bytes start = file->read(0, kLongestHeader);
  std::string_view rest = start.text();
  const NpyHeader header = with_context(path, [&] { return take_npy_header(rest); });
  if (header.big_endian || header.fortran_order || header.dtype == DType::boolean) return reader_of(read_npy(path));
  const size_t offset = start.span.size() - rest.size();
  with_context(path, [&] { check_npy_size(header, file->size() - offset); });
  return {header.dtype, header.shape, [file, offset, dtype = header.dtype](int64_t first, const Shape& part) {
            const size_t element = size_of(dtype);
            return Tensor::copy_of(dtype, part,
                                   file->read(offset + first * element, element_count(part) * element).span);
          }};
}

Tensor read_npy(const std::string& path) {
  const Bytes file = read_file(path);
  return with_context(path, [&] { return decode_npy(file.text()); });
}

Tensor read_npy(const std::string& path, DType dtype) {
  const Tensor tensor = read_npy(path);
  return with_context(path, [&] { return convert_within_kind(tensor, dtype); });
}

void write_npy(const std::string& path, const Tensor& tensor) {
  INGOT_CHECK(tensor, invalid_argument, "{}: the tensor to write is empty", path);
  const Tensor stored = tensor.dtype() == DType::bfloat16 ? tensor.cast(DType::float32) : tensor;
  const auto* type = std::find_if(std::begin(kNpyTypes), std::end(kNpyTypes),
                                  [&](const auto& entry) { return entry.second == stored.dtype(); });
  std::string sizes;
  for (const int64_t size : stored.shape()) sizes += fmt::format("{}, ", size);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 size_of(stored.dtype()) == 1 ? '|' : '<', type->first, sizes);
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  constexpr int64_t kPreambleBytes = 10;
  dict.resize(round_up(kPreambleBytes + std::ssize(dict) + 1, 64) - kPreambleBytes, ' ');
  dict.back() = '\n';
  std::string header(kNpyMagic);
  header += {1, 0, static_cast<char>(dict.size() % 256), static_cast<char>(dict.size() / 256)};
  header += dict;

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(header)));
  file.write({static_cast<const std::byte*>(stored.data()), stored.bytes()});
  file.commit();
}

}  // namespace ingot
