// The operators that pick their input through tables: Gather, Resize, and Pad that repeats the input.
#include <cstring>
#include <numeric>

#include "cpu/kernels/rows.h"
#include "cpu/steps/indices.h"
#include "cpu/table.h"
#include "graph/graph.h"

namespace ingot::cpu {
namespace {

/// memcpy, but without a call for single elements.
void copy_run(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, bytes);
  }
}

class GatherStep final : public Step {
 public:
  GatherStep(const StepContext& context, const Layer& layer)
      : GatherStep(context, layer, context.slot(layer.inputs[0]).shape, layer.get<work::Gather>().axis) {}

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(outer_ * count_, ceil_div(2 * kGrain, run_bytes_), [&](int64_t first, int64_t last, int) {
      for (int64_t count = 0; first < last; first += count) {
        count = std::min(count_ - first % count_, last - first);
        const std::byte* from = frame.at<std::byte>(input_) + first / count_ * length_ * run_bytes_;
        std::byte* to = frame.at<std::byte>(output_) + first * run_bytes_;
        const auto copy_each = [&](auto bytes) {
          indices_.for_each(frame, first % count_, 1, count,
                            [=](int64_t i, int64_t index) { copy_run(to + i * bytes, from + index * bytes, bytes); });
        };
        run_bytes_ == 4 ? copy_each(std::integral_constant<int64_t, 4>()) : copy_each(run_bytes_);
      }
    });
  }

 private:
  GatherStep(const StepContext& context, const Layer& layer, const Shape& shape, int axis)
      : input_(layer.inputs[0]),
        output_(layer.outputs[0]),
        indices_(context, layer.inputs[1], shape, axis),
        outer_(element_count(shape, 0, axis)),
        length_(shape[axis]),
        count_(element_count(context.slot(layer.inputs[1]).shape)),
        run_bytes_(element_count(shape, axis + 1, rank_of(shape)) * context.matrix(input_).element_bytes) {}

  int input_, output_;
  Indices indices_;
  int64_t outer_, length_, count_, run_bytes_;
};

/// Null unless every sample lies inside the input.
const work::Resize* plain_resize(const Layer& layer) {
  const auto* resize = layer.as<work::Resize>();
  return resize && !resize->extrapolation ? resize : nullptr;
}

/// Each axis of the output is a list of positions on the same axis of the input.
class RemapStep final : public Step {
 public:
  RemapStep(const StepContext& context, const Layer& layer)
      : input_(layer.inputs[0]), output_(layer.outputs[0]), run_bytes_(context.matrix(input_).element_bytes) {
    const Shape& shape = context.slot(input_).shape;
    const Shape strides = dense_strides(shape);
    const int64_t element_bytes = run_bytes_;
    for (int axis = rank_of(shape) - 1; axis >= 0; --axis) {
      CountedVector<int64_t> same(shape[axis]);
      std::iota(same.begin(), same.end(), 0);
      CountedVector<int64_t> positions = same;
      if (const auto* pad = layer.as<work::Pad>()) {
        positions = pad->sources(axis, shape[axis]);
      } else if (const ResizeAxis& table = layer.get<work::Resize>().tables->at(axis); !table.identity) {
        positions.assign(table.indices.begin(), table.indices.end());
      }
      if (offsets_.empty() && positions == same) {
        run_bytes_ *= shape[axis];
        continue;
      }
      for (int64_t& position : positions) position *= strides[axis] * element_bytes;
      lines_ *= offsets_.empty() ? 1 : std::ssize(positions);
      offsets_.push_back(std::move(positions));
    }
    if (offsets_.empty()) offsets_.push_back({0});
    // What a Pad leaves of a line is copied at once.
    const CountedVector<int64_t>& line = offsets_[0];
    for (size_t first = 0, end = 1; first < line.size(); first = end++) {
      while (end < line.size() && line[end] == line[end - 1] + run_bytes_) ++end;
      if (end - first > stretch_.size()) stretch_ = std::span(line).subspan(first, end - first);
    }
  }

  void run(const Frame& frame) const override {
    const int64_t line_bytes = std::ssize(offsets_[0]) * run_bytes_;
    frame.pool.run_ranges(lines_, ceil_div(2 * kGrain, line_bytes), [&](int64_t first, int64_t last, int) {
      const int64_t bytes = run_bytes_;
      std::byte* to = frame.at<std::byte>(output_) + first * line_bytes;
      for (int64_t line = first; line < last; ++line) {
        const std::byte* from = frame.at<std::byte>(input_);
        for (size_t axis = 1, rest = line; axis < offsets_.size(); rest /= offsets_[axis++].size()) {
          from += offsets_[axis][rest % offsets_[axis].size()];
        }
        const auto copy_each = [&](const int64_t* offset, const int64_t* end) {
          for (; offset != end; ++offset, to += bytes) copy_run(to, from + *offset, bytes);
        };
        copy_each(offsets_[0].data(), stretch_.data());
        to = std::copy_n(from + stretch_[0], std::ssize(stretch_) * bytes, to);
        copy_each(stretch_.data() + stretch_.size(), offsets_[0].data() + offsets_[0].size());
      }
    });
  }

 private:
  int input_, output_;
  int64_t run_bytes_;                            ///< Of the trailing axes that stay as they are.
  std::vector<CountedVector<int64_t>> offsets_;  ///< In bytes, for the other axes, innermost first.
  std::span<const int64_t> stretch_;             ///< The longest run of neighbours in the first of those.
  int64_t lines_ = 1;
};

/// Interpolates along one axis at a time.
class ResizeStep final : public Step {
 public:
  ResizeStep(const StepContext& context, const Layer& layer)
      : input_(layer.inputs[0]), output_(layer.outputs[0]), kernels_(row_kernels(context.target.isa)) {
    const std::vector<ResizeAxis>& tables = *layer.get<work::Resize>().tables;
    Shape shape = context.slot(input_).shape;
    const Shape& result = context.slot(output_).shape;
    // Axes that shrink go first. The last pass, which is the largest, then has the longest runs.
    for (const bool shrinking : {true, false}) {
      for (int axis = rank_of(shape) - 1; axis >= 0; --axis) {
        if (tables[axis].identity || shrinking != (result[axis] < context.slot(input_).shape[axis])) continue;
        if (!passes_.empty()) passes_.back().scratch = shared_scratch.add<float>(element_count(shape));
        passes_.push_back({tables[axis], element_count(shape, 0, axis), shape[axis], result[axis],
                           element_count(shape, axis + 1, rank_of(shape))});
        shape[axis] = result[axis];
      }
    }
    if (passes_.empty()) passes_.push_back({{.indices = {0}, .weights = {1}}, 1, 1, 1, element_count(shape)});
  }

  void run(const Frame& frame) const override {
    const float* from = frame.at<float>(input_);
    for (const Pass& pass : passes_) {
      float* to = &pass == &passes_.back() ? frame.at<float>(output_)
                                           : reinterpret_cast<float*>(frame.shared_scratch + pass.scratch);
      frame.pool.run_ranges(
          pass.outer * pass.outputs, ceil_div(kGrain, pass.inner + 8), [&](int64_t first, int64_t last, int) {
            const int taps = pass.table.taps;
            for (int64_t line = first; line < last;) {
              const int64_t sample = line % pass.outputs;
              const int64_t count = std::min(pass.outputs - sample, last - line);
              kernels_.blend(from + line / pass.outputs * pass.inputs * pass.inner, &pass.table.indices[sample * taps],
                             &pass.table.weights[sample * taps], taps, to + line * pass.inner, count, pass.inner);
              line += count;
            }
          });
      from = to;
    }
  }

 private:
  struct Pass {
    ResizeAxis table;
    int64_t outer, inputs, outputs, inner;
    size_t scratch = 0;  ///< Where its result goes, unless it is the last.
  };

  int input_, output_;
  const RowKernels& kernels_;
  std::vector<Pass> passes_;
};

}  // namespace

void add_lookup_kernels(Kernels& table) {
  table.push_back({
      .name = "gather",
      .summary = "Gathers of whole slices",
      .takes =
          [](const Schedule&, const Layer& layer) {
            return layer.is<work::Gather>() && layer.get<work::Gather>().picks == work::Picks::slices;
          },
      .make = make_step<GatherStep>,
      .example = [](Example& e) { return gather(e.picture(7), e.indices({e.size(1, 9)}, 5), e.size(1, 3)); },
  });
  table.push_back({
      .name = "remap",
      .summary = "Nearest resizes, and pads that repeat the input",
      .takes =
          [](const Schedule&, const Layer& layer) {
            const auto* pad = layer.as<work::Pad>();
            return pad ? pad->mode != work::Pad::Mode::constant : plain_resize(layer) && plain_resize(layer)->nearest;
          },
      .make = make_step<RemapStep>,
      .example =
          [](Example& e) {
            return resize(e.picture(3), {e.size(15, 30), e.size(1, 30)}, Interpolation::nearest);
          },
  });
  table.push_back({
      .name = "resize",
      .summary = "FP32 linear and cubic resizes",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::Resize>(schedule, layer) && plain_resize(layer) && !plain_resize(layer)->nearest;
          },
      .make = make_step<ResizeStep>,
      .example =
          [](Example& e) {
            return resize(e.picture(3), {e.size(15, 30), e.size(1, 30)}, Interpolation::cubic);
          },
  });
}

}  // namespace ingot::cpu
