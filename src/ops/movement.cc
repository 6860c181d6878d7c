// Operators that keep the elements and change their arrangement.
#include <algorithm>
#include <numeric>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

void run_copy(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  if (inputs[0].data() != outputs[0].data()) convert_into(inputs[0], outputs[0]);
}

DTypes rearranged_dtypes(const OpQuery& query) {
  expect_indices(query, 1, "input 1");
  return {query.dtype(0)};
}

/// A list as the user wrote it, where -1 is a number like any other.
std::string list_text(const Ints& values) {
  std::string text;
  for (const int64_t value : values) {
    text += (text.empty() ? "" : ", ") + (value == kUnknownElement ? "?" : std::to_string(value));
  }
  return "[" + text + "]";
}

Shapes reshape_shapes(const OpQuery& query) {
  const std::optional<Ints> wanted = query.partial_ints(1);
  if (!wanted) return {std::nullopt};
  const Shape& x = query.shape(0);
  const auto expect = [&](bool holds, std::string_view reason) {
    INGOT_CHECK(holds, invalid_argument, "cannot reshape {} to {}: {}", to_string(x), list_text(*wanted), reason);
  };
  // A free size that is copied is on both sides, so it is left out of both counts.
  Shape shape = *wanted;
  Shape before = x;
  Shape after(shape.size(), 1);
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kUnknownElement) {
      shape[axis] = after[axis] = kFree;
    } else if (shape[axis] == -1) {
      expect(!inferred, "only one size can be inferred");
      inferred = axis;
    } else if (shape[axis] == 0 && attr::allow_zero(query.attributes) == 0) {
      expect(axis < x.size(), "a 0 stands for an axis that the input does not have");
      shape[axis] = x[axis];
      if (x[axis] == kFree || x[axis] == 0) before[axis] = 1;
      after[axis] = before[axis];
    } else {
      expect(shape[axis] >= 0, "a size is negative");
      after[axis] = shape[axis];
    }
  }
  const int64_t have = element_count(before);
  const int64_t need = element_count(after);
  if (have == kFree || need == kFree) return {shape};
  if (inferred) {
    expect(need != 0 && have % need == 0, "the other sizes do not divide the number of elements");
    shape[*inferred] = have / need;
  } else {
    expect(have == need || (element_count(shape) == 0 && element_count(x) == 0), "the number of elements differs");
  }
  return {shape};
}

Shapes squeeze_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  Shape shape;
  if (!query.has(1)) {
    if (!is_static(x)) return {std::nullopt};
    std::remove_copy(x.begin(), x.end(), std::back_inserter(shape), 1);
    return {shape};
  }
  const std::optional<Ints> axes = query.partial_ints(1);
  if (!axes || !all_known(*axes)) return {std::nullopt};
  const std::vector<bool> dropped = axis_set(*axes, rank_of(x));
  for (size_t axis = 0; axis < x.size(); ++axis) {
    INGOT_CHECK(!dropped[axis] || sizes_agree(x[axis], 1), invalid_argument, "axis {} of {} is not of size 1", axis,
                to_string(x));
    if (!dropped[axis]) shape.push_back(x[axis]);
  }
  return {shape};
}

Shapes unsqueeze_shapes(const OpQuery& query) {
  const std::optional<Ints> axes = query.partial_ints(1);
  if (!axes) return {std::nullopt};
  Shape shape(query.shape(0).size() + axes->size(), kFree);
  if (!all_known(*axes)) return {shape};
  const std::vector<bool> added = axis_set(*axes, rank_of(shape));
  for (size_t axis = 0, next = 0; axis < shape.size(); ++axis) shape[axis] = added[axis] ? 1 : query.shape(0)[next++];
  return {shape};
}

Ints permutation_for(const Attributes& attributes, const Shape& x) {
  Ints order(x.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const Ints& given = attr::permutation(attributes);
  if (given.empty()) return order;
  INGOT_CHECK(std::is_permutation(given.begin(), given.end(), order.begin(), order.end()), invalid_argument,
              "{} is not a permutation of the axes of {}", list_text(given), to_string(x));
  return given;
}

void run_transpose(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Shape& x = inputs[0].shape();
  const Shape& y = outputs[0].shape();
  copy_block(y, inputs[0], {0, permuted(dense_strides(x), permutation_for(attributes, x))}, outputs[0],
             {0, dense_strides(y)});
}

Shapes expand_shapes(const OpQuery& query) {
  std::optional<Ints> sizes = query.partial_ints(1);
  if (!sizes) return {std::nullopt};
  for (int64_t& size : *sizes) {
    INGOT_CHECK(size >= 0 || size == kUnknownElement, invalid_argument, "cannot expand to the size {}", size);
    if (size == kUnknownElement) size = kFree;
  }
  return {broadcast(query.shape(0), *sizes)};
}

void run_expand(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  const Shape& y = outputs[0].shape();
  copy_block(y, inputs[0], {0, broadcast_strides(inputs[0].shape(), y)}, outputs[0], {0, dense_strides(y)});
}

Shapes concat_shapes(const OpQuery& query) {
  Shape shape = query.shape(0);
  const int axis = normalize_axis(attr::axis(query.attributes), rank_of(shape));
  int64_t total = 0;
  shape[axis] = kFree;
  for (size_t i = 0; i < query.count(); ++i) {
    const Shape& part = query.shape(i);
    INGOT_CHECK(fits(part, shape), invalid_argument, "input {} of shape {} cannot join {} along axis {}", i,
                to_string(part), to_string(shape), axis);
    std::transform(shape.begin(), shape.end(), part.begin(), shape.begin(),
                   [](int64_t a, int64_t b) { return std::max(a, b); });
    shape[axis] = kFree;
    total = total == kFree || part[axis] == kFree ? kFree : checked_add(total, part[axis]);
  }
  shape[axis] = total;
  return {shape};
}

void run_concat(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  StridedView target{0, dense_strides(outputs[0].shape())};
  const int axis = normalize_axis(attr::axis(attributes), rank_of(target.strides));
  for (const Tensor& part : inputs) {
    copy_block(part.shape(), part, {0, dense_strides(part.shape())}, outputs[0], target);
    target.offset += part.shape()[axis] * target.strides[axis];
  }
}

Work reshape_work(const OpQuery& /*query*/) { return {work::Reshape()}; }

/// An operator whose input 1 decides the result's shape.
OpDef reshaping_op(Op id, std::string summary, int min_inputs, Shapes (*shapes)(const OpQuery&)) {
  return {
      .id = id,
      .summary = std::move(summary),
      .min_inputs = min_inputs,
      .max_inputs = 2,
      .parameters = {1},
      .dtypes = rearranged_dtypes,
      .shapes = shapes,
      .reference = run_copy,
      .work = reshape_work,
      .moves_data = true,
  };
}

Work transpose_work(const OpQuery& query) {
  const Ints& permutation = attr::permutation(query.attributes);
  const Shape axes = axis_range(0, rank_of(query.shape(0)));
  return {work::Transpose{permutation.empty() ? Shape(axes.rbegin(), axes.rend()) : permutation}};
}

}  // namespace

void add_movement_ops(std::vector<OpDef>& ops) {
  ops.push_back({.id = Op::Identity,
                 .summary = "(x): a copy",
                 .shapes = same_shape,
                 .reference = run_copy,
                 .work = reshape_work,
                 .moves_data = true});
  ops.push_back(reshaping_op(Op::Squeeze, "(x, axes?): drops axes of size 1", 1, squeeze_shapes));
  ops.push_back(reshaping_op(Op::Unsqueeze, "(x, axes): inserts axes of size 1", 2, unsqueeze_shapes));
  ops.push_back(reshaping_op(Op::Reshape, "(x, shape): -1 is inferred, and 0 keeps a size unless `allow_zero`", 2,
                             reshape_shapes));
  ops.back().attributes = {{attr::allow_zero, 0}};
  ops.push_back(reshaping_op(Op::Expand, "(x, shape): broadcasts against a shape", 2, expand_shapes));
  ops.back().reference = run_expand;
  ops.back().work = [](const OpQuery&) { return Work{work::Expand()}; };
  ops.push_back({
      .id = Op::Transpose,
      .summary = "(x): reorders the axes; no permutation reverses them",
      .attributes = {{attr::permutation, Ints{}}},
      .shapes =
          [](const OpQuery& query) {
            return Shapes{permuted(query.shape(0), permutation_for(query.attributes, query.shape(0)))};
          },
      .reference = run_transpose,
      .work = transpose_work,
      .moves_data = true,
  });
  ops.push_back({
      .id = Op::Concat,
      .summary = "(x...): joins tensors along an axis",
      .max_inputs = kAnyNumber,
      .attributes = {{attr::axis, 0}},
      .dtypes =
          [](const OpQuery& query) {
            for (size_t i = 0; i < query.count(); ++i) query.type(i);
            return DTypes{common_dtype(query)};
          },
      .shapes = concat_shapes,
      .reference = run_concat,
      .work = [](const OpQuery& query) { return Work{work::Concat{axis_of(query)}}; },
      .moves_data = true,
  });
}

}  // namespace ingot
