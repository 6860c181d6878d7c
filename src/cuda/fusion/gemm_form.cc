#include "cuda/fusion/gemm_form.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps/expression_code.h"

namespace ingot::cuda {
namespace {

bool has_constant_weights(const Schedule& schedule, const Layer& layer) {
  return layer.get<work::Product>().constant_weights && bytes_of(schedule.slot(layer.inputs[1])) > 0;
}

bool has_kernel_type(const Schedule& schedule, const Layer& layer) {
  const Slot& x = schedule.slot(layer.inputs[0]);
  return (is_8bit(x.dtype) || x.dtype == DType::float32 || is_half(x.dtype)) && bytes_of(x) > 0;
}

bool is_planar_convolution(const Schedule& schedule, const Layer& layer) {
  return is_convolution(layer) && layer.get<work::Product>().is_planar() && layer.has_input(0) &&
         has_kernel_type(schedule, layer) && has_constant_weights(schedule, layer);
}

int block_bytes_for(int channel_bytes) { return channel_bytes <= 32 ? 32 : channel_bytes <= 64 ? 64 : 128; }

/// With a handful of channels, a tap would fill little of a block. So a row of the kernel becomes one "pixel" of a
/// padded copy; and if all the kernel's rows fit in one, those too. Where they do not overlap, as in a transformer's
/// patches, that repeats nothing, and a pixel may be as large as a thread can hold.
void fold_kernel_rows(GemmForm& form, int channels, float fill) {
  const int bytes = form.element_bytes();
  const int column = form.kernel.y * channels;
  const bool is_large = column > 16 && form.kernel.y <= form.stride.y && column * std::max(bytes, 2) <= 192;
  const int taps = column <= 16 || is_large ? form.kernel.y : 1;
  const int alignment = is_large ? 32 : 16;
  const int depth =
      static_cast<int>(round_up(int64_t{taps} * channels, alignment / std::gcd(alignment, form.stride.x * bytes)));
  form.group_channels = static_cast<int>(round_up(int64_t{form.kernel.x} * depth, 16 / bytes));
  const int64_t columns =
      round_up(int64_t{form.output.x - 1} * form.stride.x + ceil_div(form.group_channels, depth), form.stride.x);
  const bool whole = taps == form.kernel.y;
  const int rows =
      whole ? form.output.y : (form.output.y - 1) * form.stride.y + (form.kernel.y - 1) * form.dilation.y + 1;
  form.repack = {{form.images, rows, columns, depth},
                 form.input.y,
                 form.input.x,
                 taps,
                 whole ? form.stride.y : 1,
                 form.dilation.y,
                 form.pad.y,
                 form.pad.x,
                 fill};
  form.folded_pitch = form.stride.x * depth;
  form.block_bytes = block_bytes_for(form.group_channels * bytes);
  form.tap_offsets = {whole ? channels : form.tap_bytes() / bytes, depth};
  form.input = {rows, form.output.x};
  form.kernel = {whole ? 1 : form.kernel.y, 1};
  form.stride = {whole ? 1 : form.stride.y, 1};
  form.pad = {};
}

/// A merged group starts at an aligned channel, and has whole fragments. It fills a block too, unless the next number
/// that divides the groups would multiply far more zeros.
int64_t groups_to_merge(int64_t groups, int64_t bytes, int64_t columns) {
  int64_t fewer = 0;
  for (int64_t merged = 1;; ++merged) {
    if (merged < groups && (groups % merged != 0 || merged * bytes % 16 != 0 || merged * columns % 8 != 0)) continue;
    if (merged * bytes > 256 && fewer > 0) return fewer;
    if (merged * bytes >= 128 || merged == groups) return merged;
    fewer = merged;
  }
}

void describe_convolution(GemmForm& form, const Window& window, int zero_point, bool may_fold) {
  form.images = static_cast<int>(window.batch);
  form.input = pair_of(window.input);
  form.output = pair_of(window.output);
  form.kernel = pair_of(window.kernel);
  form.stride = pair_of(window.strides);
  form.pad = pair_of(window.pad_begin);
  form.dilation = pair_of(window.dilations);

  const int64_t channels = window.input_channels / window.groups;
  const int64_t columns = window.output_channels / window.groups;
  const int64_t bytes = channels * form.element_bytes();
  const int64_t merged = groups_to_merge(window.groups, bytes, columns);
  form.groups = static_cast<int>(window.groups / merged);
  form.group_channels = static_cast<int>(merged * channels);
  form.group_columns = static_cast<int>(merged * columns);

  if (may_fold && window.groups == 1 && bytes <= 16 && form.kernel.x > 1 && form.dilation.x == 1) {
    return fold_kernel_rows(form, static_cast<int>(channels), static_cast<float>(zero_point));
  }
  form.corrects_border =
      zero_point != 0 && std::max({window.pad_begin[0], window.pad_begin[1], window.pad_end[0], window.pad_end[1]}) > 0;
  form.block_bytes = block_bytes_for(form.group_channels * form.element_bytes());
  const int tap = form.tap_bytes() / form.element_bytes();
  form.tap_offsets = {form.kernel.x * tap, tap};
}

/// How far the weights' zero points lie above the middle of their type's range.
std::set<int> weight_offsets(const Schedule& schedule, const Layer& layer) {
  const Tensor& weights = schedule.slot(layer.inputs[1]).constant;
  if (!is_8bit(weights.dtype())) return {0};
  const bool has_zero = layer.inputs.size() > 3 && layer.inputs[3] >= 0;
  const int middle = weights.dtype() == DType::uint8 ? 128 : 0;
  std::set<int> offsets;
  for (const int64_t zero : to_counted_ints(has_zero ? schedule.slot(layer.inputs[3]).constant : Tensor::scalar(0)))
    offsets.insert(static_cast<int>(zero) - middle);
  return offsets;
}

/// The int8 numbers that it takes to add up to any weight less its zero point.
int weight_parts(const Schedule& schedule, const Layer& layer) {
  int parts = 1;
  for (const int offset : weight_offsets(schedule, layer))
    parts = std::max(parts, offset == 0 ? 1 : offset == -128 ? 3 : 2);
  return parts;
}

}  // namespace

bool is_depthwise(const Schedule& schedule, const Layer& layer) {
  if (!is_planar_convolution(schedule, layer)) return false;
  const Shape& weights = schedule.slot(layer.inputs[1]).shape;
  return weights[0] > 1 && weights[1] == 1 && weights[0] == window_of(layer).groups;
}

bool is_planar_depthwise(const Schedule& schedule, const Layer& layer) {
  return is_depthwise(schedule, layer) && layer.get<work::Product>().slices.taps == 1;
}

bool is_matrix_product(const Schedule& schedule, const Layer& layer) {
  if (is_convolution(layer)) return is_planar_convolution(schedule, layer) && !is_depthwise(schedule, layer);
  const auto* product = layer.as<work::Product>();
  if (!product || !product->is_matrices() || !has_kernel_type(schedule, layer)) return false;
  const Shape& a = schedule.slot(layer.inputs[0]).shape;
  const Shape& b = schedule.slot(layer.inputs[1]).shape;
  if (has_constant_weights(schedule, layer)) return product->integer == is_8bit(schedule.slot(layer.inputs[0]).dtype);
  constexpr int64_t kMostGridRows = 65535;
  const Shape& result = schedule.slot(layer.outputs[0]).shape;
  return !product->integer && is_float(schedule.slot(layer.inputs[0]).dtype) && a.size() >= 2 && b.size() >= 2 &&
         element_count(result) > 0 && element_count(result, 0, rank_of(result) - 2) <= kMostGridRows;
}

int input_zero_point(const Schedule& schedule, const Layer& layer) {
  const bool has_zero = layer.inputs.size() > 2 && layer.inputs[2] >= 0;
  return has_zero ? static_cast<int>(to_ints(schedule.slot(layer.inputs[2]).constant)[0]) : 0;
}

GemmForm gemm_form(const Schedule& schedule, const Layer& layer, DType element, bool may_fold) {
  GemmForm form{element};
  const Shape& a = schedule.slot(layer.inputs[0]).shape;
  const Slot& b = schedule.slot(layer.inputs[1]);
  if (b.constant) form.parts = weight_parts(schedule, layer);
  if (is_convolution(layer)) {
    describe_convolution(form, window_of(layer), input_zero_point(schedule, layer), may_fold);
    return form;
  }
  const Shape& result = schedule.slot(layer.outputs[0]).shape;
  form.input.x = form.output.x = static_cast<int>(element_count(result, 0, rank_of(result) - 1));
  form.group_channels = static_cast<int>(a.back());
  form.group_columns = static_cast<int>(b.shape.back());
  form.block_bytes = block_bytes_for(form.group_channels * form.element_bytes());
  if (!b.constant || b.shape.size() != 2)
    form.batches = static_cast<int>(element_count(result, 0, rank_of(result) - 2));
  return form;
}

Stack stack_of(const work::Slices& slices, int slice_bytes) {
  return {divisor(slices.outputs),           static_cast<int>(slices.inputs), static_cast<int>(slices.stride),
          static_cast<int>(slices.dilation), static_cast<int>(slices.pad),    slice_bytes};
}

GemmForm with_stack(GemmForm form, const Stack& stack) {
  form.stack = stack;
  form.block_bytes = std::gcd(stack.slice_bytes, 128);
  form.tap_offsets = {form.kernel.x * form.group_channels, form.group_channels};
  return form;
}

std::optional<GemmForm> with_whole_weights(GemmForm form, const Schedule& schedule, const Layer& layer) {
  const std::set<int> offsets = weight_offsets(schedule, layer);
  if (offsets.size() != 1) return {};
  form.parts = 1;
  form.weight_offset = *offsets.begin();
  return form;
}

Border border_of(const Window& window, int axis) {
  const int64_t stride = window.strides[axis];
  const int64_t last = window.output[axis] - 1;
  const int64_t first_inner = std::min(ceil_div(window.pad_begin[axis], stride), last);
  const int64_t room =
      window.input[axis] + window.pad_begin[axis] - (window.kernel[axis] - 1) * window.dilations[axis] - 1;
  const int64_t last_inner = std::clamp(room / stride, first_inner, last);
  return {static_cast<int>(first_inner), static_cast<int>(last_inner),
          static_cast<int>(first_inner + 1 + last - last_inner)};
}

ActivationStrides activation_strides(const GemmForm& form, const Slot& stored, int64_t pitch) {
  const int64_t row = (form.folded_pitch ? stored.shape[2] : form.input.x) * pitch * form.element_bytes();
  return {(form.folded_pitch ? form.folded_pitch : pitch) * form.element_bytes(), row, row * form.input.y};
}

TensorMapSpec pixels_map(const GemmForm& form, const Address& address, const ActivationStrides& strides) {
  return {address,
          form.element_bytes(),
          {uint64_t(form.groups) * form.group_channels, uint64_t(form.input.x), uint64_t(form.input.y),
           uint64_t(form.images)},
          {uint64_t(strides.pixel), uint64_t(strides.row), uint64_t(strides.image)},
          unsigned(form.block_bytes)};
}

TensorMapSpec weights_map(const GemmForm& form, const Address& address, int box_rows) {
  return {address,
          form.element_bytes(),
          {uint64_t(form.depth_bytes() / form.element_bytes()), uint64_t(form.groups) * form.group_b_rows()},
          {uint64_t(form.depth_bytes())},
          unsigned(form.block_bytes),
          unsigned(box_rows)};
}

}  // namespace ingot::cuda
