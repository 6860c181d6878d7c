// Running totals along an axis.
#include "ops/combine.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

DTypes cumulative_dtypes(const OpQuery& query) {
  expect_indices(query, 1, "the axis");
  INGOT_CHECK(query.dtype(0) != DType::boolean, invalid_argument, "takes numbers, not bool");
  return {query.dtype(0)};
}

Shapes cumulative_shapes(const OpQuery& query) {
  expect_one_element(query, 1, "the axis");
  if (query.value(1)) normalize_axis(to_ints(*query.value(1))[0], rank_of(query.shape(0)));
  return same_shape(query);
}

template <class Wide, class Step>
void accumulate_lanes(const Attributes& attributes, Inputs inputs, Tensor& y, Wide start, Step step) {
  if (y.size() == 0) return;
  const Lanes lanes(y.shape(), to_ints(inputs[1])[0]);
  const bool exclusive = attr::exclusive(attributes) != 0;
  const bool reverse = attr::reverse(attributes) != 0;
  CountedVector<Wide> values(lanes.length());
  for (int64_t i = 0; i < lanes.count(); ++i) {
    Lane lane = lanes[i];
    if (reverse) lane = {lane.offset + (lane.count - 1) * lane.step, lane.count, -lane.step};
    load_lane(inputs[0], lane, values.data());
    Wide total = start;
    for (Wide& value : values) {
      const Wide before = total;
      total = step(total, value);
      value = exclusive ? before : total;
    }
    store_lane(y, lane, values.data());
  }
}

template <Reduction kKind>
void run_cumulative(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  visit_wide_type(outputs[0].dtype(), [&]<class Wide>(Wide) {
    accumulate_lanes<Wide>(attributes, inputs, outputs[0], kKind == Reduction::product ? 1 : 0,
                           [](Wide total, Wide value) { return combine(kKind, total, value); });
  });
}

void run_log_cum_sum_exp(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  accumulate_lanes(attributes, inputs, outputs[0], -std::numeric_limits<double>::infinity(), [](double a, double b) {
    const double larger = combine(Reduction::max, a, b);
    return std::isfinite(larger) ? larger + std::log1p(std::exp(-std::abs(a - b))) : larger;
  });
}

OpDef cumulative_op(Op id, std::string summary, void (*reference)(const Attributes&, Inputs, Outputs)) {
  return {
      .id = id,
      .summary = std::move(summary),
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{attr::exclusive, 0}, {attr::reverse, 0}},
      .parameters = {1},
      .dtypes = cumulative_dtypes,
      .shapes = cumulative_shapes,
      .reference = reference,
  };
}

Work running_sum_work(const OpQuery& query) {
  return {work::RunningSum{normalize_axis(to_ints(*query.value(1)).at(0), rank_of(query.shape(0))),
                           attr::exclusive(query.attributes) != 0, attr::reverse(query.attributes) != 0}};
}

}  // namespace

void add_cumulative_ops(std::vector<OpDef>& ops) {
  ops.push_back(cumulative_op(Op::CumSum, "(x, axis): running sums", run_cumulative<Reduction::sum>));
  ops.back().work = running_sum_work;
  ops.push_back(cumulative_op(Op::CumProd, "(x, axis): running products", run_cumulative<Reduction::product>));
  ops.push_back(
      cumulative_op(Op::LogCumSumExp, "(x, axis): the logarithm of the running sums of exp(x)", run_log_cum_sum_exp));
}

}  // namespace ingot
