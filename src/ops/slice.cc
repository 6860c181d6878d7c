// Slice and Pad.
#include "ops/slice.h"

#include <algorithm>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Any of the numbers may be `kUnknownElement`, except the axes. Such an axis, like a free one, gets a free count.
SliceRanges resolve_slice(const Shape& x, const Ints& starts, const Ints& ends, std::optional<Ints> axes,
                          const std::optional<Ints>& steps) {
  if (!axes) axes = axis_range(0, std::ssize(starts));
  INGOT_CHECK(
      ends.size() == starts.size() && axes->size() == starts.size() && (!steps || steps->size() == starts.size()),
      invalid_argument, "starts, ends, axes and steps must be equally long");
  axis_set(*axes, rank_of(x));
  SliceRanges ranges{Shape(x.size(), 0), Shape(x.size(), 1), x};
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = normalize_axis((*axes)[i], rank_of(x));
    const int64_t size = x[axis];
    const int64_t given_step = steps ? (*steps)[i] : 1;
    INGOT_CHECK(given_step != 0, invalid_argument, "a step cannot be 0");
    if (size == 0) continue;
    ranges.counts[axis] = kFree;
    if (size == kFree || !all_known({starts[i], ends[i], given_step})) continue;
    const int64_t step = std::clamp(given_step, -size, size);
    const auto place = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + size : index, lowest, step > 0 ? size : size - 1);
    };
    const int64_t start = place(starts[i], 0);
    const int64_t distance = step > 0 ? place(ends[i], 0) - start : start - place(ends[i], -1);
    const int64_t count = ceil_div(std::max<int64_t>(distance, 0), std::abs(step));
    ranges.starts[axis] = count > 0 ? start : 0;
    ranges.steps[axis] = count > 1 ? step : 1;
    ranges.counts[axis] = count;
  }
  return ranges;
}

Shapes slice_shapes(const OpQuery& query) {
  std::array<std::optional<Ints>, 5> lists;
  for (size_t i = 1; i < query.count(); ++i) {
    if (!query.has(i)) continue;
    lists.at(i) = query.partial_ints(i);
    if (!lists.at(i) || (i == 3 && !all_known(*lists[3]))) return {Shape(query.shape(0).size(), kFree)};
  }
  return {
      resolve_slice(query.shape(0), lists[1].value_or(Ints()), lists[2].value_or(Ints()), lists[3], lists[4]).counts};
}

void run_slice(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  const SliceRanges ranges = slice_ranges(inputs[0].shape(), inputs.subspan(1));
  StridedView source{0, dense_strides(inputs[0].shape())};
  for (size_t axis = 0; axis < ranges.counts.size(); ++axis) {
    source.offset += ranges.starts[axis] * source.strides[axis];
    source.strides[axis] *= ranges.steps[axis];
  }
  copy_block(ranges.counts, inputs[0], source, outputs[0], {0, dense_strides(ranges.counts)});
}

using PadMode = work::Pad::Mode;

PadMode pad_mode_of(const Attributes& attributes) {
  return static_cast<PadMode>(choice(attributes, attr::mode, {"constant", "reflect", "edge", "wrap"}));
}

/// How much of an axis negative pads leave.
int64_t cropped_size(int64_t size, int64_t before, int64_t after) {
  return checked_add(checked_add(size, std::min<int64_t>(before, 0)), std::min<int64_t>(after, 0));
}

Shapes pad_shapes(const OpQuery& query) {
  Shape shape = query.shape(0);
  const size_t rank = shape.size();
  const bool repeats = pad_mode_of(query.attributes) != PadMode::constant;
  expect_one_element(query, 2, "the value");
  const Ints pads = query.partial_ints(1).value_or(Ints(2 * rank, kUnknownElement));
  INGOT_CHECK(pads.size() == 2 * rank, invalid_argument, "there are {} pads, but the input {} needs {}", pads.size(),
              to_string(shape), 2 * rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[rank + axis];
    if (shape[axis] == kFree || !all_known({before, after})) {
      shape[axis] = kFree;
      continue;
    }
    const int64_t size = checked_add(checked_add(shape[axis], before), after);
    INGOT_CHECK(size >= 0 && (!repeats || size == 0 || cropped_size(shape[axis], before, after) > 0), invalid_argument,
                "pads of {} and {} leave nothing of axis {} of {}", before, after, axis, to_string(query.shape(0)));
    shape[axis] = size;
  }
  return {shape};
}

void pad_with_constant(const Tensor& x, const Ints& pads, const Tensor& value, Tensor& y) {
  const size_t rank = x.shape().size();
  StridedView source{0, dense_strides(x.shape())};
  StridedView target{0, dense_strides(y.shape())};
  copy_block({y.size()}, value ? value : Tensor(y.dtype(), {}), {0, {0}}, y, {0, {1}});
  Shape kept(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    kept[axis] = cropped_size(x.shape()[axis], pads[axis], pads[rank + axis]);
    if (kept[axis] <= 0) return;
    source.offset -= std::min<int64_t>(pads[axis], 0) * source.strides[axis];
    target.offset += std::max<int64_t>(pads[axis], 0) * target.strides[axis];
  }
  copy_block(kept, x, source, y, target);
}

/// The element that stands at `position` when an axis of `size` is continued both ways.
int64_t repeated_index(PadMode mode, int64_t position, int64_t size) {
  if (mode == PadMode::edge || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  const int64_t period = mode == PadMode::wrap ? size : 2 * size - 2;
  const int64_t phase = (position % period + period) % period;
  return phase < size ? phase : period - phase;
}

void run_pad(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  if (outputs[0].size() == 0) return;
  const PadMode mode = pad_mode_of(attributes);
  const Ints pads = to_ints(inputs[1]);
  if (mode == PadMode::constant) return pad_with_constant(inputs[0], pads, optional_input(inputs, 2), outputs[0]);
  Tensor padded = inputs[0];
  const int rank = rank_of(padded.shape());
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (pads[axis] == 0 && pads[rank + axis] == 0) continue;
    Shape shape = padded.shape();
    const CountedVector<int64_t> indices = work::Pad{mode, pads}.sources(axis, shape[axis]);
    shape[axis] = std::ssize(indices);
    Tensor wider(padded.dtype(), shape);
    take_slices(padded, axis, indices, wider);
    padded = wider;
  }
  convert_into(padded, outputs[0]);
}

Work slice_work(const OpQuery& query) {
  std::vector<Tensor> parameters;
  for (size_t i = 1; i < query.count(); ++i) parameters.push_back(known_input(query, i));
  return {work::Slice{slice_ranges(query.shape(0), parameters)}};
}

Work pad_work(const OpQuery& query) { return {work::Pad{pad_mode_of(query.attributes), to_ints(*query.value(1))}}; }

}  // namespace

SliceRanges slice_ranges(const Node& slice) {
  std::vector<Tensor> parameters;
  for (size_t i = 1; i < slice.inputs().size(); ++i)
    parameters.push_back(slice.input(i) ? slice.input(i).constant() : Tensor());
  return slice_ranges(slice.input(0).shape(), parameters);
}

SliceRanges slice_ranges(const Shape& x, std::span<const Tensor> parameters) {
  const auto list = [&](size_t i) {
    return optional_input(parameters, i) ? std::optional(to_ints(parameters[i])) : std::nullopt;
  };
  return resolve_slice(x, to_ints(parameters[0]), to_ints(parameters[1]), list(2), list(3));
}

CountedVector<int64_t> work::Pad::sources(size_t axis, int64_t size) const {
  const int64_t before = pads[axis];
  const int64_t after = pads[pads.size() / 2 + axis];
  const int64_t kept = cropped_size(size, before, after);
  CountedVector<int64_t> places(size + before + after, -1);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t place = i - std::max<int64_t>(before, 0);
    if (mode == Mode::constant && (place < 0 || place >= kept)) continue;
    places[i] = (mode == Mode::constant ? place : repeated_index(mode, place, kept)) - std::min<int64_t>(before, 0);
  }
  return places;
}

void add_slice_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Slice,
      .summary = "(x, starts, ends, axes?, steps?): Python's slicing",
      .min_inputs = 3,
      .max_inputs = 5,
      .parameters = {1, 2, 3, 4},
      .dtypes =
          [](const OpQuery& query) {
            for (size_t i = 1; i < query.count(); ++i) expect_indices(query, i, "starts, ends, axes and steps");
            return DTypes{query.dtype(0)};
          },
      .shapes = slice_shapes,
      .reference = run_slice,
      .work = slice_work,
      .moves_data = true,
  });
  ops.push_back({
      .id = Op::Pad,
      .summary = "(x, pads, value?): constant, reflect, edge or wrap padding; negative pads crop first",
      .min_inputs = 2,
      .max_inputs = 3,
      .attributes = {{attr::mode, "constant"}},
      .parameters = {1},
      .dtypes =
          [](const OpQuery& query) {
            expect_indices(query, 1, "the pads");
            expect_dtype(query, 2, query.dtype(0), "the value");
            return DTypes{query.dtype(0)};
          },
      .shapes = pad_shapes,
      .reference = run_pad,
      .work = pad_work,
  });
}

}  // namespace ingot
