// The norms, and Softmax.
#include <algorithm>
#include <numeric>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Calls `change(index, values)` on each lane of `x`, and stores it in `y`.
template <class Change>
void change_lanes(const Tensor& x, const Lanes& lanes, Tensor& y, Change change) {
  if (y.size() == 0) return;
  CountedVector<double> values(lanes.length());
  for (int64_t i = 0; i < lanes.count(); ++i) {
    load_lane(x, lanes[i], values.data());
    change(i, values);
    store_lane(y, lanes[i], values.data());
  }
}

/// Lanes over all the axes from `axis` on.
Lanes trailing_lanes(const Shape& shape, int axis) {
  return {{element_count(shape, 0, axis), element_count(shape, axis, rank_of(shape))}, 1};
}

Shapes batch_norm_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  INGOT_CHECK(x.size() >= 2, invalid_argument, "the input must be [batch, channels, ...], but has shape {}",
              to_string(x));
  size_t input = 1;
  for (const char* role : {"the scale", "the bias", "the mean", "the variance"}) {
    expect_per_channel(query, input++, x[1], role);
  }
  return {x};
}

void run_batch_norm(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const CountedVector<double> scale = to_doubles(inputs[1]);
  const CountedVector<double> bias = to_doubles(inputs[2]);
  const CountedVector<double> mean = to_doubles(inputs[3]);
  const CountedVector<double> variance = to_doubles(inputs[4]);
  const double epsilon = attr::epsilon(attributes);
  change_lanes(inputs[0], trailing_lanes(inputs[0].shape(), 2), outputs[0],
               [&](int64_t plane, CountedVector<double>& values) {
                 const size_t c = plane % scale.size();
                 const double factor = scale[c] / std::sqrt(variance[c] + epsilon);
                 for (double& value : values) value = (value - mean[c]) * factor + bias[c];
               });
}

Shapes along_axis_shapes(const OpQuery& query) {
  normalize_axis(attr::axis(query.attributes), rank_of(query.shape(0)));
  return same_shape(query);
}

void normalize_lanes(const Tensor& x, const Lanes& lanes, Tensor& y, double epsilon, bool centres) {
  change_lanes(x, lanes, y, [&](int64_t /*index*/, CountedVector<double>& values) {
    const auto count = static_cast<double>(values.size());
    const double mean = centres ? std::accumulate(values.begin(), values.end(), 0.0) / count : 0;
    for (double& value : values) value -= mean;
    const double variance = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count;
    for (double& value : values) value /= std::sqrt(variance + epsilon);
  });
}

template <bool kCentres>
void run_norm(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Shape& shape = inputs[0].shape();
  normalize_lanes(inputs[0], trailing_lanes(shape, normalize_axis(attr::axis(attributes), rank_of(shape))), outputs[0],
                  attr::epsilon(attributes), kCentres);
}

Shapes group_norm_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const int64_t groups = attr::groups(query.attributes);
  INGOT_CHECK(x.size() >= 2, invalid_argument, "the input must have a batch and channels, but has shape {}",
              to_string(x));
  const int64_t channels = attr::channels_last(query.attributes) ? x.back() : x[1];
  INGOT_CHECK(groups > 0 && (channels == kFree || channels % groups == 0), invalid_argument,
              "{} channels do not make {} equal groups", channels, groups);
  return {x};
}

/// Sizes that show the groups of [batch, channels, ...] as rows.
Shape group_rows(const Shape& x, int64_t groups) { return {x[0], groups, element_count(x, 1, rank_of(x)) / groups}; }

/// The permutation that brings a last axis of channels behind the batch.
Ints channels_second(int rank) {
  Ints order = axis_range(0, rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

void run_group_norm(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const int rank = rank_of(inputs[0].shape());
  const Ints order = attr::channels_last(attributes) ? channels_second(rank) : axis_range(0, rank);
  Tensor x = evaluate(Op::Transpose, {inputs[0]}, {{attr::permutation, order}})[0];
  normalize_lanes(x, Lanes(group_rows(x.shape(), attr::groups(attributes)), 2), x, attr::epsilon(attributes), true);
  convert_into(evaluate(Op::Transpose, {x}, {{attr::permutation, inverse_permutation(order)}})[0], outputs[0]);
}

std::vector<Value> decompose_group_norm(const Attributes& attributes, const std::vector<Value>& inputs,
                                        ConstantCache& /*cache*/) {
  const bool turns = attr::channels_last(attributes) != 0;
  const Ints order = channels_second(rank_of(inputs[0].shape()));
  const Value x = turns ? transpose(inputs[0], order) : inputs[0];
  const Value rows = reshape_to(x, group_rows(x.shape(), attr::groups(attributes)));
  const Value y = reshape_to(add_op(Op::LayerNorm, {rows}, {{attr::epsilon, attr::epsilon(attributes)}}), x.shape());
  return {turns ? transpose(y, inverse_permutation(order)) : y};
}

void run_softmax(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const bool logarithm = attr::log(attributes) != 0;
  change_lanes(inputs[0], Lanes(inputs[0].shape(), attr::axis(attributes)), outputs[0],
               [&](int64_t /*index*/, CountedVector<double>& values) {
                 const auto peak = std::max_element(values.begin(), values.end());
                 const double largest = *peak;
                 // The peak's own term of 1 is kept out of the sum, where it would round the small ones away.
                 double others = 0;
                 for (double& value : values) {
                   const double power = std::exp(value - largest);
                   others += &value == &*peak ? power - 1 : power;
                   value = logarithm ? value - largest : power;
                 }
                 for (double& value : values) value = logarithm ? value - std::log1p(others) : value / (1 + others);
               });
}

template <bool kCentres>
Work norm_work(const OpQuery& query) {
  return {work::Norm{axis_of(query), attr::epsilon(query.attributes), kCentres}};
}

Work group_norm_work(const OpQuery& query) {
  return {work::GroupNorm{attr::groups(query.attributes), attr::epsilon(query.attributes)}};
}

Work softmax_work(const OpQuery& query) { return {work::Softmax{axis_of(query), attr::log(query.attributes) != 0}}; }

}  // namespace

void add_normalization_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::BatchNorm,
      .summary = "(x, scale, bias, mean, variance): normalises each channel with stored statistics",
      .min_inputs = 5,
      .max_inputs = 5,
      .attributes = {{attr::epsilon, 1e-5}},
      .dtypes = same_float_type,
      .shapes = batch_norm_shapes,
      .reference = run_batch_norm,
  });
  ops.push_back({
      .id = Op::LayerNorm,
      .summary = "(x): zero mean and unit variance over all axes from `axis`",
      .attributes = {{attr::axis, -1}, {attr::epsilon, 1e-5}},
      .dtypes = same_float_type,
      .shapes = along_axis_shapes,
      .reference = run_norm<true>,
      .work = norm_work<true>,
  });
  ops.push_back({
      .id = Op::RMSNorm,
      .summary = "(x): divides by the root of the mean square over all axes from `axis`",
      .attributes = {{attr::axis, -1}, {attr::epsilon, 1e-5}},
      .dtypes = same_float_type,
      .shapes = along_axis_shapes,
      .reference = run_norm<false>,
      .work = norm_work<false>,
  });
  ops.push_back({
      .id = Op::GroupNorm,
      .summary = "(x): zero mean and unit variance over each group of channels of each sample",
      .attributes = {{attr::channels_last, 0}, {attr::epsilon, 1e-5}, {attr::groups, 1}},
      .dtypes = same_float_type,
      .shapes = group_norm_shapes,
      .reference = run_group_norm,
      .work = group_norm_work,
      .decompose = decompose_group_norm,
  });
  ops.push_back({
      .id = Op::Softmax,
      .summary = "(x): softmax along one axis, or its logarithm",
      .attributes = {{attr::axis, -1}, {attr::log, 0}},
      .dtypes = same_float_type,
      .shapes = along_axis_shapes,
      .reference = run_softmax,
      .work = softmax_work,
  });
}

}  // namespace ingot
