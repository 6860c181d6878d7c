#include "ops/combine.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "ops/taps.h"

namespace ingot {
namespace {

bool pools_average(const Attributes& attributes) { return choice(attributes, "mode", {"max", "average"}) == 1; }

DTypes pool_dtypes(const OpQuery& query) {
  const bool average = pools_average(query.attributes);
  if (is_8bit(query.dtype(0))) return {average ? DType::float32 : query.dtype(0)};
  return same_float_type(query);
}

void run_pool(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  Tensor& y = outputs[0];
  if (y.size() == 0) return;
  const Window window = pool_window(attributes, x.shape());
  const bool average = pools_average(attributes);
  const bool count_padding = attributes.integer("count_padding") != 0;
  const bool channels_last = attributes.integer("channels_last") != 0;
  const int64_t channels = window.input_channels;
  const Lanes x_pixels(x.shape(), channels_last ? -1 : 1);
  const Lanes y_pixels(y.shape(), channels_last ? -1 : 1);
  const int64_t sources = element_count(window.input);
  const int64_t targets = element_count(window.output);

  TapFinder finder(window);
  std::vector<double> pixel(channels);
  std::vector<double> results;
  for (int64_t target = 0; target < y_pixels.count(); ++target) {
    results.assign(channels, average ? 0 : -std::numeric_limits<double>::infinity());
    const std::vector<Tap>& taps = finder.at(target % targets);
    for (const Tap& tap : taps) {
      load_lane(x, x_pixels[target / targets * sources + tap.input], pixel.data());
      for (int64_t c = 0; c < channels; ++c) {
        results[c] = combine(average ? Reduction::sum : Reduction::max, results[c], pixel[c]);
      }
    }
    if (average && !taps.empty()) {
      const double count = count_padding ? finder.padded_count() : static_cast<double>(taps.size());
      for (double& result : results) result /= count;
    }
    store_lane(y, y_pixels[target], results.data());
  }
}

}  // namespace

void add_pool_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .name = "Pool",
      .summary = "(x): the maximum or average of each window; the average of an 8-bit tensor is float32",
      .attributes = window_attributes(
          {{"kernel", Ints{}}, {"mode", "max"}, {"ceil_mode", 0}, {"count_padding", 0}, {"channels_last", 0}}),
      .dtypes = pool_dtypes,
      .shapes =
          [](const OpQuery& query) {
            return Shapes{window_output_shape(query.attributes, pool_window(query.attributes, query.shape(0)))};
          },
      .reference = run_pool,
  });
}

}  // namespace ingot
