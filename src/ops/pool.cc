#include "ops/combine.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "ops/taps.h"

namespace ingot {
namespace {

bool pools_average(const Attributes& attributes) { return choice(attributes, attr::mode, {"max", "average"}) == 1; }

DTypes pool_dtypes(const OpQuery& query) {
  const bool average = pools_average(query.attributes);
  if (is_8bit(query.dtype(0))) return {average ? DType::float32 : query.dtype(0)};
  return same_float_type(query);
}

Shapes pool_shapes(const OpQuery& query) {
  return {window_output_shape(query.attributes, pool_window(query.attributes, query.shape(0)))};
}

void run_pool(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  Tensor& y = outputs[0];
  if (y.size() == 0) return;
  const Window window = pool_window(attributes, x.shape());
  const bool average = pools_average(attributes);
  const bool count_padding = attr::count_padding(attributes) != 0;
  const bool channels_last = attr::channels_last(attributes) != 0;
  const int64_t channels = window.input_channels;
  const Lanes x_pixels(x.shape(), channels_last ? -1 : 1);
  const Lanes y_pixels(y.shape(), channels_last ? -1 : 1);
  const int64_t sources = element_count(window.input);
  const int64_t targets = element_count(window.output);

  TapFinder finder(window);
  CountedVector<double> pixel(channels);
  CountedVector<double> results;
  for (int64_t target = 0; target < y_pixels.count(); ++target) {
    results.assign(channels, average ? 0 : -std::numeric_limits<double>::infinity());
    const CountedVector<Tap>& taps = finder.at(target % targets);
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

void run_pool_indices(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Window window = pool_window(attributes, inputs[0].shape());
  const bool channels_last = attr::channels_last(attributes) != 0;
  const int64_t channels = window.input_channels;
  TapFinder finder(window);
  CountedVector<uint64_t> keys;
  for (int64_t plane = 0; plane < window.batch * channels; ++plane) {
    const Lane from = channel_lane(inputs[0].shape(), channels_last, plane / channels, plane % channels);
    const Lane to = channel_lane(outputs[0].shape(), channels_last, plane / channels, plane % channels);
    load_sort_keys(inputs[0], from, true, 0, keys);
    for (int64_t target = 0; target < to.count; ++target) {
      const CountedVector<Tap>& taps = finder.at(target);
      const auto best = std::ranges::min_element(taps, {}, [&](const Tap& tap) { return keys[tap.input]; });
      outputs[0].values<int64_t>()[to.offset + target * to.step] =
          best == taps.end() ? -1 : from.offset + best->input * from.step;
    }
  }
}

Work pool_work(const OpQuery& query) {
  const Attributes& attributes = query.attributes;
  return {work::Pool{pool_window(attributes, query.shape(0)), !pools_average(attributes),
                     attr::count_padding(attributes) != 0, attr::channels_last(attributes) != 0}};
}

}  // namespace

void add_pool_ops(std::vector<OpDef>& ops) {
  const Attributes attributes =
      window_attributes({{attr::kernel, Ints{}}, {attr::ceil_mode, 0}, {attr::channels_last, 0}});
  ops.push_back({
      .id = Op::Pool,
      .summary = "(x): the maximum or average of each window; the average of an 8-bit tensor is float32",
      .attributes = Attributes(attributes).set(attr::mode, "max").set(attr::count_padding, 0),
      .dtypes = pool_dtypes,
      .shapes = pool_shapes,
      .reference = run_pool,
      .work = pool_work,
  });
  ops.push_back({
      .id = Op::PoolIndices,
      .summary = "(x): where each window's first maximum stands among all the elements of x",
      .attributes = attributes,
      .dtypes = [](const OpQuery&) { return DTypes{DType::int64}; },
      .shapes = pool_shapes,
      .reference = run_pool_indices,
      .work =
          [](const OpQuery& query) {
            if (attr::channels_last(query.attributes)) return Work{work::Reference()};
            return Work{work::PoolIndices{pool_window(query.attributes, query.shape(0))}};
          },
  });
}

}  // namespace ingot
