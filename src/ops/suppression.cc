// NonMaxSuppression, and Suppress, which gives the same boxes in a tensor of fixed size.
#include <algorithm>

#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Overlaps are worked out in float32, as in the frameworks whose thresholds they meet.
struct CornerBox {
  CornerBox(const float* box, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = centred ? box[axis] - box[axis + 2] / 2 : box[axis];
      const float b = centred ? box[axis] + box[axis + 2] / 2 : box[axis + 2];
      low.at(axis) = std::min(a, b);
      high.at(axis) = std::max(a, b);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  std::array<float, 2> low{}, high{};
};

/// The boxes that are kept, side by side, so that a new one meets several at a time.
class KeptBoxes {
 public:
  size_t size() const { return areas_.size(); }

  void add(const CornerBox& box) {
    for (size_t axis = 0; axis < 2; ++axis) {
      low_[axis].push_back(box.low[axis]);
      high_[axis].push_back(box.high[axis]);
    }
    areas_.push_back(box.area());
  }

  bool overlaps(const CornerBox& box, float most) const {
    constexpr size_t kChunk = 64;
    const float area = box.area();
    int found = most < 0 && size() > 0;
    for (size_t first = 0; first < size() && !found; first += kChunk) {
      const size_t last = std::min(first + kChunk, size());
#pragma omp simd reduction(| : found)
      for (size_t i = first; i < last; ++i) {
        const auto shared = [&](size_t axis) {
          const float high = high_[axis][i];
          const float low = low_[axis][i];
          return (high < box.high[axis] ? high : box.high[axis]) - (low > box.low[axis] ? low : box.low[axis]);
        };
        const float inside = shared(0) * shared(1);
        found |= int{shared(0) > 0} & int{inside > 0} & int{inside / (area + areas_[i] - inside) > most};
      }
    }
    return found != 0;
  }

 private:
  std::array<CountedVector<float>, 2> low_, high_;
  CountedVector<float> areas_;
};

DTypes suppression_dtypes(const OpQuery& query) {
  expect_dtype(query, 0, DType::float32, "the boxes");
  expect_dtype(query, 1, DType::float32, "the scores");
  expect_indices(query, 2, "the most boxes per class");
  expect_float(query, 3, "the overlap threshold");
  expect_float(query, 4, "the score threshold");
  return {DType::int64};
}

Shapes suppression_shapes(const OpQuery& query) {
  const Shape& boxes = query.shape(0);
  INGOT_CHECK(fits(boxes, {kFree, kFree, 4}) && fits(query.shape(1), {boxes[0], kFree, boxes[1]}), invalid_argument,
              "boxes {} and scores {} must be [batch, boxes, 4] and [batch, classes, boxes]", to_string(boxes),
              to_string(query.shape(1)));
  for (size_t input = 2; input < 5; ++input) expect_one_element(query, input, "each limit");
  return {Shape{kFree, 3}};
}

void run_suppression(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const auto limit = [&](size_t input, double fallback) {
    return optional_input(inputs, input) ? to_doubles(inputs[input])[0] : fallback;
  };
  const double most_boxes = limit(2, 0);
  const double most_overlap = limit(3, 0);
  const double least_score = limit(4, -std::numeric_limits<double>::infinity());
  const bool centred = attr::centered(attributes) != 0;
  const int64_t classes = inputs[1].shape()[1];
  const int64_t count = inputs[1].shape()[2];

  CountedVector<int64_t> rows;
  for (int64_t list = 0; list * count < inputs[1].size(); ++list) {
    const auto scores = inputs[1].values<float>().subspan(list * count, count);
    CountedVector<int64_t> order;
    for (int64_t i = 0; i < count; ++i) {
      if (scores[i] > least_score) order.push_back(i);
    }
    std::sort(order.begin(), order.end(),
              [&](int64_t a, int64_t b) { return std::pair(-scores[a], a) < std::pair(-scores[b], b); });
    KeptBoxes kept;
    for (const int64_t i : order) {
      if (static_cast<double>(kept.size()) >= most_boxes) break;
      const CornerBox box(&inputs[0].values<float>()[(list / classes * count + i) * 4], centred);
      if (kept.overlaps(box, static_cast<float>(most_overlap))) continue;
      kept.add(box);
      rows.insert(rows.end(), {list / classes, list % classes, i});
    }
  }
  outputs[0] = tensor_of({std::ssize(rows) / 3, 3}, rows);
}

/// The host then reads only the count.
std::vector<Value> decompose_suppression(const Attributes& attributes, const std::vector<Value>& inputs,
                                         ConstantCache& /*cache*/) {
  const Value& scores = inputs[1];
  const auto limit = [&](size_t input, const Value& fallback) {
    return input < inputs.size() && inputs[input] ? cast(inputs[input], fallback.dtype()) : fallback;
  };
  const Value most = limit(2, ints_like(scores, {0}));
  const int64_t room = std::min(scores.shape()[2], most.constant() ? to_ints(most.constant())[0] : INT64_MAX);
  if (room <= 0 || element_count(scores.shape()) == 0) return {scores.graph().constant(Tensor(DType::int64, {0, 3}))};
  const Value kept = reshape(
      add_op(Op::Suppress,
             {inputs[0], scores, most, limit(3, scalar_like(scores, 0)), limit(4, scalar_like(scores, -INFINITY))},
             {{attr::centered, attr::centered(attributes)}, {attr::keep_top_k, room}}),
      {-1});
  const Value places = transpose(add_op(Op::NonZero, {add_op(Op::Less, {scalar_like(kept, -1), kept})}), {1, 0});
  const Value lists = places / ints_like(scores, {room});
  const Value classes = ints_like(scores, {scores.shape()[1]});
  return {concat({lists / classes, add_op(Op::Mod, {lists, classes}), cast(gather(kept, places), DType::int64)}, 1)};
}

DTypes suppress_dtypes(const OpQuery& query) {
  suppression_dtypes(query);
  for (size_t input = 2; input < 5; ++input)
    expect_dtype(query, input, input == 2 ? DType::int64 : DType::float32, "a limit");
  return {DType::int32};
}

Shapes suppress_shapes(const OpQuery& query) {
  suppression_shapes(query);
  const Shape& scores = query.shape(1);
  const int64_t room = attr::keep_top_k(query.attributes);
  INGOT_CHECK(room > 0 && std::ranges::count(scores, 0) == 0, invalid_argument, "it needs scores, and room for a box");
  return {Shape{scores[0], scores[1], room}};
}

void run_suppress(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  Tensor found;
  run_suppression(attributes, inputs, std::span(&found, 1));
  const auto rows = found.values<int64_t>();
  const auto kept = outputs[0].values<int32_t>();
  const Shape& shape = outputs[0].shape();
  std::ranges::fill(kept, -1);
  int64_t place = 0;
  for (size_t row = 0; row < rows.size(); row += 3) {
    const int64_t start = (rows[row] * shape[1] + rows[row + 1]) * shape[2];
    place = std::max(place, start);
    if (place < start + shape[2]) kept[place++] = static_cast<int32_t>(rows[row + 2]);
  }
}

}  // namespace

void add_suppression_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::NonMaxSuppression,
      .summary = "(boxes, scores, most?, overlap?, score?): the boxes that are kept, as rows of (batch, class, box)",
      .min_inputs = 2,
      .max_inputs = 5,
      .attributes = {{attr::centered, 0}},
      .dtypes = suppression_dtypes,
      .shapes = suppression_shapes,
      .reference = run_suppression,
      .decompose = decompose_suppression,
      .dynamic = true,
  });
  ops.push_back({
      .id = Op::Suppress,
      .summary =
          "(boxes, scores, most, overlap, score): the same boxes as int32 [batch, classes, keep_top_k], and then -1",
      .min_inputs = 5,
      .max_inputs = 5,
      .attributes = {{attr::centered, 0}, {attr::keep_top_k, 1}},
      .dtypes = suppress_dtypes,
      .shapes = suppress_shapes,
      .reference = run_suppress,
      .work = [](const OpQuery& query) { return Work{work::Suppress{attr::centered(query.attributes) != 0}}; },
  });
}

}  // namespace ingot
