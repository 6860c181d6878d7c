#include "cuda/fusion/patch_form.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"

namespace ingot::cuda {

int PatchForm::plane_bytes(int blocks) const {
  const int64_t rows = ((8 * blocks - 1) * window.strides[0] + int64_t{taps.y - 1} * folded_rows) / row_step() + 1;
  // 16 past a multiple of 128, so that a pixel's chunks go to different banks.
  return static_cast<int>(round_up(rows * (8 + taps.x - 1) * 16, 128) + 16);
}

std::optional<PatchForm> patch_form(const Layer& layer, const GemmForm& gemm, const Window* pool,
                                    const Target& target) {
  constexpr int kMostSteps = 80;
  if (!target.hopper || gemm.element == DType::float32 || gemm.parts > 1 || !is_convolution(layer)) return {};
  if (pool && (pool->kernel != Shape{2, 2} || pool->strides != Shape{2, 2})) return {};
  PatchForm form{window_of(layer), gemm.element, gemm.folded_pitch > 0};
  const Window& window = form.window;
  if (window.groups != 1 || element_count(window.dilations) != 1) return {};
  if (std::max(window.strides[0], window.strides[1]) > 4 || std::max(window.kernel[0], window.kernel[1]) > 16)
    return {};
  if (window.input_channels > 256 || window.output_channels > 1024) return {};

  const int64_t chunk = 16 / gemm.element_bytes();
  form.channels = static_cast<int>(form.from_source ? window.input_channels : round_up(window.input_channels, chunk));
  const int64_t row_elements = window.strides[1] * form.channels;
  // Rows in a cell are read again for the next one, unless the stride passes them all.
  const bool folds_stride = row_elements * window.strides[0] <= chunk && window.kernel[0] > 2 * window.strides[0];
  const int64_t most_rows = std::max(8 / row_elements, folds_stride ? window.strides[0] : 1);
  form.taps = {static_cast<int>(ceil_div(window.kernel[0], most_rows)),
               static_cast<int>(ceil_div(window.kernel[1], window.strides[1]))};
  form.folded_rows = static_cast<int>(ceil_div(window.kernel[0], form.taps.y));
  form.planes = static_cast<int>(ceil_div(row_elements * form.folded_rows, chunk));
  form.columns = round_up(window.output_channels, 32) % 64 == 0 ? 64 : 32;
  // Each pass reads the patch again, which bounds a deep layer.
  if (round_up(window.output_channels, 32) == 96 && form.steps() >= 8) form.columns = 96;
  form.passes = static_cast<int>(ceil_div(window.output_channels, form.columns));
  if (form.steps() > kMostSteps || form.shared_bytes(1) > target.shared_bytes) return {};
  return form;
}

PatchForm StemForm::packing(DType element) const {
  // Pixels of 4 channels and kernel rows of 4 pixels are two cells of two pixels each.
  PatchForm form{.window = window,
                 .channels = 4,
                 .planes = 1,
                 .taps = {static_cast<int>(window.kernel[0]), 2},
                 .columns = static_cast<int>(window.output_channels),
                 .passes = 1};
  form.element = element;
  form.window.strides[1] = 2;
  return form;
}

Pair StemForm::pixels(const PatchForm& next, int blocks) const {
  return pair_of({(8 * blocks + next.taps.y - 2) * window.strides[0] + window.kernel[0],
                  (8 + next.taps.x - 2) * window.strides[1] + window.kernel[1]});
}

int StemForm::shared_bytes(const PatchForm& next, int blocks) const {
  const Pair size = pixels(next, blocks);
  return packing(next.element).weight_bytes() + PatchForm::kWarpgroups * size.y * size.x * 8;
}

bool can_absorb_stem(const PatchForm& next, const PatchForm& stem, const Target& target) {
  const Window& first = stem.window;
  return is_half(next.element) && stem.element == next.element && stem.from_source && !next.from_source &&
         first.input_channels <= 4 && std::max(first.kernel[0], first.kernel[1]) <= 4 &&
         std::max(first.strides[0], first.strides[1]) <= 2 &&
         (first.output_channels == 32 || first.output_channels == 64) && element_count(next.window.strides) == 1 &&
         next.shared_bytes(1) + StemForm{first}.shared_bytes(next, 1) <= target.shared_bytes;
}

bool pays_to_absorb_depthwise(const PatchForm& form, int multiprocessors) {
  // It spares a round trip through memory. But small pictures fill tiles badly, and few tiles leave warpgroups idle.
  const Window& window = form.window;
  const int64_t tiles = ceil_div(window.output[0], 8) * ceil_div(window.output[1], 8);
  return is_half(form.element) && window.input == window.output &&
         element_count(window.kernel) * element_count(window.strides) == 1 && window.input_channels % 8 == 0 &&
         tiles >= 9 && window.batch * tiles >= int64_t{PatchForm::kWarpgroups} * multiprocessors;
}

}  // namespace ingot::cuda
