// Gathers and scatters of single elements, and at tuples of indices.
#include <cstring>

#include "cpu/steps/indices.h"
#include "cpu/steps/strided_runs.h"
#include "cpu/table.h"
#include "ops/combine.h"

namespace ingot::cpu {
namespace {

/// Where in input 0 each pick of input 1 lies.
class Places {
 public:
  Places(const StepContext& context, const Layer& layer, work::Picks picks, int axis) {
    const Shape& x = context.slot(layer.inputs[0]).shape;
    Shape shape = context.slot(layer.inputs[1]).shape;
    Shape strides = dense_strides(x);
    int64_t depth = 1;
    if (picks == work::Picks::tuples) {
      depth = shape.back();
      shape.pop_back();
      length = element_count(x, static_cast<int>(axis + depth), rank_of(x));
    }
    for (int i = axis; i < axis + depth; ++i)
      parts_.push_back({Indices(context, layer.inputs[1], x, i), std::exchange(strides[i], 0)});
    if (picks == work::Picks::tuples) strides.resize(axis);
    strides.resize(shape.size());
    count = element_count(shape);
    runs_.emplace(shape, std::vector<Shape>{strides});
  }

  /// Calls `visit(pick, offset)` in order.
  template <class Visit>
  void for_each(const Frame& frame, int64_t first, int64_t last, const Visit& visit) const {
    constexpr int64_t kChunk = 1024;
    const int64_t step = runs_->steps()[0];
    runs_->for_each(first, last, kChunk, [&](int64_t at, int64_t picks, const StridedRuns::Offsets& start) {
      const int64_t depth = std::ssize(parts_);
      if (depth == 1) {
        return parts_[0].indices.for_each(frame, at, 1, picks,
                                          [=, base = start[0], stride = parts_[0].stride](int64_t i, int64_t index) {
                                            visit(at + i, base + i * step + index * stride);
                                          });
      }
      int64_t offsets[kChunk];
      for (int64_t i = 0; i < picks; ++i) offsets[i] = start[0] + i * step;
      for (int64_t k = 0; k < depth; ++k) {
        parts_[k].indices.for_each(
            frame, at * depth + k, depth, picks,
            [&offsets, stride = parts_[k].stride](int64_t i, int64_t index) { offsets[i] += index * stride; });
      }
      for (int64_t i = 0; i < picks; ++i) visit(at + i, offsets[i]);
    });
  }

  int64_t count = 0;
  int64_t length = 1;  ///< The elements in a pick.

 private:
  struct Part {
    Indices indices;
    int64_t stride;
  };

  std::vector<Part> parts_;
  std::optional<StridedRuns> runs_;
};

/// Elements that follow each other both among the picks and in input 0.
struct Stretch {
  int64_t picked, offset, length;
};

/// For constant indices that mostly count upwards, as those of an assignment to a slice do. Otherwise it is empty.
std::span<const Stretch> stretches_of(const StepContext& context, const Layer& layer, const Places& places) {
  const auto& work = layer.get<work::Scatter>();
  constexpr int64_t kLeastPicksEach = 8;
  Tensor indices = context.slot(layer.inputs[1]).constant;
  if (!indices || places.count < kLeastPicksEach) return {};
  const std::string recipe = fmt::format("cpu stretches {} {} {}", static_cast<int>(work.picks), work.axis,
                                         ingot::to_string(context.slot(layer.inputs[0]).shape));
  // The first entry's length counts the others.
  const auto* list = context.pack<Stretch>(recipe, {indices}, [&] {
    std::vector<std::byte*> addresses(context.schedule.slots.size());
    addresses[layer.inputs[1]] = static_cast<std::byte*>(indices.data());
    ThreadPool alone(1);
    CountedVector<Stretch> found = {{0, -1, 0}};
    const int64_t most = places.count / kLeastPicksEach + 1;
    places.for_each({addresses.data(), alone}, 0, places.count, [&](int64_t pick, int64_t offset) {
      if (found.back().offset + found.back().length == offset) {
        found.back().length += places.length;
      } else if (std::ssize(found) <= most) {
        found.push_back({pick * places.length, offset, places.length});
      }
    });
    if (std::ssize(found) > most) found.resize(1);
    found[0].length = std::ssize(found) - 1;
    Buffer buffer(found.size() * sizeof(Stretch));
    std::ranges::copy(found, buffer.as<Stretch>());
    return buffer;
  });
  return {list + 1, list + 1 + list->length};
}

/// Calls `work(bytes of an element, bytes of a pick)`, with constants if a pick is one word.
template <class Work>
void with_sizes(int64_t bytes, int64_t length, const Work& work) {
  using Four = std::integral_constant<int64_t, 4>;
  using Eight = std::integral_constant<int64_t, 8>;
  if (length == 1 && bytes == 4) return work(Four(), Four());
  if (length == 1 && bytes == 8) return work(Eight(), Eight());
  work(bytes, bytes * length);
}

class PickStep final : public Step {
 public:
  PickStep(const StepContext& context, const Layer& layer)
      : input_(context.matrix(layer.inputs[0])),
        output_(layer.outputs[0]),
        places_(context, layer, layer.get<work::Gather>().picks, layer.get<work::Gather>().axis) {}

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(places_.count, ceil_div(kGrain, places_.length + 2), [&](int64_t first, int64_t last, int) {
      const std::byte* from = frame.at<std::byte>(input_);
      auto* to = frame.at<std::byte>(output_);
      with_sizes(input_.element_bytes, places_.length, [&](auto element, auto bytes) {
        places_.for_each(frame, first, last, [=](int64_t pick, int64_t offset) {
          std::memcpy(to + pick * bytes, from + offset * element, bytes);
        });
      });
    });
  }

 private:
  Matrix input_;
  int output_;
  Places places_;
};

/// Each thread copies a part of the input, and applies in order the updates that land there. A line that one core wrote
/// and another then updated would cost more than the whole copy.
class ScatterStep final : public Step {
 public:
  ScatterStep(const StepContext& context, const Layer& layer)
      : input_(context.matrix(layer.inputs[0])),
        updates_(layer.inputs[2]),
        output_(layer.outputs[0]),
        merge_(layer.get<work::Scatter>().merge),
        is_float_(context.slot(output_).dtype == DType::float32),
        places_(context, layer, layer.get<work::Scatter>().picks, layer.get<work::Scatter>().axis) {
    if (!merge_) stretches_ = stretches_of(context, layer, places_);
    // Every thread goes through all the updates, and each takes about as long as copying this much.
    constexpr int64_t kBytesPerUpdate = 64;
    const int64_t bytes = input_.rows * input_.columns * input_.element_bytes;
    const int64_t updates = stretches_.empty() ? places_.count : std::ssize(stretches_);
    if (updates * kBytesPerUpdate <= bytes)
      parts_ = std::min<int64_t>(context.target.threads, ceil_div(bytes, 8 * kGrain));
  }

  void run(const Frame& frame) const override {
    const int64_t picks = input_.rows * input_.columns / places_.length;
    frame.pool.run(parts_, [&](int64_t part, int) {
      scatter(frame, picks * part / parts_ * places_.length, picks * (part + 1) / parts_ * places_.length);
    });
  }

 private:
  /// For the elements of the result from `first` to `end`.
  void scatter(const Frame& frame, int64_t first, int64_t end) const {
    const int64_t size = input_.element_bytes;
    auto* to = frame.at<std::byte>(output_);
    std::copy_n(frame.at<std::byte>(input_) + first * size, (end - first) * size, to + first * size);
    if (merge_) return is_float_ ? merge<float>(frame, first, end) : merge<int64_t>(frame, first, end);
    const std::byte* from = frame.at<std::byte>(updates_);
    for (const Stretch& part : stretches_) {
      const int64_t start = std::max(part.offset, first);
      const int64_t count = std::min(part.offset + part.length, end) - start;
      if (count > 0) std::memcpy(to + start * size, from + (part.picked + start - part.offset) * size, count * size);
    }
    if (!stretches_.empty()) return;
    with_sizes(size, places_.length, [&](auto element, auto bytes) {
      for_each_update(frame, first, end, [=](int64_t pick, int64_t offset) {
        std::memcpy(to + offset * element, from + pick * bytes, bytes);
      });
    });
  }

  template <class Visit>
  void for_each_update(const Frame& frame, int64_t first, int64_t end, const Visit& visit) const {
    if (parts_ == 1) return places_.for_each(frame, 0, places_.count, visit);
    places_.for_each(frame, 0, places_.count, [=](int64_t pick, int64_t offset) {
      if (offset >= first && offset < end) visit(pick, offset);
    });
  }

  template <class T>
  void merge(const Frame& frame, int64_t first, int64_t end) const {
    T* to = frame.at<T>(output_);
    const T* from = frame.at<T>(updates_);
    const int64_t length = places_.length;
    const auto merge_by = [&](auto step) {
      for_each_update(frame, first, end, [=](int64_t pick, int64_t offset) {
        if (length == 1) return void(to[offset] = step(to[offset], from[pick]));
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) to[offset + i] = step(to[offset + i], from[pick * length + i]);
      });
    };
    if (merge_ == Reduction::sum) return merge_by([](T a, T b) { return combine(Reduction::sum, a, b); });
    merge_by([kind = merge_.value_or(Reduction::sum)](T a, T b) { return combine(kind, a, b); });
  }

  Matrix input_;
  int updates_, output_;
  std::optional<Reduction> merge_;
  bool is_float_;
  Places places_;
  std::span<const Stretch> stretches_;
  int64_t parts_ = 1;
};

bool takes_scatter(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Scatter>() || bytes_of(schedule.slot(layer.inputs[2])) == 0) return false;
  const DType dtype = schedule.slot(layer.inputs[0]).dtype;
  return !layer.get<work::Scatter>().merge || dtype == DType::float32 || dtype == DType::int64;
}

Value pick_example(Example& e) {
  const Value x = e.input({3, 5, 6, e.size(5, 9)}, e.size(0, 1) ? DType::float32 : DType::uint8);
  if (e.size(0, 1)) return add_op(Op::GatherElements, {x, e.indices({2, 5, 4, 3}, 3)}, {{attr::axis, e.size(0, 3)}});
  return add_op(Op::GatherND, {x, e.indices({3, 4, e.size(1, 3)}, 3)}, {{attr::batch_axes, e.size(0, 1)}});
}

Value scatter_example(Example& e) {
  constexpr const char* kMerges[] = {"none", "add", "mul", "max"};
  const Value x = e.input({4, 5, 6});
  Attributes attributes = {{attr::reduction, kMerges[e.size(0, 3)]}};
  if (e.size(0, 1)) return add_op(Op::ScatterND, {x, e.indices({7, 2}, 4), e.input({7, 6})}, attributes);
  return add_op(Op::ScatterElements, {x, e.indices({3, 5, 4}, 4), e.input({3, 5, 4})},
                attributes.set(attr::axis, e.size(0, 2)));
}

}  // namespace

void add_pick_kernels(Kernels& table) {
  table.push_back({
      .name = "pick",
      .summary = "Gathers of single elements, and at tuples of indices",
      .takes =
          [](const Schedule&, const Layer& layer) {
            return layer.is<work::Gather>() && layer.get<work::Gather>().picks != work::Picks::slices;
          },
      .make = make_step<PickStep>,
      .example = pick_example,
  });
  table.push_back({
      .name = "scatter",
      .summary = "Scatters that replace, and those that merge FP32 or int64",
      .takes = takes_scatter,
      .make = make_step<ScatterStep>,
      .example = scatter_example,
  });
}

}  // namespace ingot::cpu
