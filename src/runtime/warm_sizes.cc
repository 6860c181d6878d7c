#include "runtime/warm_sizes.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace ingot {
namespace {

/// Kernels differ by the widest vector that divides a row, and by how far the vectors reach past a power of two.
Shape telling_lengths() {
  Shape lengths;
  for (int64_t vector = 1; vector <= 8; vector *= 2) {
    lengths.insert(lengths.end(), {vector, 3 * vector, 4 * vector});
    for (int64_t power = 4; power * vector <= 2048; power *= 2)
      lengths.insert(lengths.end(), {vector * (power + 1), vector * (power + 3)});
  }
  return lengths;
}

/// The only free axis after the first, or 0.
size_t length_axis(const Value& input) {
  if (!input.has_shape() || input.shape().empty()) return 0;
  const Shape& shape = input.shape();
  if (std::count(shape.begin() + 1, shape.end(), kFree) != 1) return 0;
  return std::find(shape.begin() + 1, shape.end(), kFree) - shape.begin();
}

double element_total(const std::vector<KnownInput>& inputs) {
  double total = 0;
  for (const KnownInput& input : inputs) total += static_cast<double>(element_count(input.type.shape.value()));
  return total;
}

}  // namespace

std::vector<std::vector<KnownInput>> sizes_to_warm(const Graph& graph, const std::vector<KnownInput>& inputs) {
  const std::vector<Value> declared = graph.inputs();
  std::vector<std::vector<KnownInput>> all;
  const auto add = [&](int64_t batch, int64_t length) {
    std::vector<KnownInput> sized = inputs;
    for (size_t i = 0; i < sized.size(); ++i) {
      if (sized[i].value || !declared[i].has_shape() || declared[i].shape().empty()) continue;
      Shape& shape = sized[i].type.shape.value();
      if (declared[i].shape()[0] == kFree) shape[0] = batch;
      if (const size_t axis = length_axis(declared[i]); axis > 0 && length > 0) shape[axis] = length;
    }
    const auto is_same = [&](const std::vector<KnownInput>& other) {
      return std::ranges::equal(sized, other, {}, &KnownInput::type, &KnownInput::type);
    };
    if (std::ranges::none_of(all, is_same)) all.push_back(std::move(sized));
  };
  if (std::ranges::all_of(declared, has_static_shape)) return all;
  // A batch of one lowers differently, since more of its copies become views; and a large one fuses more.
  for (const int64_t batch : {1, 3, 256}) add(batch, 0);
  for (const int64_t length : telling_lengths()) {
    for (const int64_t batch : {1, 3}) add(batch, length);
  }
  return all;
}

void FoldedGrowth::note(const std::vector<KnownInput>& inputs, const Graph& specialized) {
  Sample& sample = samples_.emplace_back(Sample{element_total(inputs), 0});
  for_each_constant(specialized,
                    [&](const Tensor& constant) { sample.bytes += static_cast<double>(constant.bytes()); });
}

void FoldedGrowth::check(const std::vector<KnownInput>& inputs) const {
  if (samples_.size() < 2 || samples_[0].elements == samples_[1].elements) return;
  const double slope = (samples_[1].bytes - samples_[0].bytes) / (samples_[1].elements - samples_[0].elements);
  INGOT_CHECK(slope * (element_total(inputs) - samples_[0].elements) <= 1 << 30, limit_exceeded,
              "its constants would grow by over 1 GiB");
}

}  // namespace ingot
