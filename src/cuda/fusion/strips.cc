// Decides which 8-bit dense layers and norms run as one, over strips of rows.
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Each warpgroup needs columns of its own.
constexpr int64_t kLeastColumns = 64 * kStripThreads / 128;
/// Of the multiprocessors, over all rounds. With fewer at work, the layers are quicker apart (DINOv2 on an H100).
constexpr double kLeastBusyShare = 0.85;

class StripFinder {
 public:
  StripFinder(Lowered& lowered, const ProgramOptions& options)
      : lowered_(lowered), schedule_(lowered.schedule), options_(options), readers_(schedule_) {}

  void run() {
    for (size_t first = 0; first < schedule_.layers.size(); ++first) {
      Strip strip = longest_from(first);
      const size_t count = strip.parts.size();
      if (!spares_enough(strip) || !has_enough_rows(schedule_.layers[first])) continue;
      join(std::move(strip), std::span(schedule_.layers).subspan(first, count));
      first += count - 1;
    }
    schedule_.remove_unused_layers();
  }

 private:
  int64_t columns_of(int slot) const { return schedule_.slot(slot).shape.back(); }

  /// Every block reads all the weights, which a norm alone pays for only if they are few.
  bool spares_enough(const Strip& strip) const {
    constexpr int64_t kMostWeightsAfterNorm = 512 << 10;
    if (strip.parts.size() != 2 || !strip.parts[0].layer.is_norm()) return strip.parts.size() >= 2;
    const Layer& product = strip.parts[1].layer;
    return columns_of(product.inputs[0]) * columns_of(product.outputs[0]) <= kMostWeightsAfterNorm;
  }

  bool has_enough_rows(const Layer& layer) const {
    const Shape& shape = schedule_.slot(layer.outputs[0]).shape;
    const int64_t strips = ceil_div(element_count(shape) / shape.back(), kStripRows);
    return strips > 0 && (options_.joins == ProgramOptions::Joins::also_for_few_rows ||
                          static_cast<double>(strips) >=
                              kLeastBusyShare * static_cast<double>(round_up(strips, options_.plan.units)));
  }

  bool is_product(const Layer& layer) const {
    const Note& note = lowered_.note(layer);
    if (!note.gemm || !layer.has_input(0) || is_convolution(layer) || note.row_places) return false;
    const GemmForm& form = *note.gemm;
    // Registers hold one residual of 16 bits.
    size_t row_bytes = 0;
    for (const int slot : layer.operands) {
      const Slot& operand = schedule_.slot(slot);
      if (!operand.constant || operand.constant.size() > operand.shape.back())
        row_bytes += std::max<size_t>(size_of(operand.dtype), 2);
    }
    return is_8bit(form.element) && form.batches == 0 && form.parts == 1 &&
           columns_of(layer.inputs[0]) == form.group_channels && form.group_channels % 64 == 0 &&
           form.group_columns % 64 == 0 && std::min(form.group_channels, form.group_columns) >= kLeastColumns &&
           row_bytes <= 2;
  }

  bool is_norm(const Layer& layer) const {
    const auto* norm = layer.as<work::Norm>();
    if (!norm || !is_8bit(schedule_.slot(layer.outputs.back()).dtype)) return false;
    const Slot& x = schedule_.slot(layer.inputs[0]);
    return norm->axis == rank_of(x.shape) - 1 && (is_half(x.dtype) || x.dtype == DType::float32);
  }

  bool has_one_reader(int slot) const {
    return readers_[slot].size() == 1 && std::ranges::count(schedule_.outputs, slot) == 0;
  }

  /// Whether the layer at `index` can follow the one before it. Codes are not stored, so it alone may read them.
  bool continues(size_t index) const {
    const int between = schedule_.layers[index - 1].outputs.back();
    const Layer& layer = schedule_.layers[index];
    return layer.inputs[0] == between &&
           (layer.is_norm() ? is_half(schedule_.slot(between).dtype) : has_one_reader(between));
  }

  /// It ends with a product that gives floats.
  Strip longest_from(size_t first) const {
    const int64_t room = options_.target.shared_bytes - Strip::kLeastRingBytes;
    Strip longest;
    Strip strip;
    for (size_t i = first; i < std::min(first + kMostStripParts, schedule_.layers.size()); ++i) {
      const Layer& layer = schedule_.layers[i];
      if (layer.precision == Precision::fp32 || !(is_product(layer) || is_norm(layer)) || (i > first && !continues(i)))
        break;
      const auto bytes_of_strip = [&](int slot) {
        return kStripRows * columns_of(slot) * static_cast<int64_t>(size_of(schedule_.slot(slot).dtype));
      };
      const int64_t read = i == first && layer.is_norm() ? 0 : bytes_of_strip(layer.inputs[0]);
      const auto extended = [&](int64_t written, int64_t late = 0) {
        Strip longer{strip.parts, std::max({strip.shared_bytes, written, read + written - late})};
        longer.parts.push_back({layer, lowered_.note(layer).codes, read, written});
        return longer;
      };
      // The last result passes through in pieces, one for each warpgroup.
      const Strip ended = extended(2 * kStripRows * kLeastColumns);
      const DType result = schedule_.slot(layer.outputs.back()).dtype;
      if ((is_half(result) || result == DType::float32) && ended.shared_bytes <= room) longest = ended;
      const int64_t written = bytes_of_strip(layer.outputs.back());
      const int64_t last_round = 2 * kStripRows * ((columns_of(layer.outputs.back()) - 1) % kLeastColumns + 1);
      strip = extended(written, read + written > room && !layer.is_norm() && is_half(result) ? last_round : 0);
      if (strip.shared_bytes > room) break;
    }
    return longest;
  }

  /// The last of `layers` becomes the strip.
  void join(Strip strip, std::span<Layer> layers) {
    Layer whole{.name = layers[0].name,
                .work = {work::Strip()},
                .inputs = {layers[0].inputs[0]},
                .precision = layers[0].precision,
                .factors = Format::int8};
    for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
      Schedule::absorb(whole, *layer);
      const int result = layer->outputs[0];
      if (layer == layers.rbegin() || layer->outputs.size() > 1 || !has_one_reader(result))
        whole.outputs.push_back(result);
      whole.inputs.insert(whole.inputs.end(), layer->operands.begin(), layer->operands.end());
      if (!layer->is_norm()) whole.inputs.push_back(layer->inputs[1]);
      layer->outputs.clear();
    }
    std::erase_if(whole.inputs, [&](int slot) { return std::ranges::count(whole.outputs, slot) > 0; });
    lowered_.notes[whole.outputs[0]] = {.strip = std::move(strip)};
    layers.back() = std::move(whole);
  }

  Lowered& lowered_;
  Schedule& schedule_;
  const ProgramOptions& options_;
  Readers readers_;
};

}  // namespace

void join_into_strips(Lowered& lowered, const ProgramOptions& options) {
  if (options.target.hopper) StripFinder(lowered, options).run();
}

}  // namespace ingot::cuda
