#include "import/common/layers.h"

#include "base/error.h"
#include "passes/match.h"

namespace ingot::algebra {

Value folded(const Value& x) {
  const Node node = x.producer();
  if (x.constant() || !node || !definition(node).foldable) return x;
  std::vector<Tensor> inputs;
  for (const Value& input : node.inputs()) {
    if (input && !input.constant()) return x;
    inputs.push_back(input ? input.constant() : Tensor());
  }
  return x.graph().constant(evaluate(definition(node), node.attributes(), inputs)[0]);
}

bool is_all_zeros(Value x) {
  while (!x.constant() && x.producer() && is_one_of(op_of(x.producer()), {Op::Expand, Op::Slice}))
    x = x.producer().input(0);
  return is_filled_with(x, 0);
}

Value grid_sample(const Value& pictures, const Value& grid, const std::string& mode, const std::string& padding,
                  bool aligned) {
  const Value x = as_type(with_rank(pictures, rank_of(grid)), grid.dtype());
  const Attributes attributes = {
      {attr::mode, mode.starts_with("bi") ? mode.substr(2) : mode}, {attr::padding, padding}, {attr::aligned, aligned}};
  // The grid lists its coordinates innermost first, each from -1 to 1.
  const Value points = reshape_to(grid, {size_at(grid, 0), count_in(grid, 1, -1), ints_like(x, {rank_of(x) - 2})});
  const Value from_edge = reversed(points, 2) + 1;
  const Value lengths = cast(sizes_in(x, 2), grid.dtype());
  const Value positions = aligned ? from_edge / 2 * (lengths - 1) : (from_edge * lengths - 1) / 2;
  const Value samples = transpose(add_op(Op::Sample, {move_axis(x, 1, -1), positions}, attributes), {0, 2, 1});
  return as_type(reshape_to(samples, {sizes_in(x, 0, 2), sizes_in(grid, 1, -1)}), pictures.dtype());
}

Value depth_to_space(const Value& pictures, int64_t side, bool blocks_first) {
  const Value x = with_rank(pictures, 4);
  const Value block = ints_like(x, {side});
  const Value channels = size_at(x, 1) / (block * block);
  std::vector<Value> split = {size_at(x, 0), channels, block, block, sizes_in(x, 2)};
  if (blocks_first) std::swap(split[1], split[3]);
  const Value blocks = transpose(reshape_to(x, split), blocks_first ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3});
  return reshape_to(blocks, {size_at(x, 0), channels, size_at(x, 2) * block, size_at(x, 3) * block});
}

Value space_to_depth(const Value& pictures, int64_t side, bool blocks_first) {
  const Value x = with_rank(pictures, 4);
  const Value block = ints_like(x, {side});
  const Value rows = size_at(x, 2) / block;
  const Value columns = size_at(x, 3) / block;
  const Ints order = blocks_first ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  return reshape_to(transpose(reshape_to(x, {sizes_in(x, 0, 2), rows, block, columns, block}), order),
                    {size_at(x, 0), size_at(x, 1) * block * block, rows, columns});
}

Value rolled(const Value& x, int64_t axis, int64_t shift) {
  const Value size = size_at(x, axis);
  const Value cut = size - add_op(Op::Mod, {ints_like(x, {shift}), size});
  return concat({slice_between(x, axis, cut, ints_like(x, {kToEnd})), slice_between(x, axis, ints_like(x, {0}), cut)},
                axis);
}

Value with_entries(const Value& x, int64_t axis, const Value& indices, const Value& updates) {
  return move_axis(add_op(Op::ScatterND, {move_axis(x, axis, 0), unsqueeze(indices, {1}), move_axis(updates, axis, 0)}),
                   0, axis);
}

Value adaptive_pool(const Value& x, const Ints& sizes, Reduction kind) {
  const int64_t first = rank_of(x) - std::ssize(sizes);
  INGOT_CHECK(first >= 0 && !sizes.empty() && std::ranges::min(sizes) > 0, invalid_model, "cannot pool {} to {}",
              to_string(x.shape()), to_string(sizes));
  if (element_count(sizes) == 1) return reduce(x, kind, axes_from(x, first), true);
  Ints kernel = constant_ints(sizes_in(x, first), "the size of what is pooled");
  if (kernel == sizes) return x;
  if (first == 2 && std::ranges::equal(kernel, sizes, [](int64_t from, int64_t to) { return from % to == 0; })) {
    std::ranges::transform(kernel, sizes, kernel.begin(), std::divides());
    return kind == Reduction::max ? max_pool(x, kernel) : average_pool(x, kernel);
  }
  Value y = x;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t axis = first + static_cast<int64_t>(i);
    Values parts;
    for (int64_t at = 0; at < sizes[i]; ++at)
      parts.push_back(reduce(slice(y, axis, checked_multiply(at, kernel[i]) / sizes[i],
                                   ceil_div(checked_multiply(at + 1, kernel[i]), sizes[i])),
                             kind, {axis}, true));
    y = concat(parts, axis);
  }
  return y;
}

Value group_norm(const Value& x, int64_t groups, double epsilon) {
  return reshape_to(add_op(Op::LayerNorm, {reshape(x, {0, groups, -1})}, {{attr::axis, 2}, {attr::epsilon, epsilon}}),
                    {shape_of(x)});
}

Value rms_norm(const Value& x, const Ints& axes, double epsilon) {
  return x / sqrt(reduce(x * x, Reduction::mean, axes, true) + epsilon);
}

Value floor_divide(const Value& a, const Value& b) {
  const Value quotient = (a - add_op(Op::Mod, {a, b})) / b;
  return is_float(a.dtype()) ? add_op(Op::Round, {quotient}) : quotient;
}

Value any_or_all(const Value& x, bool all, const Ints& axes, bool keep_axes) {
  const Value flags = cast(as_type(x, DType::boolean), DType::float32);
  return less(scalar_like(flags, 0), reduce(flags, all ? Reduction::min : Reduction::max, axes, keep_axes));
}

Value split_heads(const Value& x, int64_t heads) {
  INGOT_CHECK(heads > 0, invalid_model, "the number of heads must be positive");
  const Value count = ints_like(x, {heads});
  return reshape_to(with_rank(x, 3), {sizes_in(x, 0, 2), count, size_at(x, 2) / count});
}

Value merge_heads(const Value& x) { return reshape_to(x, {sizes_in(x, 0, 2), count_in(x, 2)}); }

Value share_heads(const Value& x, const Value& like, int axis) {
  return repeat(x, axis, size_at(like, axis) / size_at(x, axis), true);
}

Value default_scale(const Value& queries) {
  return 1 / sqrt(as_scalar(as_type(size_at(queries, -1), queries.dtype())));
}

Value causal_mask(const Value& queries, const Value& keys, const Value& offset) {
  return at_most(indices_below(size_at(keys, -2)), plus(unsqueeze(indices_below(size_at(queries, -2)), {1}), offset));
}

Value scaled_attention(const Value& queries, const Value& keys, const Value& values, const Value& mask,
                       const Value& scale) {
  const Value scores = matmul(queries, move_axis(keys, -1, -2)) * (scale ? scale : default_scale(queries));
  if (!mask) return matmul(softmax(scores), values);
  const Value zero = scalar_like(scores, 0);
  const Value weights = softmax(scores + (mask.dtype() == DType::boolean ? keep_where(mask, zero, -kInfinity) : mask));
  return matmul(where(add_op(Op::IsNaN, {weights}), zero, weights), values);
}

Values RecurrentLayer::add(const Value& x, const Attributes& attributes) const {
  const Value rows = folded(reshape_to(input_weights, {count_in(input_weights, 0, 2), size_at(input_weights, 2)}));
  const Value shares = plus(matmul(x, folded(transpose(rows, {1, 0}))), bias ? folded(as_vector(bias)) : bias);
  const auto state = [](const Value& given) { return given && !is_all_zeros(given) ? given : Value(); };
  return add_node(x.graph(), Op::Recurrent,
                  {shares, folded(transpose(hidden_weights, {0, 2, 1})), state(hidden), state(memory), reset_bias,
                   peepholes, lengths},
                  attributes);
}

}  // namespace ingot::algebra
