#include "ingot/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_kind.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/text_file.h"
#include "import/common/importing.h"
#include "import/weights/wts.h"

namespace ingot {

Weights::Weights(const std::string& path) : path_(path) {
  const Bytes bytes = read_file(path);
  tensors_ = with_context(path, [&] {
    reject_foreign_file(bytes.text());
    return lower_case(path).ends_with(".wts2") ? parse_wts2(bytes.text()) : parse_wts(decode_text(bytes).text());
  });
}

Tensor Weights::get(std::string_view name, const Shape& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    // Checkpoints differ most often by a prefix, such as "model." or "module.".
    const auto similar = std::find_if(tensors_.begin(), tensors_.end(), [&](const auto& entry) {
      return entry.first.ends_with(name) || name.ends_with(entry.first);
    });
    fail(ErrorCode::invalid_model, "{}: there is no tensor '{}' among its {}{}", path_, name, tensors_.size(),
         similar == tensors_.end() ? "" : fmt::format(", but there is '{}'", similar->first));
  }
  const Tensor& tensor = found->second;
  INGOT_CHECK(std::count(shape.begin(), shape.end(), kFree) <= 1, invalid_argument,
              "'{}': only one size of {} can be free", name, to_string(shape));
  Tensor fitted = fit_weights(tensor, shape);
  INGOT_CHECK(fitted, invalid_model, "{}: '{}' has {} values, but shape {} needs {}", path_, name, tensor.size(),
              to_string(shape),
              is_static(shape) ? std::to_string(element_count(shape)) : "a multiple of its known sizes");
  return fitted;
}

Tensor read_raw(const std::string& path, int64_t offset, const Shape& shape, DType dtype) {
  const InputFile file(path);
  const size_t size = with_context(path, [&] {
    INGOT_CHECK(is_static(shape) && offset >= 0, invalid_argument, "cannot read shape {} at offset {}",
                to_string(shape), offset);
    check_shape(shape, dtype);
    const int64_t needed = element_count(shape) * static_cast<int64_t>(size_of(dtype));
    INGOT_CHECK(offset <= static_cast<int64_t>(file.size()) - needed, invalid_model,
                "{}{} at offset {} needs {} bytes, but the file has only {} in all", to_string(dtype), to_string(shape),
                offset, needed, file.size());
    return needed;
  });
  const Bytes bytes = file.read(offset, size);
  const DType stored = dtype == DType::boolean ? DType::uint8 : dtype;
  return with_context(path, [&] { return Tensor::copy_of(stored, shape, bytes.span).cast(dtype); });
}

}  // namespace ingot
