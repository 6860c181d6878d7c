#include "import/caffe/caffemodel.h"

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/shape.h"
#include "import/common/wire.h"
#include "ingot/weights.h"

namespace ingot::caffe {

StoredBlobs find_blobs(std::string_view caffemodel) {
  constexpr uint32_t kV1Layers = 2;
  constexpr uint32_t kLayers = 100;
  StoredBlobs stored;
  for_each_field(caffemodel, [&](const WireField& layer) {
    if (layer.number() != kLayers && layer.number() != kV1Layers) return;
    const uint32_t name_field = layer.number() == kLayers ? 1 : 4;
    const uint32_t blobs_field = layer.number() == kLayers ? 7 : 6;
    std::string name;
    std::vector<std::string_view> blobs;
    for_each_field(layer.bytes(), [&](const WireField& field) {
      if (field.number() == name_field) name = field.bytes();
      if (field.number() == blobs_field) blobs.push_back(field.bytes());
    });
    if (!blobs.empty()) stored[name] = std::move(blobs);
  });
  return stored;
}

Tensor decode_blob(std::string_view blob) {
  enum Field : uint8_t { num = 1, width = 4, data = 5, shape = 7, double_data = 8, raw_type = 10, raw_data = 12 };
  Shape sizes;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::span<const std::byte> raw;
  int64_t raw_code = 0;
  for_each_field(blob, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number >= num && number <= width) {
      sizes.resize(4, 1);
      sizes[number - num] = field.integer();
    }
    if (number == data) field.append_to(floats);
    if (number == shape) sizes = wire_list<int64_t>(field.bytes());
    if (number == double_data) field.append_to(doubles);
    if (number == raw_type) raw_code = field.integer();
    if (number == raw_data) raw = std::as_bytes(std::span(field.bytes().data(), field.bytes().size()));
  });

  Tensor values =
      doubles.empty() ? Tensor::of({std::ssize(floats)}, floats) : Tensor::of({std::ssize(doubles)}, doubles);
  if (!raw.empty()) {
    constexpr DType kRawTypes[] = {DType::float64, DType::float32, DType::float16};
    INGOT_CHECK(raw_code >= 0 && raw_code < std::ssize(kRawTypes), unsupported, "a blob has raw type {}", raw_code);
    const DType dtype = kRawTypes[raw_code];
    values = Tensor::copy_of(dtype, {static_cast<int64_t>(raw.size() / size_of(dtype))}, raw);
  }
  values = values.cast(DType::float32);
  if (sizes.empty()) return values;
  INGOT_CHECK(element_count(sizes) == values.size(), invalid_model, "a blob of shape {} has {} values",
              to_string(sizes), values.size());
  return values.reshaped(sizes);
}

}  // namespace ingot::caffe

ingot::Tensor ingot::read_binaryproto(const std::string& path) {
  const Bytes bytes = read_file(path);
  return with_context(path, [&] {
    reject_foreign_file(bytes.text());
    const Tensor mean = caffe::decode_blob(bytes.text());
    const Shape& shape = mean.shape();
    INGOT_CHECK(shape.size() == 3 || (shape.size() == 4 && shape[0] == 1), invalid_model,
                "holds shape {}, which is not one picture", to_string(shape));
    return mean.reshaped({shape.end() - 3, shape.end()});
  });
}
