// Recurrent layers, windows of attention, group norms, transforms and samples.
#include <fmt/core.h>

#include "cuda/case_parts.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

struct Cells {
  std::string cell;
  int64_t width = 0, batch = 1, directions = 1;
  Attributes attributes = {};
  bool has_extras = false;  ///< Ragged lengths, shared first states, and peepholes or a bias.
};

Build recurrent(const Cells& cells) {
  return [cells](Graph& graph) {
    constexpr int64_t kSteps = 5;
    const auto& [cell, width, batch, directions, given, has_extras] = cells;
    const int64_t gates = cell == "lstm" ? 4 : cell == "gru" ? 3 : 1;
    const Value x = graph.input("x", {kSteps, batch, 16});
    std::vector<Value> inputs = {matmul(x, weights({16, directions * gates * width}, 16)),
                                 graph.constant(weights({directions, width, gates * width}, width))};
    if (has_extras) {
      const bool is_lstm = cell == "lstm";
      inputs.insert(inputs.end(), {graph.input("hidden", {directions, 1, width}),
                                   is_lstm ? graph.input("memory", {directions, batch, width}) : Value(),
                                   is_lstm ? Value() : graph.constant(weights({directions, width})),
                                   is_lstm ? graph.constant(weights({directions, 3 * width})) : Value(),
                                   indices(x, {batch}, kSteps + 2)});
    }
    Attributes attributes = given;
    attributes.set(attr::cell, cell);
    if (directions == 2) attributes.set(attr::direction, "bidirectional");
    const std::vector<Value> results = add_op(Op::Recurrent, inputs, attributes).producer().outputs();
    for (size_t i = 1; i < results.size(); ++i) graph.output(results[i]);
    return matmul(results[0], weights({width, 8}, width));
  };
}

Value group_norm(const Value& x, int64_t groups) { return add_op(Op::GroupNorm, {x}, {{attr::groups, groups}}); }

Value sampled(const Value& x, const char* mode, const char* padding, bool aligned) {
  const int64_t axes = std::ssize(x.shape()) - 2;
  const Value places = x.graph().input(fmt::format("{} {}", mode, padding), {x.shape()[0], 90, axes}) * 14;
  return add_op(Op::Sample, {x, places}, {{attr::mode, mode}, {attr::padding, padding}, {attr::aligned, aligned}});
}

Value window_attention(const Value& x) {
  const Value packed = transpose(reshape(matmul(x, weights({32, 288}, 32)), {6, 49, 3, 3, 32}), {2, 0, 3, 1, 4});
  const auto part = [&](int64_t i) { return reshape(slice(packed, 0, i, i + 1), {6, 3, 49, 32}); };
  const Value scores = matmul(part(0) * 0.2, transpose(part(1), {0, 1, 3, 2})) + weights({3, 49, 49});
  const Value masked = reshape(reshape(scores, {2, 3, 3, 49, 49}) + weights({3, 1, 49, 49}), {6, 3, 49, 49});
  return matmul(reshape(transpose(matmul(softmax(masked), part(2)), {0, 2, 1, 3}), {6, 49, 96}), weights({96, 8}, 96));
}

/// `bias` gives what is added to a sample's score for a query and a key.
Build attention_of(const Shape& queries, int64_t keys, int64_t value_depth,
                   const std::function<float(int64_t sample, int64_t query, int64_t key)>& bias = {}) {
  return [=](Graph& graph) {
    const auto heads = [&](const char* name, int64_t length, int64_t depth) {
      return graph.input(name, {queries[0], queries[1], length, depth});
    };
    std::vector<Value> inputs = {graph.input("q", queries), heads("k", keys, queries[3]),
                                 heads("v", keys, value_depth)};
    if (bias) {
      Tensor mask(DType::float32, {queries[0], 1, queries[2], keys});
      for (int64_t i = 0; i < mask.size(); ++i)
        mask.values<float>()[i] = bias(i / keys / queries[2], i / keys % queries[2], i % keys);
      inputs.push_back(graph.constant(mask));
    }
    return add_op(Op::Attention, inputs, {{attr::scale, 4 / std::sqrt(double(queries[3]))}, {attr::zero_nan, true}});
  };
}

Value dense(const Value& x, int64_t outputs) {
  return matmul(x, weights({x.shape().back(), outputs}, x.shape().back())) + weights({outputs});
}

Value scaled_and_shifted(const Value& x) { return x * weights({x.shape().back()}) + weights({1, x.shape().back()}, 3); }

/// The second norm's result is a residual too.
Value two_norms(const Value& x) {
  const Value first = scaled_and_shifted(layer_norm(dense(x, 200) + 1));
  const Value second = scaled_and_shifted(layer_norm(dense(gather(first, indices(x, {61}, 50), 1), 136)));
  return dense(dense(relu(dense(second, 256)), 136) + second, 72);
}

/// As in BERT, each norm's result is a residual too. The second is added twice, so its shift cannot join a bias; and a
/// function reads the last.
Value post_norms(const Value& x) {
  const auto feed_forward = [](const Value& y) { return dense(tanh(dense(y, 264)), 200); };
  const Value first = scaled_and_shifted(layer_norm(dense(x, 200) + 2));
  const Value second = scaled_and_shifted(layer_norm(feed_forward(first) + first));
  const Value third = add_op(Op::RMSNorm, {relu(feed_forward(second) + second) + second}, {{attr::axis, -1}});
  const Value last = layer_norm(feed_forward(third) * third);
  return feed_forward(last) + softmax(last);
}

/// A Swin block's moves, around dense layers and a function that stands for attention within each window.
Value windowed(const Value& x, int64_t shift) {
  const auto rolled = [](Value y, int64_t by) {
    for (int64_t axis = 1; by > 0 && axis < 3; ++axis)
      y = concat({slice(y, axis, by, 12), slice(y, axis, 0, by)}, axis);
    return y;
  };
  const Ints turn = {0, 1, 3, 2, 4, 5};
  const Value normal = rolled(scaled_and_shifted(layer_norm(x)), shift);
  const Value windows = reshape(transpose(reshape(normal, {3, 3, 4, 3, 4, 40}), turn), {27, 16, 40});
  const Value mixed = dense(softmax(dense(windows, 72), 1) * 8, 40);
  const Value whole = reshape(transpose(reshape(mixed, {3, 3, 3, 4, 4, 40}), turn), {3, 12, 12, 40});
  return x + rolled(whole, (12 - shift) % 12);
}

/// The first gather takes each row once, and the second takes one twice.
Value picked_rows(const Value& x) {
  const Value shuffled = gather(dense(x, 24), ints_like(x, {3, -1, 0, 2, 1}), 1);
  return dense(gather(dense(tanh(shuffled), 80), ints_like(x, {1, 1, 0, 2, 4}), 1), 72);
}

/// The ends of two bottlenecks, each with the start of the next.
Value bottlenecks(const Value& x) {
  const Value wide = relu(layer(relu(layer(x, 64, {1, 1})), 256, {1, 1}) + layer(x, 256, {3, 3}, {.pads = {1}}));
  const Value narrow = relu(layer(relu(layer(wide, 64, {1, 1})), 64, {3, 3}, {.pads = {1}}));
  const Value sum = relu(layer(narrow, 256, {1, 1}) + wide);
  x.graph().output("skip", layer(sum, 8, {1, 1}, {.strides = {2}}));
  return layer(relu(layer(sum, 120, {1, 1})), 8, {3, 3});
}

Value narrow_mlp(const Value& x) {
  const Value rows = dense(x, 96) + 1;
  return dense(softmax(rows + dense(add_op(Op::Gelu, {dense(scaled_and_shifted(layer_norm(rows)), 384)}), 96)) * 30, 8);
}

/// A Concat of narrow parts for a convolution of one tap, and one with an enlarged part for a strided convolution.
Value narrow_pieces(const Value& x) {
  const auto silu = [](const Value& y) { return y * sigmoid(y); };
  const Value wide = silu(layer(x, 32, {3, 3}, {.pads = {1}}));
  const Value narrow = silu(layer(slice(wide, 1, 16, 32), 16, {3, 3}, {.pads = {1}}));
  const Value mixed = silu(layer(concat({wide, narrow}, 1), 48, {1, 1}));
  const Value small = silu(layer(mixed, 16, {3, 3}, {{2, 4}, {1}}));
  const Value enlarged =
      add_op(Op::Resize, {small, x.graph().constant(Tensor::of<float>({4}, {1, 1, 2, 4}))}, {{attr::mode, "nearest"}});
  return layer(concat({mixed, enlarged}, 1), 24, {3, 3}, {{1, 2}, {1}});
}

Value thin_heads(const Value& x) {
  const Value wide = relu(layer(x, 256, {1, 1}));
  x.graph().output("deep", sigmoid(layer(wide, 3, {1, 1})));
  x.graph().output("pitched", layer(slice(wide, 1, 8, 48), 4, {1, 1}) + slice(x, 1, 0, 4));
  return dense(transpose(layer(x, 8, {1, 1}), {0, 2, 3, 1}), 2);
}

/// Rows whose elements are all 30 and more, and all alike in every other row. Each is exact in FP16.
Value level_rows(const Value& x) {
  const Value spread = add_op(Op::Round, {x * 8}) * add_op(Op::Ceil, {x.graph().input("rows", {70, 1})}) / 4;
  return dense(add_op(Op::LayerNorm, {spread + 30}, {{attr::axis, -1}, {attr::epsilon, 1e-12}}), 96);
}

/// Five pools in a row, and near misses after them: one off its middle, and an average.
Value pool_pyramid(const Value& x) {
  std::vector<Value> levels = {x};
  for (const int64_t reach : {2, 0, 1, 3, 1})
    levels.push_back(max_pool(levels.back(), {3, 2 * reach + 1}, {.strides = {1}, .pads = {1, reach}}));
  levels.push_back(max_pool(levels.back(), {3, 3}, {.strides = {1}, .pads = {0, 1, 2, 1}}));
  levels.push_back(average_pool(levels.back(), {3, 3}, {.strides = {1}, .pads = {1}}));
  return concat(levels, 1);
}

/// Parts of several kinds, which are joined, mapped and turned on their way to the outputs.
Value detector_head(const Value& x) {
  const auto levels = [&](int64_t channels) {
    const Value fine = layer(x, channels, {1, 1});
    const Value coarse = layer(x, channels, {3, 3}, {.strides = {2}, .pads = {1}});
    return concat({reshape(fine, {3, channels, -1}), reshape(coarse, {3, channels, -1})}, 2);
  };
  const Value sides = softmax(transpose(reshape(levels(64), {3, 4, 16, -1}), {0, 2, 1, 3}), 1);
  x.graph().output("sides", layer(sides, 1, {1, 1}));
  x.graph().output("odd", concat({levels(5), relu(levels(3)) * 2}, 1));
  return sigmoid(levels(24));
}

Value stacked_embeddings(const Value& x) {
  const Value columns = indices(x, {37, 4}, 50);
  std::vector<Value> parts = {unsqueeze(dense(x, 32), {1})};
  for (int64_t i = 0; i < 4; ++i) {
    const Value column = gather(columns, constant(x, Tensor::scalar(3 - i)), 1);
    parts.push_back(unsqueeze(gather(constant(x, weights({50 + i, 32})), column), {1}));
  }
  const Value features = concat(parts, 1);
  return dense(flatten(matmul(features, transpose(features, {0, 2, 1}))), 80);
}

Build volume(int64_t channels, int64_t outputs, const Ints& kernel, const ConvOptions& options) {
  return on({2, 8, 7, 6, 34}, [=](const Value& x) {
    return layer(relu(layer(relu(layer(x, channels, {1, 1, 1})), outputs, kernel, options)), 8, {1, 1, 1});
  });
}

Value upsampled_beside(const Value& x) {
  const Value skip = layer(x, 32, {1, 1, 1});
  const Value coarse = layer(skip, 40, {2, 2, 2}, {.strides = {2}});
  const Value fine = add_op(Op::ConvTranspose, {coarse, constant(x, weights({40, 16, 2, 2, 2}, 40))},
                            {{attr::strides, Ints{2, 2, 2}}});
  return layer(concat({fine, skip}, 1), 3, {1, 1, 1});
}

/// Turns pairs that lie `run` columns apart, as rotary embeddings do.
Value rotated(const Value& x, int64_t run) {
  const Shape& shape = x.shape();
  const auto columns = [&](int64_t first, int64_t end, int64_t step) {
    return add_op(Op::Slice, {x, ints_like(x, {first}), ints_like(x, {end}), ints_like(x, {3}), ints_like(x, {step})});
  };
  const auto negated = [](const Value& y) { return add_op(Op::Neg, {y}); };
  const Value turned =
      run > 1
          ? concat({negated(columns(run, 2 * run, 1)), columns(0, run, 1)}, 3)
          : reshape(
                concat({unsqueeze(negated(columns(1, shape[3], 2)), {4}), unsqueeze(columns(0, shape[3], 2), {4})}, 4),
                shape);
  return x * weights({shape[2], shape[3]}) + turned * weights({1, shape[2], shape[3]}, 2);
}

Value heads_of(const Value& x, int64_t heads, int64_t depth) {
  return transpose(reshape(dense(x, heads * depth), {x.shape()[0], x.shape()[1], heads, depth}), {0, 2, 1, 3});
}

Value joined_heads(const Value& heads) {
  return dense(reshape(transpose(heads, {0, 2, 1, 3}), {heads.shape()[0], heads.shape()[2], -1}), 8);
}

/// As in a decoder: three heads of queries share each one of keys, and a mask replaces scores.
Value shared_rotary_heads(const Value& x) {
  const auto repeated = [&](const Value& heads) {
    return reshape(add_op(Op::Expand, {unsqueeze(heads, {2}), ints_like(x, {3, 2, 3, 77, 48})}), {3, 6, 77, 48});
  };
  const Value keys = repeated(rotated(heads_of(x, 2, 48), 24));
  const Value scores = matmul(rotated(heads_of(x, 6, 48), 24), transpose(keys, {0, 1, 3, 2})) * 0.1;
  const Value hidden = add_op(Op::Or, {x.graph().input("keys", {3, 1, 1, 77}, DType::boolean),
                                       x.graph().input("queries", {77, 1}, DType::boolean)});
  const Value masked = add_op(Op::Where, {hidden, scalar_like(x, -1e4), scores});
  return joined_heads(matmul(softmax(masked), repeated(heads_of(tanh(x), 2, 48))));
}

/// As in a vision transformer: the first token is not turned, and neighbours are pairs.
Value interleaved_rotary(const Value& x) {
  const Value packed = heads_of(x, 6, 32);
  const auto part = [&](int64_t i) {
    const Value heads = slice(packed, 1, 2 * i, 2 * i + 2);
    return i == 2 ? heads : concat({slice(heads, 2, 0, 1), rotated(slice(heads, 2, 1, 50), 1)}, 2);
  };
  return joined_heads(matmul(softmax(matmul(part(0), transpose(part(1), {0, 1, 3, 2})) * 0.2), part(2)));
}

/// Halves that no vector divides, and near misses: a half of another tensor, halves that overlap, and the other sign.
Value odd_turns(const Value& x) {
  const Value heads = heads_of(x, 3, 10);
  const auto low = [](const Value& y) { return slice(y, 3, 0, 5); };
  const auto turned = [](const Value& b, const Value& a) { return tanh(concat({add_op(Op::Neg, {b}), a}, 3)); };
  return joined_heads(rotated(heads, 5) * turned(slice(heads, 3, 5, 10), low(sigmoid(heads))) +
                      turned(slice(heads, 3, 4, 9), low(heads)) * turned(low(heads), slice(heads, 3, 5, 10)));
}

Value sliced_operands(const Value& x) {
  const Value y = dense(x, 24);
  const Value backwards =
      add_op(Op::Slice, {y, ints_like(x, {-1}), ints_like(x, {-99}), ints_like(x, {1}), ints_like(x, {-2})});
  const Value first = add_op(Op::Expand, {slice(y, 1, 0, 1), ints_like(x, {3, 7, 24})});
  return dense(tanh(slice(y, 1, 2, 9) * backwards), 8) + dense(slice(concat({first, backwards}, 2), 2, 3, 40), 8) +
         dense(relu(slice(slice(y, 1, 1, 8), 2, 3, 14)), 8);
}

/// As in DeBERTa: a bias is picked from the products of queries and keys with each distance's embedding.
Value relative_positions(const Value& x) {
  const int64_t n = x.shape()[1];
  Tensor distances(DType::int64, {6, n, n});
  for (int64_t i = 0; i < distances.size(); ++i) distances.values<int64_t>()[i] = (i / n % n - i % n) / 4;
  const auto heads = [&](const Value& y) { return reshape(heads_of(y, 3, 16), {6, n, 16}); };
  const auto picked = [&](const Value& y) {
    return add_op(Op::GatherElements, {matmul(y, weights({6, 16, 40}, 64)), constant(x, distances)},
                  {{attr::axis, -1}});
  };
  const Value queries = heads(x);
  const Value keys = heads(tanh(x));
  const Value scores =
      matmul(queries, transpose(keys, {0, 2, 1})) * 0.25 + (picked(queries) + transpose(picked(keys), {0, 2, 1}));
  const Value masked =
      add_op(Op::Where, {x.graph().input("hidden", {2, 1, n, n}, DType::boolean),
                         scalar_like(x, std::numeric_limits<float>::lowest()), reshape(scores, {2, 3, n, n})});
  return joined_heads(reshape(matmul(reshape(softmax(masked), {6, n, n}), heads(relu(x))), {2, 3, n, 16}));
}

float padding(int64_t sample, int64_t /*query*/, int64_t key) {
  constexpr int64_t kSpans[][2] = {{0, 131}, {141, 300}, {0, 0}, {3, 5}};
  return key >= kSpans[sample][0] && key < kSpans[sample][1] ? 0 : std::numeric_limits<float>::lowest();
}

/// Scores that climb by less than would move their centre in one tile of keys, by more, and that fall.
float slopes(int64_t sample, int64_t query, int64_t key) {
  constexpr float kSteps[] = {0.02F, 0.06F, 0.3F, -0.1F};
  return query % 3 == 0 ? 0 : kSteps[sample] * static_cast<float>(key);
}

/// The second sample's queries see nothing from the middle on.
float sliding_window(int64_t sample, int64_t query, int64_t key) {
  return key <= query && key > query - 150 && sample * query < 190 ? 0 : -INFINITY;
}

/// Hidden keys among the visible ones, and a slope on some.
float holes(int64_t /*sample*/, int64_t query, int64_t key) {
  return key == 70 || key > 270 ? -1e9F : key > 200 ? static_cast<float>(query - key) / 50 : 0;
}

}  // namespace

Builds float_composites() {
  return {
      {"detector_head", on({3, 16, 10, 12}, detector_head)},
      {"stacked_embeddings", on({37, 13}, stacked_embeddings)},
      {"upsampled_beside", on({2, 8, 6, 6, 10}, upsampled_beside)},
      {"narrow_volume", volume(16, 32, {3, 3, 3}, {.pads = {1}})},
      {"wide_volume", volume(64, 64, {3, 3, 3}, {.pads = {1}})},
      {"deep_first_volume", on({2, 3, 6, 20, 24},
                               [](const Value& x) {
                                 return layer(x, 8, {5, 3, 3}, {.pads = {2, 1, 1, 2, 1, 1}});
                               })},
      {"joints", inside({2, 48, 9, 25},
                        [](const Value& x) {
                          return matmul(
                              reshape(transpose(reshape(x, {2, 3, 16, 9, 25}), {0, 2, 3, 1, 4}), {2, 16, 9, 75}),
                              weights({75, 25}, 75));
                        })},
      {"depthwise_volume", volume(24, 24, {3, 3, 3}, {.pads = {1}, .groups = 24})},
      {"strided_depthwise_volume",
       volume(54, 54, {3, 5, 3}, {.strides = {2}, .pads = {2, 0, 1, 1, 0, 1}, .dilations = {2, 1, 1}, .groups = 54})},
      {"depthwise_input_volume", on({2, 16, 5, 9, 12},
                                    [](const Value& x) {
                                      return layer(x, 16, {3, 3, 3}, {.pads = {1}, .groups = 16});
                                    })},
      {"bags",
       on({5, 30, 24},
          [](const Value& x) {
            const Value rows = pad(matmul(x, weights({24, 16}, 24)), {0, 0, 0}, {0, 2, 0});
            x.graph().output(reduce(gather(rows, constant(x, ints_tensor({31, 0, 7, -1, 30, 29}).reshaped({3, 2})), 1),
                                    Reduction::max, {2}));
            x.graph().output(reduce(gather(x, constant(x, ints_tensor({4, -2, 0})), 0), Reduction::mean, {0, 2}));
            const Value table = constant(x, weights({90, 18}));
            return matmul(reduce(gather(table, indices(x, {3, 2000}, 90)), Reduction::mean, {1}), weights({18, 8}, 18));
          })},
      {"volume_shortcut", volume(64, 128, {1, 1, 1}, {.strides = {2}})},
      {"volume_of_single_slices", volume(32, 24, {1, 3, 3}, {.strides = {3, 1, 1}, .pads = {1}})},
      {"transposed_volume", on({2, 8, 4, 6, 9},
                               [](const Value& x) {
                                 const Value wide = relu(layer(x, 32, {1, 1, 1}));
                                 return conv_transpose(wide, weights({32, 16, 3, 3, 3}, 108), weights({16}), {{2}});
                               })},
      {"strided_volume",
       volume(32, 72, {3, 1, 3}, {.strides = {2}, .pads = {2, 0, 1, 1, 0, 1}, .dilations = {2, 1, 1}})},
      {"patches", on({2, 3, 45, 70},
                     [](const Value& x) {
                       return layer(layer(x, 72, {14, 14}, {.strides = {14}}), 8, {1, 1});
                     })},
      {"padded_patches", on({2, 5, 31, 47},
                            [](const Value& x) {
                              return layer(x, 24, {7, 10}, {.strides = {9, 10}, .pads = {2, 3, 1, 4}});
                            })},
      {"class_token",
       on({3, 3, 48, 80},
          [](const Value& x) {
            const Value patches = transpose(reshape(layer(x, 64, {16, 16}, {.strides = {16}}), {3, 64, 15}), {0, 2, 1});
            const Value tokens = concat({constant(x, weights({3, 1, 64})), patches}, 1) + weights({1, 16, 64});
            const auto heads = [&] {
              return transpose(reshape(matmul(layer_norm(tokens), weights({64, 64}, 64)), {3, 16, 2, 32}),
                               {0, 2, 1, 3});
            };
            const Value mixed =
                transpose(add_op(Op::Attention, {heads(), heads(), heads()}, {{attr::scale, 0.2}}), {0, 2, 1, 3});
            return slice(tokens + matmul(reshape(mixed, {3, 16, 64}), weights({64, 64}, 64)), 1, 0, 1);
          })},
      {"large_depthwise", inside({2, 24, 15, 16},
                                 [](const Value& x) {
                                   return layer(x, 24, {7, 7}, {.pads = {3}, .groups = 24}) + x;
                                 })},
      {"long_depthwise",
       inside({2, 24, 1, 131},
              [](const Value& x) {
                const Value y = layer(x, 24, {1, 75}, {.pads = {0, 37, 0, 37}, .groups = 24}) + x;
                const Value z = layer(y, 24, {1, 33}, {.strides = {1, 2}, .groups = 24});
                return layer(z, 24, {1, 3}, {.pads = {0, 32, 0, 0}, .dilations = {1, 16}, .groups = 24});
              })},
      {"broad_depthwise", inside({2, 10, 23, 29},
                                 [](const Value& x) {
                                   const Value y = layer(x, 10, {9, 9}, {.pads = {4}, .groups = 10});
                                   const Value z = layer(y, 10, {3, 3}, {.pads = {3}, .dilations = {3}, .groups = 10});
                                   return layer(z, 10, {21, 1}, {.pads = {10, 0, 10, 0}, .groups = 10});
                                 })},
      {"shared_rotary_heads", on({3, 77, 24}, shared_rotary_heads)},
      {"interleaved_rotary", on({3, 50, 24}, interleaved_rotary)},
      {"relative_positions", on({2, 70, 24}, relative_positions)},
      {"aligned_positions", on({2, 72, 24}, relative_positions)},
      {"odd_turns", on({2, 9, 16}, odd_turns)},
      {"sliced_operands", on({3, 13, 16}, sliced_operands)},
      {"odd_heads",
       on({2, 70, 24},
          [](const Value& x) {
            const Value scores = matmul(heads_of(x, 3, 26), transpose(heads_of(tanh(x), 3, 26), {0, 1, 3, 2}));
            return joined_heads(matmul(softmax(scores * 0.2), heads_of(relu(x), 3, 12)));
          })},
      {"prime_groups",
       inside({2, 56, 9, 11},
              [](const Value& x) {
                const Value wide = layer(relu(layer(x, 264, {1, 1})), 264, {3, 3}, {.pads = {1}, .groups = 11});
                return layer(layer(wide, 152, {1, 1}), 304, {3, 3}, {.strides = {2}, .groups = 19});
              })},
      {"pool_pyramid", inside({3, 48, 23, 27}, pool_pyramid)},
      {"post_norms", on({3, 150, 24}, post_norms)},
      {"two_norms", on({3, 50, 24}, two_norms)},
      {"windows",
       on({3, 12, 12, 24}, [](const Value& x) { return dense(windowed(windowed(dense(x, 40), 0), 2), 72); })},
      {"picked_rows", on({30, 5, 16}, picked_rows)},
      {"bottlenecks", on({3, 8, 31, 29}, bottlenecks)},
      {"narrow_mlp", on({5, 701, 16}, narrow_mlp)},
      {"decoder_step", on({3, 1, 40},
                          [](const Value& x) {
                            const Value y = dense(x, 300);
                            return y + dense(relu(dense(layer_norm(y), 4403)), 300);
                          })},
      {"eight_channels", inside({2, 8, 21, 19},
                                [](const Value& x) {
                                  return layer(x, 24, {3, 3}, {.strides = {2}, .pads = {1}});
                                })},
      {"thin_heads", on({3, 16, 37, 29}, thin_heads)},
      {"narrow_residual", inside({2, 16, 70, 53},
                                 [](const Value& x) {
                                   return x + relu(layer(x, 16, {3, 3}, {.pads = {1}}));
                                 })},
      {"narrow_stem", on({2, 3, 41, 37},
                         [](const Value& x) {
                           return layer(relu(layer(x, 12, {3, 3}, {{2}, {1}})), 8, {3, 3});
                         })},
      {"narrow_pieces", on({3, 3, 40, 56}, narrow_pieces)},
      {"halving_stem", on({2, 4, 61, 139},
                          [](const Value& x) {
                            const Value y = layer(x, 40, {4, 3}, {{2}, {2, 0, 1, 1}});
                            return y * sigmoid(y);
                          })},
      {"scaled_norm", on({71, 24},
                         [](const Value& x) {
                           const Value y = dense(x, 600);
                           return dense(tanh(scaled_and_shifted(layer_norm(y)) + y), 8);
                         })},
      {"level_rows", on({70, 384}, level_rows)},
      {"narrow_norms",
       on({300, 16},
          [](const Value& x) {
            const Value y = dense(add_op(Op::RMSNorm, {dense(x, 12)}, {{attr::axis, -1}}) * weights({12}), 72);
            return dense(layer_norm(dense(y * y, 32)), 80);
          })},
      {"long_attention", attention_of({1, 5, 200, 64}, 700, 64)},
      {"padded_attention", attention_of({4, 2, 70, 64}, 300, 64, padding)},
      {"climbing_attention", attention_of({4, 1, 70, 32}, 700, 32, slopes)},
      {"sliding_attention", attention_of({2, 1, 401, 32}, 401, 32, sliding_window)},
      {"holed_attention", attention_of({1, 2, 130, 40}, 334, 72, holes)},
      {"deep_attention", attention_of({1, 2, 140, 128}, 290, 128, holes)},
      {"deepest_attention", attention_of({1, 2, 70, 256}, 150, 256)},
      {"uneven_attention", attention_of({2, 2, 1, 192}, 129, 96)},
      {"lstm", recurrent({"lstm", 256, 3, 2})},
      {"ragged_lstm", recurrent({"lstm", 75, 11, 2, {{attr::max, 0.9}}, true})},
      {"coupled_lstm", recurrent({"lstm", 9, 1, 1, {{attr::coupled, 1}, {attr::permutation, Ints{2, 0, 3, 1}}}})},
      {"narrow_ragged_gru", recurrent({"gru", 33, 19, 2, {{attr::reset_last, 1}}, true})},
      {"full_lstm", recurrent({"lstm", 512})},
      {"ragged_gru", recurrent({"gru", 130, 9, 1, {{attr::reset_last, 1}, {attr::direction, "reverse"}}, true})},
      {"gru_that_resets_first", recurrent({"gru", 100, 2, 2})},
      {"many_wide_grus", recurrent({"gru", 520, 150, 1, {{attr::reset_last, 1}}, true})},
      {"wide_rnn", recurrent({"rnn", 1203, 3, 2})},
      {"wide_gru", recurrent({"gru", 777, 9, 2})},
      {"wide_ragged_lstm", recurrent({"lstm", 610, 99, 2, {}, true})},
      {"broad_lstm", recurrent({"lstm", 760, 3})},
      {"leaky_rnn",
       recurrent({"rnn", 64, 17, 1, {{attr::activations, "leakyrelu"}, {attr::alphas, Attributes::Reals{0.3}}}})},
      {"window_attention", on({6, 49, 32}, window_attention)},
      {"instance_norm", inside({2, 24, 61, 47}, [](const Value& x) { return relu(group_norm(x, 24)) + x; })},
      {"summed_norms", on({3, 2, 51, 45},
                          [](const Value& x) {
                            const Value first = relu(group_norm(layer(x, 24, {3, 3}, {.pads = {1}}), 24));
                            const Value second = group_norm(layer(first, 32, {3, 3}) + 3, 4);
                            return layer(group_norm(layer(second, 56, {3, 3}, {.strides = {2}}), 7), 8, {1, 1});
                          })},
      {"wide_group_norm", inside({3, 330, 9, 5}, [](const Value& x) { return group_norm(x, 2); })},
      {"one_group_norm", inside({2, 512, 1, 301}, [](const Value& x) { return group_norm(x + 5, 1); })},
      {"bundled_group_norm", inside({2, 288, 17, 19}, [](const Value& x) { return group_norm(x, 3); })},
      {"softmax_over_time", on({2, 301, 21}, [](const Value& x) { return softmax(x * 4, 1) * 50; })},
      {"wide_regions", on({2, 192, 9, 11},
                          [](const Value& x) {
                            const Value boxes = x.graph().input("boxes", {5, 4}) * 7 + 5;
                            return add_op(Op::RoiAlign, {x, boxes, add_op(Op::Abs, {indices(x, {5}, 2)})},
                                          {{attr::size, Ints{3, 5}}, {attr::samples, 2}});
                          })},
      {"regions", inside({2, 24, 30, 41},
                         [](const Value& x) {
                           // FP16 could not tell these places apart.
                           const Value boxes = x.graph().input("boxes", {7, 4}) * 30 + 4000;
                           const Value pictures = add_op(Op::Abs, {indices(x, {7}, 2)});
                           return add_op(Op::RoiAlign,
                                         {x, concat({boxes, boxes + 1}, 0) - 3980, concat({pictures, pictures}, 0)},
                                         {{attr::size, Ints{3, 2}}});
                         })},
  };
}

Builds other_composites() {
  const auto transforms = [](const Ints& lengths, int64_t axis, const Attributes& attributes) {
    return [=](const Value& x) {
      for (const int64_t length : lengths)
        x.graph().output(add_op(Op::DFT, {x, ints_like(x, {length}), ints_like(x, {axis})}, attributes));
      return Value();
    };
  };
  return {
      {"distant_group_norm",
       on({1, 70, 90, 6},
          [](const Value& x) {
            return add_op(Op::GroupNorm, {x * 40 + 3000}, {{attr::groups, 3}, {attr::channels_last, 1}});
          })},
      {"transforms",
       on({7, 400, 2}, transforms({2, 3, 7, 8, 16, 30, 154, 251, 400, 512, 2039, 2187, 4096, 4200}, 1, {}))},
      {"real_transforms", on({2, 60, 9, 1}, transforms({59, 64, 67, 1000}, 1, {{attr::one_sided, 1}}))},
      {"transforms_to_real",
       on({5, 33, 2}, transforms({45, 64, 134, 8192}, 1, {{attr::one_sided, 1}, {attr::inverse, 1}}))},
      {"long_transforms", on({2, 9000, 3, 1}, transforms({8820, 65536}, 1, {{attr::one_sided, 1}}))},
      {"spectrogram", on({2, 3000, 1},
                         [](const Value& x) {
                           return add_op(Op::STFT, {x, ints_like(x, {160}), constant(x, weights({400}))});
                         })},
      {"samples", on({2, 9, 11, 12},
                     [](const Value& x) {
                       return sampled(x, "cubic", "reflection", false) + sampled(x, "cubic", "zeros", true) +
                              sampled(x, "linear", "reflection", true) + sampled(x, "nearest", "border", false);
                     })},
      {"warped_picture",
       on({2, 3, 11, 12},
          [](const Value& x) {
            const Value places = add_op(Op::Slice, {x.graph().input("grid", {2, 90, 2}), ints_like(x, {1}),
                                                    ints_like(x, {-3}), ints_like(x, {2}), ints_like(x, {-1})});
            return transpose(add_op(Op::Sample, {transpose(x, {0, 2, 3, 1}), places * 6 + 5}), {0, 2, 1});
          })},
      {"odd_transposition", on({2, 35, 37, 24},
                               [](const Value& x) {
                                 return transpose(x, {0, 3, 1, 2});
                               })},
      {"long_reductions", on({2, 9000, 24},
                             [](const Value& x) {
                               x.graph().output(reduce(x, Reduction::mean, {1}));
                               x.graph().output(reduce(cast(x * 99, DType::int64), Reduction::sum, {1, 2}));
                               return reduce(x, Reduction::min, {0, 1, 2});
                             })},
      {"long_integer_lanes", on({2, 4100},
                                [](const Value& x) {
                                  const Value tied = cast(x * 300, DType::int64);
                                  x.graph().output(top_k(tied, 9).indices);
                                  return top_k(tied, 4100, 1, false).indices;
                                })},
      {"double_products", on(
                              {3, 1, 13, 70},
                              [](const Value& x) {
                                x.graph().output(matmul(x, x.graph().input("vector", {70}, DType::float64)));
                                return matmul(x, x.graph().input("b", {2, 70, 5}, DType::float64));
                              },
                              DType::float64)},
      {"running_sums", on({2500, 3, 70},
                          [](const Value& x) {
                            for (const int64_t axis : {0, 2})
                              x.graph().output(add_op(Op::CumSum, {x, ints_like(x, {axis})}, {{attr::reverse, 1}}));
                            const Value counts = cast(slice(x, 2, 0, 1) * 99, DType::int64);
                            return add_op(Op::CumSum, {counts, ints_like(x, {0})}, {{attr::exclusive, 1}});
                          })},
  };
}

}  // namespace ingot::test
