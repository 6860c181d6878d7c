// Convolutions and matrix products, with all that is fused into them.
#include <cmath>
#include <limits>

#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Value attention(Graph& graph, int64_t depth, bool masked) {
  const Value x = graph.input("x", {2, 77, 48});
  const auto heads = [&](int64_t seed) {
    return transpose(reshape(matmul(x, random_tensor({48, 3 * depth}, seed, DType::float32, 0.25)), {2, 77, 3, depth}),
                     {0, 2, 1, 3});
  };
  Value scores = matmul(heads(1), transpose(heads(2), {0, 1, 3, 2})) * 0.3;
  if (masked) {
    // Some keys are masked out for all queries, and all keys for some queries, which then get zeros.
    const auto flags = [&](const std::string& name, const Shape& shape) {
      return cast(graph.input(name, shape, DType::boolean), DType::float32);
    };
    scores = scores + (flags("keys", {2, 1, 1, 77}) * -3e38 + log(flags("queries", {77, 1})));
  }
  Value shares = softmax(scores);
  if (masked) shares = add_op(Op::Where, {add_op(Op::IsNaN, {shares}), scalar_like(shares, 0), shares});
  return matmul(reshape(transpose(matmul(shares, heads(3)), {0, 2, 1, 3}), {2, 77, 3 * depth}),
                weights({3 * depth, 16}, 3 * depth));
}

/// Adds the product of `factors` to all the scores of about half of the rows, and something for each of `keys`.
Build masked_rows(const Shape& rows, const std::vector<double>& factors, int64_t keys = 1, int64_t depth = 32) {
  return [=](Graph& graph) {
    const Value scores = matmul(graph.input("q", {2, 3, 77, depth}), graph.input("k", {2, 3, depth, 70})) * 0.3;
    Value mask = add_op(Op::Ceil, {graph.input("rows", rows)});
    for (const double factor : factors) mask = std::isinf(factor) ? log(mask) : mask * factor;
    if (keys > 1) mask = mask + graph.input("keys", {keys});
    return matmul(softmax(scores + mask), graph.input("v", {2, 3, 70, depth}));
  };
}

}  // namespace

Builds float_products() {
  return {
      {"pointwise", inside({3, 72, 13, 11},
                           [](const Value& x) {
                             return relu(layer(x, 256, {1, 1}));
                           })},
      {"residual", inside({5, 128, 30, 29},
                          [](const Value& x) {
                            return relu(layer(relu(layer(x, 32, {1, 1})), 128, {3, 3}, {.pads = {1}}) + x);
                          })},
      {"projected_residuals",
       inside(
           {2, 16, 15, 22},
           [](const Value& x) {
             const Value y = relu(layer(relu(layer(x, 16, {3, 3}, {.pads = {1}})), 64, {1, 1}) + layer(x, 64, {1, 1}));
             const Value inner = layer(y, 24, {3, 3}, {.strides = {2, 3}, .pads = {1}});
             return layer(inner, 96, {1, 1}) + conv(y, weights({96, 64, 1, 1}, 64), {}, {.strides = {2, 3}});
           })},
      {"deep", inside({1, 256, 7, 7},
                      [](const Value& x) {
                        return layer(x, 192, {3, 3}, {.pads = {1}});
                      })},
      {"many_tiles", inside({9, 16, 97, 90},
                            [](const Value& x) {
                              return layer(x, 64, {1, 2});
                            })},
      {"long_tail", inside({1, 256, 131, 130},
                           [](const Value& x) {
                             return layer(x, 256, {1, 3});
                           })},
      {"sliding", inside({3, 128, 9, 37},
                         [](const Value& x) {
                           return relu(layer(x, 256, {3, 3}, {.pads = {1}}));
                         })},
      {"sliding_residual", inside({2, 64, 7, 69},
                                  [](const Value& x) {
                                    return layer(x, 64, {2, 5}, {.pads = {1, 3, 0, 1}}) + x;
                                  })},
      {"sliding_strided", inside({3, 64, 11, 42},
                                 [](const Value& x) {
                                   return layer(x, 128, {1, 4}, {{2}, {0, 1}});
                                 })},
      {"sliding_pooled", inside({3, 64, 9, 37},
                                [](const Value& x) {
                                  return max_pool(layer(x, 256, {3, 3}, {.pads = {1}}), {2}, {.ceil_mode = true});
                                })},
      {"sliding_short_rows", inside({2, 32, 6, 33},
                                    [](const Value& x) {
                                      return layer(layer(x, 16, {5, 5}, {.pads = {2}}), 24, {2, 5}, {{1, 2}, {0, 2}});
                                    })},
      {"sliding_volume",
       on({2, 16, 5, 6, 14},
          [](const Value& x) {
            const Value first = layer(relu(layer(x, 32, {1, 1, 1})), 16, {3, 3, 5}, {.pads = {1, 1, 2}});
            return layer(relu(first), 24, {3, 3, 3}, {.pads = {1}});
          })},
      {"volume_of_chunks", on({2, 16, 5, 11, 13},
                              [](const Value& x) {
                                const Value wider = layer(relu(layer(x, 8, {1, 1, 1})), 24, {3, 3, 3}, {.pads = {1}});
                                return layer(relu(wider), 8, {3, 3, 2}, {{2}, {1}});
                              })},
      {"odd_columns", on({3, 70, 520},
                         [](const Value& x) {
                           const Value even = matmul(x, weights({520, 154}, 520)) + constant(x, weights({154}));
                           const Value odd = relu(matmul(relu(even), weights({154, 83}, 154)));
                           return matmul(matmul(odd, weights({83, 154}, 83)) + even, weights({154, 301}, 154));
                         })},
      {"odd_columns_of_activations", on({5, 600, 40},
                                        [](const Value& x) {
                                          const Value keys = transpose(slice(x, 1, 0, 197), {0, 2, 1});
                                          return matmul(x, keys) * 0.1;
                                        })},
      {"causal_odd_channels", on({3, 11, 70},
                                 [](const Value& x) {
                                   const Value first = layer(x, 50, {1});
                                   const auto causal = [](const Value& y, int64_t step) {
                                     return relu(
                                         slice(layer(y, 50, {3}, {.pads = {2 * step}, .dilations = {step}}), 2, 0, 70));
                                   };
                                   return layer(relu(causal(causal(first, 1), 4) + first), 7, {1});
                                 })},
      {"one_column", on({3, 1, 300, 1},
                        [](const Value& x) {
                          return layer(max_pool(relu(layer(x, 40, {70, 1}, {{4, 1}, {33, 0}})), {2, 1}), 8, {9, 1});
                        })},
      {"strided_patch", inside({2, 16, 35, 21},
                               [](const Value& x) {
                                 return average_pool(layer(x, 90, {4, 3}, {{2}, {1}}), {2});
                               })},
      {"wide_patch", inside({2, 48, 19, 13},
                            [](const Value& x) {
                              return layer(x, 80, {3, 3}, {.pads = {1}}) - layer(x, 80, {1, 1});
                            })},
      {"heads", inside({2, 128, 17, 16},
                       [](const Value& x) {
                         return concat({layer(x, 12, {3, 3}), layer(x, 63, {3, 3})}, 1);
                       })},
      {"uneven", inside({2, 20, 17, 19},
                        [](const Value& x) {
                          return layer(x, 150, {3, 2}, {{2, 3}, {2, 0, 1, 3}, {2, 1}});
                        })},
      {"far_apart", inside({1, 16, 40, 41},
                           [](const Value& x) {
                             return layer(x, 24, {2, 2}, {.strides = {9}});
                           })},
      {"grouped",
       inside({2, 128, 9, 9},
              [](const Value& x) {
                return layer(layer(x, 192, {3, 3}, {.pads = {1}, .groups = 32}), 384, {2, 2}, {.groups = 192});
              })},
      {"stem_7x7", on({2, 3, 37, 30},
                      [](const Value& x) {
                        return layer(x, 64, {7, 7}, {{2}, {3}});
                      })},
      {"stem_pooled", on({2, 3, 23, 22},
                         [](const Value& x) {
                           return layer(average_pool(relu(layer(x, 256, {4, 4})), {2}), 8, {1, 1});
                         })},
      {"stem_pair",
       on({3, 3, 37, 21},
          [](const Value& x) {
            const Value first = relu(layer(x - weights({3, 1, 1}), 64, {3, 3}, {.pads = {1}}));
            return layer(max_pool(relu(layer(first, 64, {3, 3}, {.pads = {1}})), {2}, {.ceil_mode = true}), 8, {1, 1});
          })},
      {"strided_stem_pair",
       on({2, 1, 45, 38},
          [](const Value& x) {
            return layer(sigmoid(layer(x, 32, {4, 3}, {{2}, {1, 0, 2, 1}})), 72, {2, 5}, {.pads = {1, 2, 0, 1}});
          })},
      {"stem_bytes", on(
                         {2, 19, 18, 3},
                         [](const Value& x) {
                           return layer(transpose(cast(x, DType::float32) / 255 - weights({3}), {0, 3, 1, 2}), 32,
                                        {3, 3}, {{2}, {1}});
                         },
                         DType::uint8)},
      {"max_pooled", inside({3, 64, 21, 15},
                            [](const Value& x) {
                              return max_pool(layer(x, 96, {3, 3}, {.pads = {1}}), {2}, {.ceil_mode = true});
                            })},
      {"lenet",
       on({5, 1, 28, 28},
          [](const Value& x) {
            const Value features = flatten(max_pool(layer(max_pool(layer(x, 20, {5, 5}), {2}), 50, {5, 5}), {2}));
            return softmax(matmul(relu(matmul(features, weights({800, 500}, 800))), weights({500, 10}, 500)));
          })},
      {"dense_block", inside({2, 16, 9, 9},
                             [](const Value& x) {
                               const Value a = layer(relu(x), 8, {3, 3}, {.pads = {1}});
                               const Value b = layer(concat({x, a}, 1) * weights({24, 1, 1}), 5, {1, 1});
                               return concat({x, a, b}, 1) + layer(slice(x, 1, 8, 16), 29, {1, 1});
                             })},
      {"gated", inside({3, 32, 8, 8},
                       [](const Value& x) {
                         const Value y = layer(x, 32, {1, 1});
                         return y * sigmoid(y) * sigmoid(layer(global_average_pool(x), 32, {1, 1}));
                       })},
      {"depthwise", inside({3, 40, 19, 13},
                           [](const Value& x) {
                             const Value y = clip(layer(x, 40, {3, 3}, {.pads = {1}, .groups = 40}), 0, 6) + x;
                             return layer(layer(layer(y, 40, {3, 3}, {{2}, {0, 0, 1, 1}, {1}, 40}), 40, {5, 5},
                                                {{1}, {2}, {1}, 40}),
                                          40, {9, 7}, {{1}, {8, 6}, {2}, 40});
                           })},
      {"separable",
       inside({9, 24, 123, 125},
              [](const Value& x) {
                const Value y = layer(clip(layer(x, 24, {3, 3}, {.pads = {1}, .groups = 24}), 0, 6), 24, {1, 1}) + x;
                return relu(layer(relu(layer(y, 24, {3, 3}, {{2}, {1}, {1}, 24})), 80, {1, 1}));
              })},
      {"inverted_residual",
       inside({2, 24, 29, 23},
              [](const Value& x) {
                const Value wide = clip(layer(x, 144, {1, 1}), 0, 6);
                const Value y = layer(clip(layer(wide, 144, {3, 3}, {.pads = {1}, .groups = 144}), 0, 6), 24, {1, 1});
                return layer(sigmoid(layer(y + x, 70, {1, 1})), 70, {5, 5}, {{2}, {1, 2, 2, 1}, {1}, 70});
              })},
      {"deep_pair", inside({1, 1000, 7, 9},
                           [](const Value& x) {
                             const Value y = layer(x, 33, {1, 1});
                             return layer(y, 33, {7, 7}, {.pads = {3}, .groups = 33}) + slice(x, 1, 0, 33);
                           })},
      {"wide_padding_pair", inside({3, 8, 5, 300},
                                   [](const Value& x) {
                                     return layer(layer(x, 16, {1, 1}), 16, {2, 3}, {{3, 1}, {4, 5, 6, 7}, {1}, 16});
                                   })},
      {"almost_pairs", inside({1, 32, 21, 20},
                              [](const Value& x) {
                                const auto depthwise = [](const Value& y, int64_t dilation = 1) {
                                  return layer(y, 32, {3, 3}, {{1}, {dilation}, {dilation}, 32});
                                };
                                const Value residual = depthwise(layer(x, 32, {1, 1}) + x);
                                const Value shared = layer(residual, 32, {1, 1});
                                const Value dilated = depthwise(layer(depthwise(shared) * shared, 32, {1, 1}), 2);
                                return depthwise(layer(depthwise(layer(dilated, 32, {1, 1}, {.strides = {2}})), 32,
                                                       {1, 1}, {.pads = {1}}));
                              })},
      {"pools", inside({2, 24, 15, 14},
                       [](const Value& x) {
                         const Value y = average_pool(max_pool(x, {3}, {{2}, {1}, true}), {3}, {{1}, {1}});
                         return average_pool(y, {3, 2}, {{2}, {1}, true, true});
                       })},
      {"transposed", inside({2, 16, 7, 6},
                            [](const Value& x) {
                              return conv_transpose(x, weights({16, 8, 4, 3}, 48), weights({8}), {{2}, {1}});
                            })},
      {"transposed_doubling",
       inside({2, 16, 7, 6},
              [](const Value& x) {
                const Attributes doubling = {
                    {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}, {"output_padding", Ints{1, 1}}};
                return add_op(Op::ConvTranspose, {x, constant(x, weights({16, 24, 3, 3}, 36))}, doubling);
              })},
      {"transposed_in_groups", inside({2, 16, 7, 6},
                                      [](const Value& x) {
                                        return conv_transpose(x, weights({16, 8, 3, 2}, 16), {}, {{2, 3}, {1}, {1}, 2});
                                      })},
      {"resized",
       inside({2, 8, 7, 9},
              [](const Value& x) {
                return pad(resize(resize(x, {12, 5}), {20, 11}, Interpolation::nearest), {1, 2}, {3, 0}, 0.5);
              })},
      {"normalized",
       inside({2, 48, 6, 5},
              [](const Value& x) { return softmax(x / sqrt(reduce(x * x, Reduction::sum, {1}, true)), 2); })},
      {"encoder", on({3, 17, 96},
                     [](const Value& x) {
                       return layer_norm(
                           matmul(gelu(matmul(layer_norm(x, weights({96}), weights({96})), weights({96, 200}, 96))),
                                  weights({200, 96}, 200)) +
                           x);
                     })},
      {"two_activations",
       [](Graph& graph) {
         return matmul(graph.input("a", {2, 1, 70, 37}), graph.input("b", {3, 37, 45}));
       }},
      {"turned_factors",
       [](Graph& graph) {
         const Value a = graph.input("a", {2, 1, 301, 68});
         const Value b = graph.input("b", {3, 301, 44});
         return matmul(transpose(a, {0, 1, 3, 2}), b) + graph.input("c", {68, 1});
       }},
      {"one_stored_factor",
       on({3, 70, 24},
          [](const Value& x) {
            const Value keys = x.graph().input("keys", {3, 33, 40});
            const Value scores = matmul(matmul(x, weights({24, 40}, 24)), transpose(keys, {0, 2, 1}));
            return matmul(scores * 0.25, weights({33, 8}, 33));
          })},
      {"attention", [](Graph& graph) { return attention(graph, 64, false); }},
      {"masked_attention", [](Graph& graph) { return attention(graph, 32, true); }},
      // No factor of these is large by itself, so the plan cannot tell their masks from a caller's.
      {"masked_rows", masked_rows({2, 1, 77, 1}, {-1e3, 1e3, 1e3})},
      {"masked_rows_and_keys", masked_rows({3, 77, 1}, {-1e3, 1e3, 1e3}, 70)},
      {"masked_rows_unfused", masked_rows({2, 1, 77, 1}, {-1e3, 1e3, 1e3}, 1, 20)},
      {"lowest_rows", masked_rows({77, 1}, {std::numeric_limits<float>::lowest()})},
      {"infinite_rows", masked_rows({2, 3, 1, 1}, {-INFINITY})},
      {"thresholds",
       inside({2, 8, 5, 5},
              [](const Value& x) {
                const Value whole = add_op(Op::Round, {x.graph().input("whole", x.shape()) * 30}) * 10;
                return x + (add_op(Op::Floor, {whole * 13 / 10}) - add_op(Op::Ceil, {whole * 0.1 - 3}) * 13) / 39;
              })},
      {"embeddings",
       [](Graph& graph) {
         const Value ids = indices(graph.constant(Tensor::scalar(0)), {7, 50}, 90);
         const Value joined = concat(
             {gather(weights({90, 32}), ids), gather(weights({95, 12}), ids), graph.input("dense", {7, 50, 5})}, -1);
         return sigmoid(
             matmul(relu(matmul(relu(matmul(joined, weights({49, 32}, 49)) + weights({32})), weights({32, 9}, 32))),
                    weights({9, 1}, 9)));
       }},
  };
}

}  // namespace ingot::test
