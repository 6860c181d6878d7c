// The plain kernels, for the convolutions and pools that no tuned one takes.
#include <fmt/ranges.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

Launch direct_launch(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const Shape& x = scope.input(0).shape;
  const auto* indices = layer.as<work::PoolIndices>();
  const work::Pool maxima{indices ? indices->window : Window()};
  const auto* pool = indices ? &maxima : layer.as<work::Pool>();
  const auto* product = layer.as<work::Product>();
  const bool pools = pool != nullptr;
  const bool transposed = product && !product->is_convolution();
  const bool integer = product && product->integer;
  const bool is_max = pools && pool->is_max;
  const bool channels_last = pools ? pool->channels_last : product->channels_last;
  const Window& window = pools ? pool->window : product->window;
  const int spatial = rank_of(window.input);
  INGOT_CHECK(spatial <= kMostDirectAxes, unsupported, "it has more than {} spatial axes", kMostDirectAxes);
  const DType stored = computed_type(scope.input(0).dtype);
  const DType accumulator = integer ? DType::int32 : is_max || is_float(stored) ? stored : DType::float32;

  ExpressionSpec epilogue = scope.epilogue();
  if (!pools && !integer && scope.has_input(2)) {
    Strided bias = scope.strided(layer.inputs[2]);
    bias.strides.assign(x.size(), 0);
    bias.strides[channels_last ? x.size() - 1 : 1] = 1;
    add_to_accumulator(epilogue.expression, static_cast<int>(epilogue.operands.size()), accumulator);
    epilogue.operands.push_back(bias);
  }

  Draft<DirectParams> draft(scope);
  DirectParams& p = draft.p;
  draft.define_type("Element", scope.input(0).dtype);
  draft.define_type("Weight", scope.input(pools ? 0 : 1).dtype);
  draft.define_type("Accumulator", accumulator);
  draft.define("MODE", indices ? 4 : transposed ? 3 : is_max ? 1 : pools ? 2 : 0);
  draft.define("CHANNELS_LAST", channels_last);
  draft.add_expression("Epilogue", p.io, epilogue);
  const Strided input = scope.strided(layer.inputs[0]);
  draft.point(p.x, input.address);
  if (!pools) {
    INGOT_CHECK(scope.pitch(layer.inputs[1]) == scope.input(1).shape.back(), unsupported,
                "its weights are a strided view");
    draft.point(p.weights, scope.address(layer.inputs[1]));
  }
  if (integer && scope.has_input(2)) draft.point(p.x_zero, scope.address(layer.inputs[2]));
  if (integer && scope.has_input(3)) {
    draft.point(p.weights_zero, scope.address(layer.inputs[3]));
    p.zero_stride = element_count(scope.input(3).shape) > 1;
  }
  p.items = static_cast<int>(element_count(scope.output().shape));
  p.batch_stride = static_cast<int>(input.strides[0]);
  p.channel_stride = static_cast<int>(channels_last ? 1 : input.strides[1]);
  p.channels = divisor(window.output_channels);
  p.group_outputs = divisor(window.output_channels / window.groups);
  draft.define("GROUP_INPUTS", bytes_of(scope.input(0)) > 0 ? window.input_channels / window.groups : 0);
  draft.define("TAPS", element_count(window.kernel));
  draft.add_code(fmt::format(
      "constexpr int kAxes = {};\n__device__ constexpr int kKernel[] = {{{}}}, kStride[] = {{{}}}, kDilation[] = "
      "{{{}}};\n",
      spatial, fmt::join(window.kernel, ", "), fmt::join(window.strides, ", "), fmt::join(window.dilations, ", ")));
  const bool counts_padding = pools && pool->counts_padding;
  for (int axis = 0; axis < spatial; ++axis) {
    const auto at = [&](const Shape& values) { return static_cast<int>(values[axis]); };
    p.axes[axis] = {divisor(window.output[axis]),
                    at(window.input),
                    at(window.pad_begin),
                    counts_padding ? -at(window.pad_begin) : 0,
                    at(window.input) + (counts_padding ? at(window.pad_end) : 0),
                    static_cast<int>(input.strides[axis + (channels_last ? 1 : 2)])};
  }
  return draft.finish_for_items("direct.cu", p.items);
}

}  // namespace

void add_direct_kernels(Kernels& table) {
  table.push_back({
      .name = "planes",
      .summary = "Pools, and depthwise convolutions by computed filters, whose channels are first",
      .takes =
          [](const Schedule&, const Layer& layer, const Note&) {
            if (const auto* pool = layer.as<work::Pool>())
              return !pool->channels_last && pool->window.input.size() == 2;
            return is_convolution(layer) && !layer.get<work::Product>().channels_last &&
                   window_of(layer).input.size() == 2 && window_of(layer).groups == window_of(layer).input_channels;
          },
      .offers = one_launch<direct_launch>,
      .example =
          [](Example& e) {
            return average_pool(e.picture(e.size(2, 9)), {3, 2}, {.strides = {2}, .pads = {1}});
          },
      .takes_epilogue = true,
      .takes_pitch = true,
  });
  table.push_back({
      .name = "direct",
      .summary = "Any convolution or pool of up to three axes",
      .tier = Tier::general,
      .takes = [](const Schedule&, const Layer& layer,
                  const Note&) { return is_convolution(layer) || layer.is<work::Pool>(); },
      .offers = one_launch<direct_launch>,
      .example =
          [](Example& e) {
            return conv(e.picture(3), e.input({e.size(1, 9), 3, 3, 2}));
          },
      .takes_epilogue = true,
      .takes_pitch = true,
  });
  table.push_back({
      .name = "pool indices",
      .summary = "The places of maxima, in windows of up to three axes",
      .tier = Tier::general,
      .takes = takes_all<work::PoolIndices>,
      .offers = one_launch<direct_launch>,
      .example = pool_indices_example,
  });
  table.push_back({
      .name = "direct transposed",
      .summary = "Any transposed convolution of up to three axes",
      .tier = Tier::general,
      .takes =
          [](const Schedule&, const Layer& layer, const Note&) {
            return layer.is<work::Product>() &&
                   layer.get<work::Product>().kind == work::Product::Kind::transposed_convolution;
          },
      .offers = one_launch<direct_launch>,
      .example =
          [](Example& e) {
            return conv_transpose(e.picture(3, DType::float16), e.input({3, e.size(1, 9), 2, 3}, DType::float16));
          },
      .takes_epilogue = true,
  });
}

}  // namespace ingot::cuda
