#include "quant/steps.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "quant/weights.h"

namespace ingot {

/// Those that read a group's integers.
struct StepChooser::Readers {
  std::vector<Node> dense;      ///< Integer layers that sum over channels.
  bool is_channelwise = false;  ///< Some keep the channels apart, and so pass on the precision of each.
  bool pads_dense = false;
};

namespace {

/// A smaller scale comes from a tensor that was 0 throughout, or from a line of a cache that was cut short. Neither
/// says what the range is.
constexpr float kLeastScale = 1e-20F;
/// A channel that was all but silent in calibration may not be so later.
constexpr float kLeastFactor = 0.01F;

bool has_padding(const Node& layer) {
  if (op_of(layer) != Op::Conv || element_count(layer.input(1).shape(), 2, rank_of(layer.input(1).shape())) == 1)
    return false;
  return attr::auto_pad(layer) != "explicit" ||
         std::ranges::any_of(attr::pads(layer), [](int64_t pad) { return pad != 0; });
}

/// The least scale at which uint8 with that zero point holds the range.
float covering_scale(float low, float high, int zero_point) {
  return std::max(low < 0 ? -low / static_cast<float>(zero_point) : 0,
                  high > 0 ? high / static_cast<float>(255 - zero_point) : 0);
}

/// The zero point that the channels share, so that each uses as many of its integers as it can.
int shared_zero_point(std::span<const float> lows, std::span<const float> highs) {
  if (std::ranges::min(lows) == 0) return 0;
  std::pair<double, int> best = {INFINITY, 128};
  for (int zero_point = 1; zero_point < 255; ++zero_point) {
    double waste = 0;
    for (size_t i = 0; i < lows.size(); ++i) {
      if (highs[i] > lows[i])
        waste += std::pow(covering_scale(lows[i], highs[i], zero_point) / (highs[i] - lows[i]), 2);
    }
    best = std::min(best, {waste, zero_point});
  }
  return best.second;
}

}  // namespace

bool can_stand_for(const Steps& other, const Steps& own) {
  constexpr float kMostCoarser = 1.5F;
  constexpr float kMostNarrower = 1.2F;
  const auto reach = [](const Steps& steps) {
    const int codes = steps.type == DType::int8 ? 127 : std::max(steps.zero_point, 255 - steps.zero_point);
    return steps.scale * static_cast<float>(codes);
  };
  return other.factors.empty() && own.factors.empty() && other.scale <= kMostCoarser * own.scale &&
         reach(own) <= kMostNarrower * reach(other);
}

std::optional<Steps> StepChooser::choose(const ScaleGroup& group, const Placement& placement, bool evens_dense_inputs) {
  Readers readers;
  std::vector<int> key = {evens_dense_inputs ? 1 : 0};
  for (const Value& member : group.members) {
    key.push_back(-1 - index_of(member));
    for (const Node& reader : placement.uses().readers(member)) {
      if (!placement.reads_8bit(reader, member)) continue;
      key.push_back(index_of(reader));
      if (placement.is_integer_layer(reader) && !is_depthwise(reader)) {
        readers.dense.push_back(reader);
        readers.pads_dense = readers.pads_dense || has_padding(reader);
      } else {
        readers.is_channelwise = readers.is_channelwise || is_depthwise(reader) || gated_axis(reader, member) != 0;
      }
    }
  }
  if (const auto found = chosen_.find(key); found != chosen_.end()) return found->second;

  std::optional<Steps> steps = for_whole_tensors(group, readers);
  const bool gains = readers.dense.empty() ? readers.is_channelwise : evens_dense_inputs;
  if (steps && gains && !placement.channel_axes(group).empty()) {
    const Value& tensor = group.deciding[0];
    const auto found = data_.tensors.find(tensor.name());
    const int axis = placement.channel_axis(tensor);
    if (found != data_.tensors.end() && found->second.channel_axis == axis &&
        std::ssize(found->second.lows) == (axis < 0 ? tensor.shape().back() : tensor.shape()[axis])) {
      steps = for_each_channel(tensor, readers, *steps);
    }
  }
  return chosen_[key] = steps;
}

std::optional<Steps> StepChooser::for_whole_tensors(const ScaleGroup& group, const Readers& readers) const {
  const auto known = [&](std::vector<Value> tensors) {
    std::erase_if(tensors, [&](const Value& tensor) { return !data_.has(tensor.name()); });
    return tensors;
  };
  std::vector<Value> tensors = known(group.deciding);
  if (tensors.size() < group.deciding.size()) tensors = known(group.members);
  if (tensors.empty()) return std::nullopt;

  const bool measured = data_.is_measured();
  const bool is_unsigned = std::ranges::all_of(measured ? tensors : group.deciding, [&](const Value& tensor) {
    return measured ? data_.tensors.at(tensor.name()).histogram.min == 0 : bool(never_negative_[index_of(tensor)]);
  });
  const int count = is_unsigned ? 255 : 127;
  Steps steps{0, is_unsigned ? DType::uint8 : DType::int8};
  bool knows_signs = measured && !is_unsigned;
  Range both;
  for (const Value& tensor : tensors) {
    if (!measured) {
      steps.scale = std::max(steps.scale, data_.tensorrt_scales.at(tensor.name()) * (127 / static_cast<float>(count)));
      continue;
    }
    const Histogram& histogram = data_.tensors.at(tensor.name()).histogram;
    steps.scale = std::max(steps.scale, choose_range(histogram, count, options_) / static_cast<float>(count));
    knows_signs = knows_signs && histogram.knows_signs();
    if (!knows_signs) continue;
    const Range range = choose_signed_range(histogram, options_);
    both = {std::min(both.low, range.low), std::max(both.high, range.high)};
  }
  if (steps.scale < kLeastScale) return std::nullopt;
  if (!knows_signs || both.low == 0) return steps;

  // A zero point costs a GPU an addition for each sum, and a padded copy of what a dense convolution reads.
  const float least_gain = readers.pads_dense ? 1.5F : 1.15F;
  const int zero_point = std::clamp(static_cast<int>(std::ceil(255 * both.low / (both.low - both.high))), 1, 254);
  const float scale = covering_scale(both.low, both.high, zero_point);
  return scale * least_gain < steps.scale && scale >= kLeastScale ? Steps{scale, DType::uint8, zero_point} : steps;
}

Steps StepChooser::for_each_channel(const Value& tensor, const Readers& readers, const Steps& whole) const {
  const TensorStatistics& statistics = data_.tensors.at(tensor.name());
  CountedVector<float> lows = statistics.lows;
  CountedVector<float> highs = statistics.highs;
  if (readers.dense.empty()) {
    const Range range = choose_signed_range(statistics.histogram, options_);
    for (float& low : lows) low = std::max(low, range.low);
    for (float& high : highs) high = std::min(high, range.high);
  }
  Steps even{0, DType::uint8, shared_zero_point(lows, highs)};
  for (size_t i = 0; i < lows.size(); ++i) even.factors.push_back(covering_scale(lows[i], highs[i], even.zero_point));
  even.scale = std::ranges::max(even.factors);
  if (!(even.scale * kLeastFactor >= kLeastScale)) return whole;
  for (float& factor : even.factors) factor = std::max(factor / even.scale, kLeastFactor);

  if (readers.dense.empty()) {
    // The factors cost a multiplication, so they must at least halve the channels' mean relative variance.
    double gain = 0;
    for (const float factor : even.factors) gain += std::pow(whole.scale / (even.scale * factor), 2);
    return gain > 2 * static_cast<double>(even.factors.size()) ? even : whole;
  }

  const auto noise = [&](const Steps& steps) {
    double sum = 0;
    for (const Node& layer : readers.dense) sum += rounding_noise(layer, statistics.sizes, steps.scale, steps.factors);
    return sum;
  };
  Steps best = whole;
  double least = noise(whole);
  for (const float power : {0.25F, 0.5F, 0.75F, 1.0F}) {
    Steps steps = even;
    for (float& factor : steps.factors) factor = std::pow(factor, power);
    if (const double here = noise(steps); here < least) std::tie(best, least) = std::pair(steps, here);
  }
  return best;
}

}  // namespace ingot
