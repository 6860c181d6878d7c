// Every tensor is stored with its axes in some order. A Transpose of the source graph only changes that order on paper.
// Operators that do not care follow their input, and real Transposes appear only where one insists on another order.
#include <algorithm>
#include <map>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ops/reduce.h"
#include "ops/slice.h"
#include "ops/window.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

const Shape kChannelsLast = {0, 2, 3, 1};

Shape natural_order(size_t rank) { return axis_range(0, static_cast<int64_t>(rank)); }

/// Stored axis i of `value` is axis `axes[i]` of the tensor that it stands for.
struct Stored {
  Value value;
  Shape axes;
};

/// The Transpose that would store it with these axes.
Shape permutation_to(const Stored& from, const Shape& axes) { return permuted(inverse_permutation(from.axes), axes); }

/// Whether that takes more than a Reshape.
bool moves_elements(const Stored& from, Shape permutation) {
  std::erase_if(permutation, [&](int64_t axis) { return from.value.shape()[axis] == 1; });
  return !std::ranges::is_sorted(permutation);
}

/// Runs of a Reshape's input and output axes that hold the same elements.
struct AxisGroup {
  Shape from, to;
};

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  int64_t in = 0;
  int64_t out = 0;
  while (in < std::ssize(from) || out < std::ssize(to)) {
    AxisGroup& group = groups.emplace_back();
    const bool unit_in = in < std::ssize(from) && from[in] == 1;
    const bool unit_out = out < std::ssize(to) && to[out] == 1;
    if (unit_in) group.from.push_back(in++);
    if (unit_out) group.to.push_back(out++);
    if (unit_in || unit_out) continue;
    int64_t taken = 1;
    int64_t given = 1;
    do {
      if (taken <= given) {
        taken *= from[in];
        group.from.push_back(in++);
      } else {
        given *= to[out];
        group.to.push_back(out++);
      }
    } while (taken != given);
  }
  return groups;
}

class LayoutChooser {
 public:
  LayoutChooser(const Graph& source, bool convolves_planes, ConstantCache& cache)
      : source_(source),
        convolves_planes_(convolves_planes),
        uses_(source),
        rewriter_(source),
        cache_(cache),
        stored_(value_count(source)),
        source_axes_(value_count(source)) {}

  LaidOutGraph run() {
    for_each_node(source_, [&](const Node& node) {
      begin_layer_of(rewriter_.target(), node);
      visit(node);
    });
    for (const Value& output : source_.outputs()) {
      rewriter_.target().begin_layer(output.producer() ? output.producer().name() : output.name());
      rewriter_.replace(output, natural(output));
      source_axes_[index_of(output)].emplace();
    }
    stored_.clear();
    transposes_.clear();
    return {rewriter_.finish(), source_, std::move(source_axes_)};
  }

 private:
  const Stored& stored(const Value& source) {
    Stored& entry = stored_[index_of(source)];
    if (!entry.value) entry.value = rewriter_[source];
    if (entry.axes.empty()) entry.axes = natural_order(source.shape().size());
    return entry;
  }

  bool is_natural(const Value& source) const { return std::ranges::is_sorted(stored_[index_of(source)].axes); }

  Value reorder(const Stored& from, const Shape& axes) {
    const Shape permutation = permutation_to(from, axes);
    if (!moves_elements(from, permutation)) return reshape_to(from.value, permuted(from.value.shape(), permutation));
    const Attributes attributes = {{attr::permutation, permutation}};
    if (const Tensor& constant = from.value.constant()) {
      return rewriter_.target().constant(transposed_constant(constant, permutation, cache_));
    }
    Value& made = transposes_[{index_of(from.value), permutation}];
    if (!made) made = add_op(Op::Transpose, {from.value}, attributes);
    return made;
  }

  /// `source` with its axes in the order `axes`, after leading axes of size 1 have been added to reach that rank.
  Value in_order(const Value& source, const Shape& axes) {
    if (const Stored& same = stored(source); same.axes == axes) return same.value;
    Stored from = stored(source);
    const auto missing = static_cast<int64_t>(axes.size() - from.axes.size());
    if (missing > 0) {
      Shape shape(missing, 1);
      shape.insert(shape.end(), from.value.shape().begin(), from.value.shape().end());
      Shape longer = natural_order(missing);
      for (const int64_t axis : from.axes) longer.push_back(axis + missing);
      from = {reshape_to(from.value, shape), longer};
    }
    return reorder(from, axes);
  }

  Value natural(const Value& source) {
    if (!source || source.constant()) return rewriter_[source];
    const Value& own = stored_[index_of(source)].value;
    return own && is_natural(source) ? own : in_order(source, natural_order(source.shape().size()));
  }

  std::vector<Value> natural_inputs(const Node& node, size_t from = 0) {
    std::vector<Value> inputs = node.inputs();
    for (size_t i = from; i < inputs.size(); ++i) inputs[i] = natural(inputs[i]);
    return inputs;
  }

  /// No axes stand for the natural order.
  void define(const Value& source, const Value& value, Shape axes = {}) {
    const Node producer = value.producer();
    const Value written = producer && op_of(producer) == Op::Reshape ? producer.input(0) : value;
    if (!has_given_name(written) && !uses_.is_output(source)) {
      take_name(written, source);
      note_axes(source, axes);
    }
    stored_[index_of(source)] = {value, std::move(axes)};
  }

  void note_axes(const Value& source, const Shape& axes) {
    source_axes_[index_of(source)] = std::ranges::is_sorted(axes) ? Shape() : axes;
  }

  /// Whether `copy` serves: the node's one result then keeps its name, and what is known of it.
  bool can_copy(const Node& node) const {
    return output_count(node) == 1 && op_of(node) != Op::Reshape && !uses_.is_output(node.output());
  }

  void copy(const Node& node, const std::vector<Value>& inputs, Shape axes = {}) {
    const Value result = node.output();
    rewriter_.copy(node, inputs);
    note_axes(result, axes);
    stored_[index_of(result)] = {rewriter_[result], std::move(axes)};
  }

  /// The order of the first of `values` that is not in the natural one and has that rank and at least that size.
  Shape leading_order(const std::vector<Value>& values, size_t rank, int64_t size) {
    for (const Value& value : values) {
      if (value.shape().size() != rank || element_count(value.shape()) < size) continue;
      const Shape& axes = stored(value).axes;
      if (!std::is_sorted(axes.begin(), axes.end())) return axes;
    }
    return natural_order(rank);
  }

  /// Whether all of `values` that have this shape are there in the natural order, and one in no other. A residual that
  /// a norm has already turned then stays so.
  bool all_are_there_in_natural_order(const std::vector<Value>& values, const Shape& shape) {
    bool one_is_natural = false;
    for (const Value& value : values) {
      if (value.shape() != shape || value.constant()) continue;
      const auto& [x, axes] = stored(value);
      if (std::ranges::is_sorted(axes)) {
        one_is_natural = true;
      } else if (!transposes_.contains({index_of(x), inverse_permutation(axes)})) {
        return false;
      }
    }
    return one_is_natural;
  }

  /// If the input that is computed last is a Reshape, and all can take the shape before it, they do: so the node joins
  /// that one's producer.
  static bool hoist_above_reshape(std::vector<Value>& inputs, const Shape& shape) {
    const auto lead = std::ranges::max_element(inputs, {}, [&](const Value& input) {
      const Node reshape = made_by(input, Op::Reshape);
      return input.shape() != shape || input.constant() ? -1 : index_of(reshape ? reshape.input(0) : input);
    });
    if (lead->shape() != shape || !made_by(*lead, Op::Reshape)) return false;
    const Shape before = lead->producer().input(0).shape();
    std::vector<Shape> shapes;
    for (const Value& input : inputs) {
      const int64_t count = element_count(input.shape());
      Shape& wanted = shapes.emplace_back(before.size(), 1);
      if (input.shape() == shape) {
        wanted = before;
      } else if (count != 1) {
        if (before.empty() || count != input.shape().back() || count != before.back()) return false;
        wanted.back() = count;
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = reshape_to(inputs[i], shapes[i]);
    return true;
  }

  /// Whether an elementwise node of that rank can read the value as it is. Fusion gives a constant its leading axes.
  bool serves_as_it_is(const Value& source, size_t rank) {
    if (source.dtype() != DType::float32) return false;
    return source.constant() ||
           (source.shape().size() == rank && is_natural(source) && !made_by(natural(source), Op::Reshape));
  }

  void pointwise(const Node& node) {
    const Shape& shape = node.output().shape();
    const auto function = elementwise_function(op_of(node));
    std::vector<Value> inputs = node.inputs();
    const auto serves = [&](const Value& input) { return serves_as_it_is(input, shape.size()); };
    if (function && can_copy(node) && std::ranges::all_of(inputs, serves)) {
      for (Value& input : inputs) input = natural(input);
      return copy(node, inputs);
    }
    inputs.resize(function ? inputs.size() : 1);
    Shape axes = leading_order(inputs, shape.size(), element_count(shape));
    if (!std::ranges::is_sorted(axes) && all_are_there_in_natural_order(inputs, shape)) std::ranges::sort(axes);
    for (Value& input : inputs) input = in_order(input, axes);
    const Shape stored_shape = permuted(shape, axes);
    const bool is_hoisted = hoist_above_reshape(inputs, stored_shape);
    if (function && !is_hoisted && can_copy(node)) return copy(node, inputs, std::move(axes));
    for (size_t i = inputs.size(); i < input_indices(node).size(); ++i) inputs.push_back(natural(node.input(i)));
    Attributes attributes = node.attributes();
    if (!function) attributes.set(attr::axis, 0);
    define(node.output(), reshape_to(add_op(op_of(node), inputs, attributes), stored_shape), axes);
  }

  /// A dense layer after a flatten takes its weights' rows in the order that the picture is stored in.
  bool flatten_into_weights(const Node& product) {
    const Node flatten = product.input(0).producer();
    const Tensor& weights = product.input(1).constant();
    if (!flatten || op_of(flatten) != Op::Reshape || !weights || weights.shape().size() != 2) return false;
    const Shape& picture = flatten.input(0).shape();
    const Shape& rows = flatten.output().shape();
    const Stored from = stored(flatten.input(0));
    if (rows.size() != 2 || picture.size() < 3 || rows[0] != picture[0] || from.axes[0] != 0) return false;
    if (std::is_sorted(from.axes.begin(), from.axes.end())) return false;

    Shape unfolded(picture.begin() + 1, picture.end());
    unfolded.push_back(weights.shape()[1]);
    Shape order;
    for (size_t i = 1; i < from.axes.size(); ++i) order.push_back(from.axes[i] - 1);
    order.push_back(rank_of(picture) - 1);
    const Stored table = {rewriter_.target().constant(weights.reshaped(unfolded)), natural_order(order.size())};
    std::vector<Value> inputs = natural_inputs(product, 2);
    inputs[0] = reshape_to(from.value, rows);
    inputs[1] = reshape_to(reorder(table, order), weights.shape());
    define(product.output(), add_op(op_of(product), inputs, product.attributes()), {0, 1});
    return true;
  }

  void reshape(const Node& node) {
    const Shape& to = node.output().shape();
    if (is_natural(node.input(0))) {
      const Value x = natural(node.input(0));
      if (op_of(node) != Op::Reshape || x.constant() || x.shape() == to || made_by(x, Op::Reshape) ||
          uses_.is_output(node.output()))
        return define(node.output(), reshape_to(x, to));
      rewriter_.copy(node, natural_inputs(node));
      return define(node.output(), rewriter_[node.output()]);
    }
    const Shape position = inverse_permutation(stored(node.input(0)).axes);
    // Each group goes where its largest axis is stored, and a new axis of size 1 stays behind its neighbour.
    const Shape& sizes = node.input(0).shape();
    std::vector<std::pair<int64_t, AxisGroup>> groups;
    for (AxisGroup& group : reshape_groups(sizes, to)) {
      const auto largest = std::max_element(group.from.rbegin(), group.from.rend(),
                                            [&](int64_t a, int64_t b) { return sizes[a] < sizes[b]; });
      const int64_t place = !group.from.empty() ? position[*largest] : groups.empty() ? -1 : groups.back().first;
      groups.emplace_back(place, std::move(group));
    }
    std::stable_sort(groups.begin(), groups.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    Shape from_axes;
    Shape to_axes;
    for (const auto& [first, group] : groups) {
      from_axes.insert(from_axes.end(), group.from.begin(), group.from.end());
      to_axes.insert(to_axes.end(), group.to.begin(), group.to.end());
    }
    // If the elements have to move anyway, they go straight to where a product needs them.
    const auto is_product = [](const Node& reader) { return op_of(reader) == Op::MatMul; };
    if (const Stored& x = stored(node.input(0)); moves_elements(x, permutation_to(x, from_axes)) &&
                                                 std::ranges::any_of(uses_.readers(node.output()), is_product))
      return define(node.output(), reshape_to(natural(node.input(0)), to));
    define(node.output(), reshape_to(in_order(node.input(0), from_axes), permuted(to, to_axes)), to_axes);
  }

  void reduce(const Node& node) {
    const auto& [x, axes] = stored(node.input(0));
    const std::vector<bool> reduced = reduced_axes(rank_of(axes), node.input(1) ? node.input(1).constant() : Tensor());
    const bool keep = attr::keep_axes(node) != 0;
    Ints stored_axes;
    Shape result_axes;
    for (int i = 0; i < rank_of(axes); ++i) {
      if (reduced[axes[i]]) stored_axes.push_back(i);
      const int64_t dropped = keep ? 0 : std::count(reduced.begin(), reduced.begin() + axes[i], true);
      if (keep || !reduced[axes[i]]) result_axes.push_back(axes[i] - dropped);
    }
    define(node.output(), add_op(Op::Reduce, {x, ints_like(x, stored_axes)}, node.attributes()), result_axes);
  }

  /// With its channels first, a group is one run of elements, which LayerNorm serves.
  void group_norm(const Node& node) {
    const Shape& stored_axes = stored(node.input(0)).axes;
    Shape axes = natural_order(stored_axes.size());
    Attributes attributes = node.attributes();
    if (!attr::channels_last(node)) {
      if (stored_axes.back() != 1) {
        return define(node.output(), definition(node).decompose(attributes, {natural(node.input(0))}, cache_)[0], axes);
      }
      std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
    }
    define(node.output(),
           add_op(Op::GroupNorm, {in_order(node.input(0), axes)}, attributes.set(attr::channels_last, 1)), axes);
  }

  void slice(const Node& node) {
    const auto& [x, axes] = stored(node.input(0));
    const SliceRanges ranges = slice_ranges(node);
    Shape ends(axes.size());
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      ends[axis] =
          ranges.starts[axis] + (ranges.counts[axis] - 1) * ranges.steps[axis] + (ranges.steps[axis] > 0 ? 1 : -1);
      if (ends[axis] < 0) ends[axis] = -node.input(0).shape()[axis] - 1;  // before the first element
    }
    define(node.output(),
           add_op(Op::Slice, {x, ints_like(x, permuted(ranges.starts, axes)), ints_like(x, permuted(ends, axes)),
                              Value(), ints_like(x, permuted(ranges.steps, axes))}),
           axes);
  }

  /// For Pad and Resize, whose parameters are one or two runs with an entry per axis.
  void per_axis_parameters(const Node& node) {
    const Shape axes = shifts_slices(node) ? Shape{0, 2, 3, 4, 1} : stored(node.input(0)).axes;
    const Value x = in_order(node.input(0), axes);
    std::vector<Value> inputs = natural_inputs(node, 1);
    inputs[0] = x;
    for (const int position : definition(node).parameters) {
      if (position >= std::ssize(inputs) || !inputs[position] || inputs[position].constant().size() < 2) continue;
      const Tensor& values = inputs[position].constant();
      Ints order(values.size());
      for (size_t i = 0; i < order.size(); ++i)
        order[i] = static_cast<int64_t>(i - i % axes.size()) + axes[i % axes.size()];
      inputs[position] = rewriter_.target().constant(evaluate(Op::Gather, {values, ints_tensor(order)})[0]);
    }
    define(node.output(), add_op(op_of(node), inputs, node.attributes()), axes);
  }

  /// For operators that keep the rank and work along their attribute `axis`.
  void along_one_axis(const Node& node) {
    const size_t rank = node.output().shape().size();
    std::vector<Value> inputs = node.inputs();
    const Shape axes = leading_order(inputs, rank, 0);
    for (Value& input : inputs) input = in_order(input, axes);
    Attributes attributes = node.attributes();
    attributes.set(attr::axis, inverse_permutation(axes)[normalize_axis(attr::axis(attributes), rank_of(axes))]);
    define(node.output(), add_op(op_of(node), inputs, attributes), axes);
  }

  bool stays_in_planes(const Node& node) {
    constexpr int64_t kMostTaps = 49;
    const Value x = node.input(0);
    if (x.dtype() != DType::float32 || !std::ranges::is_sorted(stored(x).axes) || x.shape()[1] == 1) return false;
    if (op_of(node) == Op::Pool) {
      const Window window = pool_window(node.attributes(), x.shape());
      return element_count(window.kernel) <= kMostTaps && window.dilations == Shape{1, 1} &&
             window.strides[1] <= window.input[1];
    }
    return convolves_planes_ && op_of(node) == Op::Conv && !node.input(1).constant() && node.input(1).shape()[1] == 1;
  }

  /// Whether the node pads a volume along its depth alone, as for the taps of a convolution, which wants the channels
  /// last.
  bool shifts_slices(const Node& node) const {
    const Shape& from = node.input(0).shape();
    Shape to = node.output().shape();
    if (op_of(node) != Op::Pad || to.size() != 5 || to[1] % 16 != 0 || uses_.is_output(node.output())) return false;
    to[2] = from[2];
    return to == from;
  }

  /// Whether a Transpose is bound to be real, and attention's kernel does it on the way.
  bool joins_attention(const Node& transpose) const {
    const Value x = transpose.input(0);
    const Node reader = uses_.sole_reader(transpose.output());
    if (!reader || x.constant() || !is_natural(x)) return false;
    const bool is_bound = op_of(reader) == Op::Attention || (op_of(reader) == Op::Reshape && made_by(x, Op::Attention));
    return is_bound && moves_elements({x}, permutation_of(transpose));
  }

  bool follow_layout(const Node& node) {
    const Op op = op_of(node);
    const Value result = node.output();
    if (is_pointwise(node)) {
      pointwise(node);
    } else if (element_count(result.shape()) == 0 || input_indices(node).empty() ||
               (op != Op::Concat && element_count(node.input(0).shape()) == 0)) {
      return false;
    } else if (is_one_of(op, {Op::Conv, Op::ConvInteger, Op::Pool, Op::RoiAlign}) && result.shape().size() == 4 &&
               !attr::channels_last(node)) {
      if (stays_in_planes(node)) return false;
      std::vector<Value> inputs = natural_inputs(node, 1);
      inputs[0] = in_order(inputs[0], kChannelsLast);
      define(result, add_op(op, inputs, Attributes(node.attributes()).set(attr::channels_last, 1)), kChannelsLast);
    } else if (op == Op::Transpose) {
      if (joins_attention(node)) return false;
      const Stored from = stored(node.input(0));
      define(result, from.value, permuted(inverse_permutation(permutation_of(node)), from.axes));
    } else if (op == Op::Identity) {
      stored_[index_of(result)] = stored(node.input(0));
    } else if (is_one_of(op, {Op::Reshape, Op::Squeeze, Op::Unsqueeze})) {
      reshape(node);
    } else if (op == Op::GroupNorm) {
      group_norm(node);
    } else if (op == Op::Reduce) {
      reduce(node);
    } else if (op == Op::Slice) {
      slice(node);
    } else if (op == Op::Resize && uses_.is_output(result) &&
               element_count(result.shape()) >= 4 * element_count(node.input(0).shape())) {
      return false;  // The caller's order is cheaper to reach before the picture is enlarged.
    } else if (op == Op::Pad || op == Op::Resize) {
      per_axis_parameters(node);
    } else if (op == Op::Concat || op == Op::Softmax) {
      along_one_axis(node);
    } else {
      return (op == Op::MatMul || op == Op::MatMulInteger) && flatten_into_weights(node);
    }
    return true;
  }

  void visit(const Node& node) {
    if (follow_layout(node)) return;
    if (can_copy(node)) return copy(node, natural_inputs(node));
    const std::vector<Value> results =
        add_node(rewriter_.target(), definition(node), natural_inputs(node), node.attributes());
    for (size_t i = 0; i < results.size(); ++i) define(node.output(i), results[i]);
  }

  Graph source_;
  bool convolves_planes_;
  Uses uses_;
  Rewriter rewriter_;
  ConstantCache& cache_;
  std::vector<Stored> stored_;  ///< By value of the source. `stored` spells a natural order out.
  std::map<std::pair<int, Shape>, Value> transposes_;
  std::vector<std::optional<Shape>> source_axes_;
};

}  // namespace

LaidOutGraph choose_layouts(const Graph& graph, bool convolves_planes, ConstantCache& cache) {
  return LayoutChooser(graph, convolves_planes, cache).run();
}

}  // namespace ingot
