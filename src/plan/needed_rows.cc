// A classifier reads one token of a transformer's result, and a decoder the last. The products before that need only
// compute its rows, back to where tokens are mixed: the keys and values of the last attention.
#include <optional>

#include "base/shape.h"
#include "ingot/ops.h"
#include "ops/slice.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Of a tensor seen as [outer, length, rest], `count` from `start` on along the middle. No Reshape changes that.
struct Rows {
  bool operator==(const Rows&) const = default;

  /// The axis that holds the middle whole, or -1.
  int axis_in(const Shape& shape) const {
    int64_t before = 1;
    for (int axis = 0; axis < rank_of(shape) && outer % before == 0; before *= shape[axis++]) {
      if (before * shape[axis] % (outer * length) == 0) return axis;
    }
    return -1;
  }

  Shape cut(Shape shape) const {
    int64_t& size = shape[axis_in(shape)];
    size = size / length * count;
    return shape;
  }

  /// The same rows of a tensor that has as its axis `axis` the one that holds them in `from`.
  Rows moved(const Shape& from, const Shape& to, int axis) const {
    return {outer / element_count(from, 0, axis_in(from)) * element_count(to, 0, axis), length, start, count};
  }

  Value of(const Value& whole) const {
    const Shape& shape = whole.shape();
    const int axis = axis_in(shape);
    if (shape[axis] == length) return slice(whole, axis, start, start + count);
    const Value parted = reshape_to(whole, {outer, length, element_count(shape) / outer / length});
    return reshape_to(slice(parted, 1, start, start + count), cut(shape));
  }

  int64_t outer = 1, length = 1, start = 0, count = 1;
};

/// No value stands for all of a tensor.
using Need = std::optional<Rows>;

/// For a Slice or Gather that gives at most half of one axis, in one piece.
Need rows_picked(const Node& node) {
  const bool gathers = op_of(node) == Op::Gather;
  if ((!gathers && op_of(node) != Op::Slice) || !node.input(1).constant() || node.input(0).constant()) return {};
  const Shape& shape = node.input(0).shape();
  if (element_count(node.output().shape()) == 0 || 2 * element_count(node.output().shape()) > element_count(shape))
    return {};
  if (gathers) {
    const int axis = normalize_axis(attr::axis(node), rank_of(shape));
    const std::optional<double> index = scalar_value(node.input(1));
    if (!index || std::abs(*index + 0.5) > static_cast<double>(shape[axis])) return {};
    return Rows{element_count(shape, 0, axis), shape[axis], (static_cast<int64_t>(*index) + shape[axis]) % shape[axis]};
  }
  SliceRanges ranges = slice_ranges(node);
  const auto axis = static_cast<int>(std::ranges::mismatch(shape, ranges.counts).in1 - shape.begin());
  const Rows rows{element_count(shape, 0, axis), shape[axis], ranges.starts[axis], ranges.counts[axis]};
  const bool is_run = std::ranges::count(ranges.steps, 1) == rank_of(shape);
  return is_run && rows.cut(shape) == ranges.counts ? Need(rows) : Need();
}

bool is_product(Op op) { return is_one_of(op, {Op::Attention, Op::MatMul, Op::MatMulInteger, Op::PackedMatMul}); }
bool is_norm(Op op) { return is_one_of(op, {Op::LayerNorm, Op::RMSNorm}); }
bool is_reshape(Op op) { return is_one_of(op, {Op::Identity, Op::Reshape, Op::Squeeze, Op::Unsqueeze}); }

/// What each input must give for those rows of the result. Empty if the node cannot compute them alone.
std::vector<Need> needs_of_inputs(const Node& node, const Rows& rows) {
  const Op op = op_of(node);
  const Shape& shape = node.output().shape();
  const int axis = rows.axis_in(shape);
  const int rank = rank_of(shape);
  std::vector<Need> needs(input_indices(node).size());
  const auto broadcasts = [&](size_t input) {
    if (!node.input(input)) return;
    const Shape& own = node.input(input).shape();
    const int at = axis - rank + rank_of(own);
    if (at >= 0 && own[at] > 1) needs[input] = rows.moved(shape, own, at);
  };
  const auto is_single = [&](size_t input) {
    return !node.input(input) || element_count(node.input(input).shape()) == 1;
  };
  if (is_reshape(op)) {
    if (rows.axis_in(node.input(0).shape()) < 0) return {};
    needs[0] = rows;
  } else if (op == Op::Transpose) {
    needs[0] = rows.moved(shape, node.input(0).shape(), static_cast<int>(permutation_of(node)[axis]));
  } else if (elementwise_function(op) && op != Op::Quantize && op != Op::Dequantize) {
    for (size_t input = 0; input < needs.size(); ++input) broadcasts(input);
  } else if (op == Op::Quantize || op == Op::Dequantize) {
    const bool has_other_axis = node.input(1).shape().size() == 1 && normalize_axis(attr::axis(node), rank) != axis;
    if (!is_single(1) && !has_other_axis) return {};
    needs[0] = rows;
  } else if (is_norm(op) && axis < normalize_axis(attr::axis(node), rank)) {
    needs[0] = rows;
  } else if (op == Op::Attention && axis == rank - 2) {
    broadcasts(0);
    if (!needs[0]) return {};
    if (needs.size() > 3) broadcasts(3);
  } else if (is_product(op) && op != Op::Attention && axis < rank - 1 && rank_of(node.input(0).shape()) == rank &&
             (op == Op::PackedMatMul || (node.input(1).shape().size() == 2 && is_single(2)))) {
    needs[0] = rows;
  } else {
    return {};
  }
  return needs;
}

class RowNarrower {
 public:
  explicit RowNarrower(const Graph& graph) : graph_(graph), values_(value_count(graph)) {
    for (const Value& output : graph.outputs()) demand(output, {});
    const std::vector<Node> nodes = graph.nodes();
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) pass_back(*node);
    // Before the first product or norm, there is nothing to gain for the copies that this would add.
    for (const Node& node : nodes) {
      Facts& result = of(node.output());
      result.is_cut =
          !result.inputs.empty() &&
          (is_product(op_of(node)) || is_norm(op_of(node)) ||
           std::ranges::any_of(node.inputs(), [&](const Value& input) { return input && of(input).is_cut; }));
    }
  }

  Graph run() {
    if (std::ranges::none_of(values_, &Facts::is_cut)) return graph_;
    return rewrite_nodes(graph_, [&](const Node& node, Rewriter& rewriter) {
      Facts& result = of(node.output());
      if (!result.is_cut) {
        if (!rows_picked(node) || !of(node.input(0)).is_cut) return false;
        rewriter.replace(node.output(), reshape_to(of(node.input(0)).part, node.output().shape()));
        return true;
      }
      std::vector<Value> inputs = node.inputs();
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Need& need = result.inputs[i];
        inputs[i] = !need                  ? rewriter[inputs[i]]
                    : of(inputs[i]).is_cut ? of(inputs[i]).part
                                           : need->of(rewriter[inputs[i]]);
      }
      result.part = is_reshape(op_of(node)) ? reshape_to(inputs[0], result.need->cut(node.output().shape()))
                                            : add_op(op_of(node), inputs, node.attributes());
      return true;
    });
  }

 private:
  struct Facts {
    bool is_read = false, is_cut = false;
    Need need;                 ///< Set if all its readers want the same rows.
    std::vector<Need> inputs;  ///< Of its producer.
    Value part;                ///< Those rows, in the new graph. They have no name, since they are not the tensor.
  };

  Facts& of(const Value& value) { return values_[index_of(value)]; }

  void demand(const Value& value, const Need& need) {
    Facts& facts = of(value);
    facts.need = !facts.is_read || facts.need == need ? need : Need();
    facts.is_read = true;
  }

  void pass_back(const Node& node) {
    Facts& result = of(node.output());
    if (result.need && !node.output().constant()) result.inputs = needs_of_inputs(node, *result.need);
    const std::vector<Value> inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) demand(inputs[i], !result.inputs.empty() ? result.inputs[i] : i == 0 ? rows_picked(node) : Need());
    }
  }

  const Graph& graph_;
  std::vector<Facts> values_;
};

}  // namespace

Graph compute_only_needed_rows(const Graph& graph) {
  const auto picks_rows = [](const Node& node) {
    const Need rows = rows_picked(node);
    return rows && rows->outer * rows->length < element_count(node.input(0).shape());
  };
  return any_node(graph, picks_rows) ? RowNarrower(graph).run() : graph;
}

}  // namespace ingot
