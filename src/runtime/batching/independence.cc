// Proves that a batch gives each sample what it would get alone. The graph is specialised twice, for the batch and for
// one sample, and the two are walked in step. That way a batch size that reaches the results by way of shapes shows as
// a constant that differs.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"
#include "base/stowage.h"
#include "ops/slice.h"
#include "runtime/batching/carried_axes.h"
#include "runtime/batching/sample_layout.h"
#include "runtime/engine_state.h"

namespace ingot {
namespace {

/// Past this size, stored weights are not dequantised, and no gather is followed element by element.
constexpr int64_t kMostFollowedElements = int64_t{1} << 20;

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (address_of(a) == address_of(b) || a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

/// What has been shown of a tensor of the batch's graph.
struct Finding {
  Value twin = {};  ///< The same tensor in the lone sample's graph.
  /// If set, each sample's part is what `twin` would be for that sample. If not, no sample affects the tensor.
  std::optional<SampleLayout> layout = {};
  /// The elements of such a tensor and of its twin. They are left out of large ones that are equal.
  Tensor elements = {};
  Tensor twin_elements = {};

  bool is_shared() const { return !layout && same_bits(elements, twin_elements); }
};

class IndependenceProof {
 public:
  /// Where the batch size is fixed, `lone` is `batch` again. The proof then shows that a sample's results depend on
  /// neither its neighbours nor its place.
  IndependenceProof(Graph batch, Graph lone, int64_t samples, int64_t lone_samples)
      : batch_(std::move(batch)),
        lone_(std::move(lone)),
        samples_(samples),
        lone_samples_(lone_samples),
        findings_(value_count(batch_)) {}

  bool holds() {
    const auto start = [&](const Value& input, const Value& twin) { return record(input, twin, SampleLayout()); };
    const auto step = [&](const Node& node, const Node& twin) { return follow(node, twin); };
    const auto end = [&](const Value& output, const Value& twin) {
      const std::optional<Finding> finding = finding_for(output, twin);
      return finding && !output.shape().empty() && output.shape()[0] == samples_ && is_laid_out(*finding, {});
    };
    return in_step(batch_.inputs(), lone_.inputs(), start) && in_step(batch_.nodes(), lone_.nodes(), step) &&
           in_step(batch_.outputs(), lone_.outputs(), end);
  }

 private:
  template <class T, class Holds>
  static bool in_step(const std::vector<T>& items, const std::vector<T>& twins, const Holds& holds) {
    if (items.size() != twins.size()) return false;
    for (size_t i = 0; i < items.size(); ++i) {
      if (!holds(items[i], twins[i])) return false;
    }
    return true;
  }

  /// Nothing if the two do not stand in the same place of their graphs, as after different branches.
  std::optional<Finding> finding_for(const Value& value, const Value& twin) const {
    if (!value || !twin) return value == twin ? std::optional(Finding()) : std::nullopt;
    if (value.constant() && twin.constant()) return Finding{twin, {}, value.constant(), twin.constant()};
    const Finding& found = findings_[index_of(value)];
    return found.twin == twin ? std::optional(found) : std::nullopt;
  }

  bool shapes_agree(const Shape& shape, Shape twin, const SampleLayout& layout) const {
    if (twin.size() != shape.size() || element_count(shape) == 0) return false;
    twin[layout.axis] = checked_multiply(twin[layout.axis], samples_ / lone_samples_);
    return twin == shape && shape[layout.axis] % (layout.run * samples_) == 0;
  }

  bool record(const Value& value, const Value& twin, const SampleLayout& layout) {
    findings_[index_of(value)] = {twin, layout};
    return shapes_agree(value.shape(), twin.shape(), layout);
  }

  /// Whether every sample's part of `whole` is the first one's of `twin`.
  bool repeats(const Tensor& whole, const Tensor& twin, const SampleLayout& layout) const {
    if (!whole || !shapes_agree(whole.shape(), twin.shape(), layout)) return false;
    const Tensor wanted = sample_part(twin, layout, lone_samples_, 0);
    for (int64_t sample = 0; sample < samples_; ++sample) {
      if (!same_bits(sample_part(whole, layout, samples_, sample), wanted)) return false;
    }
    return true;
  }

  /// A constant has any layout in which it repeats.
  bool is_laid_out(const Finding& finding, const SampleLayout& layout) const {
    return finding.layout ? finding.layout == layout : repeats(finding.elements, finding.twin_elements, layout);
  }

  bool follow(const Node& node, const Node& twin) {
    const auto is_settled = [](const Value& result, const Value& other) {
      return has_static_shape(result) && has_static_shape(other);
    };
    std::vector<Finding> inputs;
    const auto is_paired = [&](const Value& input, const Value& other) {
      const std::optional<Finding> finding = finding_for(input, other);
      if (finding) inputs.push_back(*finding);
      return finding.has_value();
    };
    if (node.op() != twin.op() || definition(node).dynamic || !in_step(node.outputs(), twin.outputs(), is_settled) ||
        !in_step(node.inputs(), twin.inputs(), is_paired) ||
        to_string(node.attributes()) != to_string(twin.attributes())) {
      return false;
    }
    if (std::ranges::none_of(inputs, [](const Finding& input) { return input.layout.has_value(); })) {
      return follow_constants(node, twin, inputs);
    }
    if (!parameters_agree(node, twin, inputs)) return false;
    std::optional<SampleLayout> layout = reshaped_layout(node, inputs);
    if (!layout) layout = carried_layout(node, inputs);
    if (!layout) layout = gathered_layout(node, twin, inputs);
    return layout && in_step(node.outputs(), twin.outputs(),
                             [&](const Value& result, const Value& other) { return record(result, other, *layout); });
  }

  static std::vector<Tensor> tensors_in(const std::vector<Finding>& inputs, Tensor Finding::*side) {
    std::vector<Tensor> tensors;
    tensors.reserve(inputs.size());
    for (const Finding& input : inputs) tensors.push_back(input.*side);
    return tensors;
  }

  /// Specialising leaves Dequantize, and what follows it, unfolded.
  bool follow_constants(const Node& node, const Node& twin, const std::vector<Finding>& inputs) {
    const OpDef& op = definition(node);
    if (!op.foldable && op.id != Op::Dequantize) return false;
    const bool is_shared = std::ranges::all_of(inputs, &Finding::is_shared);
    const bool is_known = std::ranges::all_of(inputs, [](const Finding& x) { return !x.twin || x.elements; });
    std::vector<Tensor> results(node.outputs().size());
    std::vector<Tensor> twin_results = results;
    if (is_known && (!is_shared || element_count(node.output().shape()) <= kMostFollowedElements)) {
      results = evaluate(op, node.attributes(), tensors_in(inputs, &Finding::elements));
      twin_results = is_shared ? results : evaluate(op, node.attributes(), tensors_in(inputs, &Finding::twin_elements));
    } else if (!is_shared) {
      return false;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      findings_[index_of(node.output(i))] = {twin.output(i), {}, results[i], twin_results[i]};
    }
    return true;
  }

  /// Parameters may differ only where they spell out the result's shape, which is checked anyway.
  static bool parameters_agree(const Node& node, const Node& twin, const std::vector<Finding>& inputs) {
    const Op op = op_of(node);
    for (const int position : definition(node).parameters) {
      if (!node.input(position)) continue;
      const bool is_shape =
          op == Op::Reshape || op == Op::Expand || op == Op::Slice || (op == Op::Resize && position == 2);
      if (!inputs[position].elements || !(is_shape || inputs[position].is_shared())) return false;
    }
    if (op != Op::Slice) return true;
    const auto ranges = [&](const Node& slice, Tensor Finding::*side) {
      const std::vector<Tensor> known = tensors_in(inputs, side);
      SliceRanges found = slice_ranges(slice.input(0).shape(), std::span(known).subspan(1));
      return std::pair(std::move(found.starts), std::move(found.steps));
    };
    return ranges(node, &Finding::elements) == ranges(twin, &Finding::twin_elements);
  }

  std::optional<SampleLayout> reshaped_layout(const Node& node, const std::vector<Finding>& inputs) const {
    if (op_of(node) != Op::Reshape && op_of(node) != Op::Squeeze && op_of(node) != Op::Unsqueeze) return std::nullopt;
    const std::optional<SampleLayout>& from = inputs[0].layout;
    if (!from) return std::nullopt;
    return layout_of_turns(turn_length(*from, node.input(0).shape()), node.output().shape(), samples_);
  }

  std::optional<SampleLayout> carried_layout(const Node& node, const std::vector<Finding>& inputs) const {
    const std::vector<Tensor> known = tensors_in(inputs, &Finding::elements);
    const std::vector<int>& parameters = definition(node).parameters;
    std::optional<SampleLayout> result;
    for (size_t i = 0; i < inputs.size() && !result; ++i) {
      const std::optional<SampleLayout>& from = inputs[i].layout;
      if (from) result = {static_cast<int>(carried_axes(node, i, known)[from->axis]), from->run};
    }
    if (!result || result->axis == kNotCarried) return std::nullopt;

    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].twin || std::ranges::count(parameters, static_cast<int>(i)) > 0) continue;
      const Ints axes = carried_axes(node, i, known);
      const auto axis = static_cast<int>(std::ranges::find(axes, result->axis) - axes.begin());
      const int64_t size = axis < std::ssize(axes) ? node.input(i).shape()[axis] : 1;
      const bool fits =
          size == 1 ? inputs[i].is_shared()
                    : size == node.output().shape()[result->axis] && is_laid_out(inputs[i], {axis, result->run});
      if (!fits) return std::nullopt;
    }
    return result;
  }

  /// A gather at constant indices may take each sample's part from the sample itself, as `mask[arange(n), ...]` does.
  /// Running it on the elements' own numbers shows whether it does.
  std::optional<SampleLayout> gathered_layout(const Node& node, const Node& twin,
                                              const std::vector<Finding>& inputs) const {
    const Shape& source = node.input(0).shape();
    const Shape& shape = node.output().shape();
    const std::optional<SampleLayout>& from = inputs[0].layout;
    if (!is_one_of(op_of(node), {Op::Gather, Op::GatherElements, Op::GatherND}) || !from || !inputs[1].elements ||
        std::max(element_count(source), element_count(shape)) > kMostFollowedElements * samples_) {
      return std::nullopt;
    }
    const int64_t length = turn_length(*from, source);
    // For each element of a result, the sample that it is from, and its place in that sample's part.
    const auto origins = [&](const Node& gather, const Tensor& indices, int64_t samples) {
      Tensor numbers(DType::int64, gather.input(0).shape());
      std::iota(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end(), 0);
      Tensor places = evaluate(op_of(gather), {numbers, indices}, gather.attributes())[0];
      CountedVector<int64_t> owners;
      for (int64_t& place : places.values<int64_t>()) {
        owners.push_back(place / length % samples);
        place = place / length / samples * length + place % length;
      }
      return std::pair(std::move(owners), places);
    };
    const auto [owners, places] = origins(node, inputs[1].elements, samples_);
    const int64_t turn = std::ranges::find(owners, 1) - owners.begin();
    const std::optional<SampleLayout> layout = layout_of_turns(turn, shape, samples_);
    for (int64_t i = 0; layout && i < std::ssize(owners); ++i) {
      if (owners[i] != i / turn % samples_) return std::nullopt;
    }
    const bool repeated =
        layout && repeats(places, origins(twin, inputs[1].twin_elements, lone_samples_).second, *layout);
    return repeated ? layout : std::nullopt;
  }

  const Graph batch_;
  const Graph lone_;
  const int64_t samples_;
  const int64_t lone_samples_;
  std::vector<Finding> findings_;  ///< By value of `batch_`.
};

}  // namespace

bool Engine::can_batch(int64_t count, const std::map<std::string, Shape>& shapes) const {
  INGOT_CHECK(count >= 1, invalid_argument, "a batch cannot have {} samples", count);
  for (const auto& entry : shapes) {
    INGOT_CHECK(state_->inputs().position(entry.first) < inputs().size(), invalid_argument,
                "there is no input called '{}'", entry.first);
  }
  std::vector<KnownInput> known;
  int64_t lone_samples = 1;
  for (const Port& port : inputs()) {
    const auto listed = shapes.find(port.name);
    Shape shape = listed == shapes.end() ? port.shape : listed->second;
    if (shape.empty()) return false;
    shape[0] = count;
    INGOT_CHECK(is_static(shape), invalid_argument, "input '{}' has the free shape {}; give it a shape", port.name,
                to_string(port.shape));
    if (port.has_shape && !fits(shape, port.shape)) return false;
    if (port.has_shape && port.shape[0] != kFree) lone_samples = count;
    known.push_back({{port.dtype, shape}, {}});
  }
  if (count == 1 || known.empty()) return count == 1;
  try {
    const Graph batch = specialize(state_->graph(), known);
    for (KnownInput& input : known) input.type.shape->front() = lone_samples;
    const Graph lone = lone_samples == count ? batch : specialize(state_->graph(), known);
    return IndependenceProof(batch, lone, count, lone_samples).holds();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::limit_exceeded) throw;
    return false;  // The network does not take one of the two sizes.
  }
}

}  // namespace ingot
