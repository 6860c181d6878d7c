#include "samples.h"

#include <algorithm>
#include <cstring>

namespace ingot::cli {

bool holds_detections(const Tensor& output) {
  constexpr int64_t kRowSize = 7;
  const Shape& shape = output.shape();
  if (output.dtype() != DType::float32 || shape.size() != 4 || shape[1] != 1 || shape[3] != kRowSize) return false;
  // A map that happens to be seven wide does not start each row with the number of its item.
  const std::span<const float> values = output.values<float>();
  for (int64_t row = 0; row < shape[0] * shape[2]; ++row) {
    const int64_t item = row / shape[2];
    if (values[row * kRowSize] != static_cast<float>(item)) return false;
  }
  return true;
}

int64_t row_count(const TensorMap& tensors) {
  const auto first_size = [](const auto& entry) { return entry.second.shape().empty() ? 0 : entry.second.shape()[0]; };
  const int64_t rows = tensors.empty() ? 0 : first_size(*tensors.begin());
  return std::ranges::all_of(tensors, [&](const auto& entry) { return first_size(entry) == rows; }) ? rows : 0;
}

TensorMap join_rows(std::span<const TensorMap* const> samples, int64_t rows) {
  TensorMap batch;
  for (const auto& [name, first] : *samples[0]) {
    Shape shape = first.shape();
    shape[0] = rows;
    Tensor& joined = batch[name] = Tensor(first.dtype(), shape);
    auto* to = static_cast<std::byte*>(joined.data());
    const std::byte* end = to + joined.bytes();
    for (const TensorMap* sample : samples)
      to = std::copy_n(static_cast<const std::byte*>(sample->at(name).data()), sample->at(name).bytes(), to);
    for (const size_t row = joined.bytes() / rows; to < end; to += row) std::memcpy(to, to - row, row);
  }
  return batch;
}

TensorMap take_rows(const TensorMap& tensors, int64_t first, int64_t count) {
  TensorMap part;
  for (const auto& [name, tensor] : tensors) {
    Shape shape = tensor.shape();
    const size_t row = tensor.bytes() / std::exchange(shape[0], count);
    Tensor& own = part[name] = Tensor::copy_of(
        tensor.dtype(), shape, {static_cast<const std::byte*>(tensor.data()) + first * row, count * row});
    if (!holds_detections(tensor)) continue;
    for (int64_t i = 0; i < own.size(); i += shape[3]) own.values<float>()[i] -= static_cast<float>(first);
  }
  return part;
}

Batching::Batching(Engine engine, int64_t most_rows) : engine_(std::move(engine)), most_rows_(most_rows) {
  for (const Port& port : engine_.inputs())
    fixed_rows_ = std::max(fixed_rows_, port.shape.empty() ? kFree : port.shape[0]);
  if (fixed_rows_ != kFree) most_rows_ = std::min(most_rows_, fixed_rows_);
}

bool Batching::allows(const TensorMap& sample, int64_t rows) {
  constexpr size_t kMostKnown = 1024;
  if (row_count(sample) == 0 || (fixed_rows_ != kFree && rows > fixed_rows_) ||
      sample.size() != engine_.inputs().size())
    return false;
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : sample) (shapes[name] = tensor.shape())[0] = filled(rows);
  if (const auto found = known_.find(shapes); found != known_.end()) return found->second;
  if (known_.size() == kMostKnown) known_.clear();
  try {
    return known_[shapes] = engine_.can_batch(filled(rows), shapes);
  } catch (const Error&) {
    return false;  // Run alone, the sample gets its own message.
  }
}

bool Batching::are_alike(const TensorMap& a, const TensorMap& b) {
  return row_count(a) > 0 && row_count(b) > 0 && std::ranges::equal(a, b, [](const auto& x, const auto& y) {
           return std::ranges::equal(std::span(x.second.shape()).subspan(1), std::span(y.second.shape()).subspan(1));
         });
}

}  // namespace ingot::cli
