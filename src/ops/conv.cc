// Conv, ConvInteger and ConvTranspose. Doubles hold sums of 8-bit products exactly, so one reference serves both kinds.
#include <algorithm>

#include "ops/families.h"
#include "ops/panel.h"
#include "ops/rules.h"
#include "ops/taps.h"

namespace ingot {
namespace {

/// One value per channel, from a tensor that has that many, a single one, or is left out.
CountedVector<double> channel_values(const Tensor& tensor, int64_t channels) {
  CountedVector<double> values(channels);
  if (tensor) load_lane(tensor, {0, channels, tensor.size() == 1 ? 0 : 1}, values.data());
  return values;
}

/// [count, positions], from channel `first` on.
CountedVector<double> load_channels(const Tensor& x, bool channels_last, int64_t picture, int64_t first,
                                    int64_t count) {
  const int64_t positions = channel_lane(x.shape(), channels_last, 0, 0).count;
  CountedVector<double> values(count * positions);
  for (int64_t c = 0; c < count; ++c) {
    load_lane(x, channel_lane(x.shape(), channels_last, picture, first + c), values.data() + c * positions);
  }
  return values;
}

struct ConvOffsets {
  Tensor bias, x_zero, w_zero;
};

void convolve(const Attributes& attributes, const Tensor& x, const Tensor& w, const ConvOffsets& offsets, Tensor& y) {
  if (y.size() == 0) return;
  const Window window = conv_window(attributes, x.shape(), w.shape());
  const bool channels_last = attr::channels_last(attributes) != 0;
  const int64_t channels = w.shape()[1];
  const int64_t filters = window.output_channels / window.groups;
  const int64_t taps = element_count(window.kernel);
  const int64_t depth = channels * taps;
  const int64_t inputs = element_count(window.input);
  const int64_t outputs = element_count(window.output);

  const CountedVector<double> bias = channel_values(offsets.bias, window.output_channels);
  const CountedVector<double> w_zero = channel_values(offsets.w_zero, window.output_channels);
  const double x_zero = channel_values(offsets.x_zero, 1)[0];
  CountedVector<double> weights = to_doubles(w);
  for (int64_t filter = 0; filter < window.output_channels; ++filter) {
    for (int64_t k = 0; k < depth; ++k) weights[filter * depth + k] -= w_zero[filter];
  }

  TapFinder finder(window);
  CountedVector<PanelRow<double>> patches(depth);
  for (int64_t part = 0; part < window.batch * window.groups; ++part) {
    const int64_t picture = part / window.groups;
    const int64_t group = part % window.groups;
    const CountedVector<double> planes = load_channels(x, channels_last, picture, group * channels, channels);
    const Lane first_plane = channel_lane(y.shape(), channels_last, picture, 0);
    for (int64_t first = 0; first < outputs; first += kPanelColumns) {
      const int64_t count = std::min(kPanelColumns, outputs - first);
      std::fill(patches.begin(), patches.end(), PanelRow<double>{});
      for (int64_t column = 0; column < count && depth > 0; ++column) {
        for (const Tap& tap : finder.at(first + column)) {
          for (int64_t c = 0; c < channels; ++c) {
            patches[c * taps + tap.kernel][column] = planes[c * inputs + tap.input] - x_zero;
          }
        }
      }
      for (int64_t filter = group * filters; filter < (group + 1) * filters; ++filter) {
        PanelRow<double> sums = multiply_panel<double>(weights.data() + filter * depth, patches);
        for (double& sum : sums) sum += bias[filter];
        const int64_t plane = first_plane.offset + filter * (channels_last ? 1 : outputs);
        store_lane(y, {plane + first * first_plane.step, count, first_plane.step}, sums.data());
      }
    }
  }
}

void run_conv_transpose(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  if (outputs[0].size() == 0) return;
  // Seen from the output, this is a convolution's window.
  Window window = conv_transpose_window(attributes, x.shape(), inputs[1].shape());
  const int64_t sources = element_count(window.input);
  const int64_t targets = element_count(window.output);
  std::swap(window.input, window.output);
  const int64_t channels = window.input_channels / window.groups;
  const int64_t filters = window.output_channels / window.groups;
  const int64_t taps = element_count(window.kernel);
  const CountedVector<double> weights = to_doubles(inputs[1]);
  const CountedVector<double> bias = channel_values(optional_input(inputs, 2), window.output_channels);

  TapFinder finder(window);
  CountedVector<double> sums(filters * targets);
  CountedVector<double> pixel(channels);
  CountedVector<double> patch(channels > 0 ? filters * taps : 0);
  for (int64_t part = 0; part < window.batch * window.groups; ++part) {
    const int64_t group = part % window.groups;
    for (int64_t f = 0; f < filters; ++f) std::fill_n(sums.begin() + f * targets, targets, bias[group * filters + f]);
    for (int64_t source = 0; source < sources && channels > 0; ++source) {
      load_lane(x, {part * channels * sources + source, channels, sources}, pixel.data());
      std::fill(patch.begin(), patch.end(), 0);
      for (int64_t c = 0; c < channels; ++c) {
        const double* row = weights.data() + (group * channels + c) * filters * taps;
        for (size_t i = 0; i < patch.size(); ++i) patch[i] += pixel[c] * row[i];
      }
      for (const Tap& tap : finder.at(source)) {
        for (int64_t f = 0; f < filters; ++f) sums[f * targets + tap.input] += patch[f * taps + tap.kernel];
      }
    }
    store_lane(outputs[0], {part * filters * targets, filters * targets}, sums.data());
  }
}

Shapes biased_shapes(const OpQuery& query, const Window& window) {
  expect_per_channel(query, 2, window.output_channels, "the bias");
  return {window_output_shape(query.attributes, window)};
}

Shapes conv_integer_shapes(const OpQuery& query) {
  const Window window = conv_window(query.attributes, query.shape(0), query.shape(1));
  expect_one_element(query, 2, "the input's zero point");
  expect_one_or_per_channel(query, 3, window.output_channels, "the weights' zero point");
  return {window_output_shape(query.attributes, window)};
}

template <Op kOp>
Work convolution_work(const OpQuery& query) {
  constexpr bool kTransposed = kOp == Op::ConvTranspose;
  const Window window =
      (kTransposed ? conv_transpose_window : conv_window)(query.attributes, query.shape(0), query.shape(1));
  const double places = static_cast<double>(window.batch) *
                        static_cast<double>(element_count(kTransposed ? window.input : window.output));
  return {work::Product{
              .kind = kTransposed ? work::Product::Kind::transposed_convolution : work::Product::Kind::convolution,
              .integer = kOp == Op::ConvInteger,
              .constant_weights = are_constants(query, 1),
              .channels_last = !kTransposed && attr::channels_last(query.attributes),
              .window = window},
          2 * places * static_cast<double>(element_count(query.shape(1)))};
}

}  // namespace

void add_conv_ops(std::vector<OpDef>& ops) {
  const Attributes conv_attributes = window_attributes({{attr::groups, 1}, {attr::channels_last, 0}});
  ops.push_back({
      .id = Op::Conv,
      .summary = "(x, weights, bias?): convolution over any number of spatial axes",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = conv_attributes,
      .dtypes = same_float_type,
      .shapes =
          [](const OpQuery& query) {
            return biased_shapes(query, conv_window(query.attributes, query.shape(0), query.shape(1)));
          },
      .reference =
          [](const Attributes& attributes, Inputs inputs, Outputs outputs) {
            convolve(attributes, inputs[0], inputs[1], {.bias = optional_input(inputs, 2)}, outputs[0]);
          },
      .work = convolution_work<Op::Conv>,
  });
  ops.push_back({
      .id = Op::ConvInteger,
      .summary = "(x, weights, x_zero?, weights_zero?): 8-bit convolution with an exact int32 result",
      .min_inputs = 2,
      .max_inputs = 4,
      .attributes = conv_attributes,
      .dtypes = integer_product_type,
      .shapes = conv_integer_shapes,
      .reference =
          [](const Attributes& attributes, Inputs inputs, Outputs outputs) {
            convolve(attributes, inputs[0], inputs[1],
                     {.x_zero = optional_input(inputs, 2), .w_zero = optional_input(inputs, 3)}, outputs[0]);
          },
      .work = convolution_work<Op::ConvInteger>,
  });
  ops.push_back({
      .id = Op::ConvTranspose,
      .summary = "(x, weights, bias?): transposed convolution; the pads crop, and may be negative",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = window_attributes({{attr::groups, 1}, {attr::output_padding, Ints{}}}),
      .dtypes = same_float_type,
      .shapes =
          [](const OpQuery& query) {
            return biased_shapes(query, conv_transpose_window(query.attributes, query.shape(0), query.shape(1)));
          },
      .reference = run_conv_transpose,
      .work = convolution_work<Op::ConvTranspose>,
  });
}

}  // namespace ingot
