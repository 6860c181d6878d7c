#include "cuda/cases.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using Build = std::function<Value(Graph&)>;

Tensor weights(const Shape& shape, int64_t fan_in = 1) {
  return random_tensor(shape, static_cast<unsigned>(element_count(shape)), DType::float32,
                       std::sqrt(3.0 / double(fan_in)));
}

Value layer(const Value& x, int64_t outputs, const Ints& kernel, const ConvOptions& options = {}) {
  const int64_t inputs = x.shape()[1] / options.groups;
  Shape shape = {outputs, inputs};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return conv(x, weights(shape, inputs * element_count(kernel)), weights({outputs}), options);
}

/// A convolution before and after, so that what lies between is stored as it is inside a network.
Build inside(const Shape& shape, const std::function<Value(const Value&)>& body) {
  return [=](Graph& graph) { return layer(body(layer(graph.input("x", shape), shape[1], {1, 1})), 8, {1, 1}); };
}

Build on(const Shape& shape, const std::function<Value(const Value&)>& body, DType dtype = DType::float32) {
  return [=](Graph& graph) { return body(graph.input("x", shape, dtype)); };
}

Value constant(const Value& beside, const Tensor& tensor) { return beside.graph().constant(tensor); }

/// Indices in [-size, size).
Value indices(const Value& beside, const Shape& shape, int64_t size) {
  const Value raw = beside.graph().input("indices", shape, DType::int64);
  return add_op("FMod", {raw, scalar_like(raw, double(size))});
}

Value integer_conv(const Value& x, const Shape& shape, DType weight_type, int x_zero, int weight_zero,
                   const Attributes& attributes) {
  return add_op("ConvInteger",
                {x, constant(x, random_tensor(shape, 5, weight_type)), scalar_like(x, x_zero),
                 constant(x, Tensor::scalar(weight_zero).cast(weight_type))},
                attributes);
}

Value requantize(const Value& sums, double scale) {
  const Value real =
      cast(sums, DType::float32) * weights({1, sums.shape()[1], 1, 1}) * scale + weights({1, sums.shape()[1], 1, 1});
  return quantize(relu(real), Tensor::scalar(0.5F), Tensor::scalar<uint8_t>(3));
}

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
  if (masked) shares = add_op("Where", {add_op("IsNaN", {shares}), scalar_like(shares, 0), shares});
  return matmul(reshape(transpose(matmul(shares, heads(3)), {0, 2, 1, 3}), {2, 77, 3 * depth}),
                weights({3 * depth, 16}, 3 * depth));
}

Value detection(Graph& graph, const Attributes& attributes, int64_t priors) {
  const Value offsets = graph.input("offsets", {2, priors * 4});
  Tensor boxes = random_tensor({1, 2, priors * 4}, 3, DType::float32, 0.4);
  const auto values = boxes.values<float>();
  for (int64_t i = 0; i < priors * 4; ++i) {
    values[i] = i % 4 < 2 ? values[i] + 0.4F : values[i - 2] + 0.1F + std::abs(values[i]);
    values[priors * 4 + i] = 0.1F;
  }
  const auto results = graph.add("DetectionOutput",
                                 {offsets, graph.input("scores", {2, priors * 5}), graph.constant(boxes)}, attributes);
  graph.output("count", results[1]);
  return results[0];
}

std::vector<std::pair<std::string, Build>> float_products() {
  return {
      {"pointwise", inside({3, 72, 13, 11},
                           [](const Value& x) {
                             return relu(layer(x, 256, {1, 1}));
                           })},
      {"residual", inside({5, 128, 30, 29},
                          [](const Value& x) {
                            return relu(layer(relu(layer(x, 32, {1, 1})), 128, {3, 3}, {.pads = {1}}) + x);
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
      {"strided_patch", inside({2, 16, 35, 21},
                               [](const Value& x) {
                                 return average_pool(layer(x, 90, {4, 3}, {{2}, {1}}), {2});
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
      {"pools", inside({2, 24, 15, 14},
                       [](const Value& x) {
                         const Value y = average_pool(max_pool(x, {3}, {{2}, {1}, true}), {3}, {{1}, {1}});
                         return average_pool(y, {3, 2}, {{2}, {1}, true, true});
                       })},
      {"transposed", inside({2, 16, 7, 6},
                            [](const Value& x) {
                              return conv_transpose(x, weights({16, 8, 4, 3}, 48), weights({8}), {{2}, {1}});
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
      {"attention", [](Graph& graph) { return attention(graph, 64, false); }},
      {"masked_attention", [](Graph& graph) { return attention(graph, 32, true); }},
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

std::vector<std::pair<std::string, Build>> integer_products() {
  using enum DType;
  const Attributes padded = {{"pads", Ints{1, 1, 1, 1}}};
  return {
      {"unsigned", on(
                       {3, 160, 15, 14},
                       [=](const Value& x) {
                         return integer_conv(x, {128, 160, 3, 3}, int8, 0, 0, padded);
                       },
                       uint8)},
      {"signed", on(
                     {2, 40, 9, 9},
                     [=](const Value& x) {
                       return integer_conv(x, {50, 40, 3, 3}, int8, -7, 0, padded);
                     },
                     int8)},
      {"stem",
       on(
           {2, 3, 21, 20},
           [](const Value& x) {
             return integer_conv(x, {64, 3, 5, 5}, int8, 7, 0, {{"pads", Ints{2, 2, 2, 2}}, {"strides", Ints{2, 2}}});
           },
           uint8)},
      {"narrow", on(
                     {2, 48, 19, 9},
                     [=](const Value& x) {
                       return integer_conv(x, {64, 48, 3, 3}, int8, 0, 0, padded);
                     },
                     int8)},
      {"zero_points", on(
                          {2, 3, 12, 12},
                          [=](const Value& x) {
                            return integer_conv(x, {32, 3, 3, 3}, uint8, 128, 131, padded);
                          },
                          uint8)},
      {"depthwise", on(
                        {2, 24, 9, 9},
                        [=](const Value& x) {
                          return integer_conv(x, {24, 1, 3, 3}, uint8, 5, 100, Attributes(padded).set("groups", 24));
                        },
                        uint8)},
      {"volume", on(
                     {1, 2, 4, 5, 6},
                     [](const Value& x) {
                       return integer_conv(x, {3, 2, 2, 2, 2}, int8, 9, 1, {});
                     },
                     uint8)},
      {"dense",
       on(
           {37, 70},
           [](const Value& x) {
             return add_op("MatMulInteger", {x, constant(x, random_tensor({70, 33}, 1, uint8)), scalar_like(x, 200)});
           },
           uint8)},
      {"two_activations",
       on(
           {2, 5, 7},
           [](const Value& x) {
             return add_op("MatMulInteger", {x, x.graph().input("b", {7, 3}, int8), scalar_like(x, 4)});
           },
           uint8)},
  };
}

std::vector<std::pair<std::string, Build>> other_operators() {
  using enum DType;
  const auto each = [](const Value& x, const std::vector<Value>& results) {
    for (const Value& result : results) x.graph().output(result);
    return Value();
  };
  const auto functions = [=](const std::vector<std::string>& ops) {
    return [=](const Value& x) {
      const Value y = x.graph().input("y", {x.shape().back()}, x.dtype());
      std::vector<Value> results;
      for (const std::string& op : ops)
        results.push_back(info(*elementwise_function(op)).arity == 1 ? add_op(op, {x}) : add_op(op, {x, y}));
      if (x.dtype() != float32) return each(x, results);
      Value sum = cast(results[0], float32);
      for (size_t i = 1; i < results.size(); ++i) sum = sum + cast(results[i], float32);
      return sum;
    };
  };
  return {
      {"smooth_functions",
       on({9, 20}, functions({"Exp", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh",
                              "Atanh", "Erf", "Sigmoid", "Softplus", "Elu", "Gelu", "GeluTanh", "HardSigmoid"}))},
      {"sharp_functions",
       on({9, 21}, functions({"Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "LeakyRelu", "IsNaN", "Min", "Max", "Mod",
                              "FMod", "PRelu", "Equal", "Less", "LessOrEqual"}))},
      {"powers",
       on({50},
          [](const Value& x) {
            return add_op("Acosh", {x + 3}) + log(add_op("Pow", {x + 2, x})) + add_op("Reciprocal", {x + 2}) + sqrt(x);
          })},
      {"integer_functions", on({5, 33}, functions({"Div", "Mod", "Mul", "Xor", "Less"}), int8)},
      {"casts", on({4, 6},
                   [=](const Value& x) {
                     return each(x, {cast(x * 300, uint8), cast(x * 9, int64), cast(x, float16),
                                     cast(cast(x, float64) * 3, bfloat16),
                                     add_op("Where", {add_op("Less", {x, -x}), x, x * 2})});
                   })},
      {"moves", on(
                    {3, 10, 12, 5},
                    [=](const Value& x) {
                      return each(
                          x, {transpose(x, {2, 3, 0, 1}), slice(x, 2, 9, 0, -2), concat({x, slice(x, 1, 2, 5)}, 1),
                              reshape(x, {-1}), add_op("Expand", {slice(x, 2, 3, 4), ints_like(x, {2, 1, 1, 4, 1})})});
                    },
                    int16)},
      {"reductions", on({3, 300, 7, 12},
                        [=](const Value& x) {
                          return each(x, {reduce(x, Reduction::sum, {1}), reduce(x, Reduction::mean, {0, 2, 3}),
                                          reduce(x, Reduction::max, {0, 1, 2, 3}), reduce(x, Reduction::min, {0, 2}),
                                          reduce(x, Reduction::product, {3}),
                                          reduce(cast(x * 99, int32), Reduction::sum, {2})});
                        })},
      {"long_rows", on({3, 2, 9001},
                       [=](const Value& x) {
                         return each(x, {softmax(x * 9), add_op("Softmax", {x}, {{"axis", 0}, {"log", 1}}),
                                         add_op("LayerNorm", {x + 3}, {{"axis", 1}})});
                       })},
      {"resampling", on({2, 3, 6, 7},
                        [=](const Value& x) {
                          return each(
                              x, {resize(x, {9, 16}, Interpolation::cubic, Coordinates::align_corners),
                                  add_op("Pad", {x, ints_like(x, {0, 1, 2, -1, 0, 0, 3, 4})}, {{"mode", "reflect"}})});
                        })},
      {"volumes",
       on({2, 4, 5, 6, 7},
          [=](const Value& x) {
            return each(x, {layer(x, 6, {2, 3, 2}, {{2}, {1}, {1}, 2}), average_pool(x, {2}, {{2}, {1}, true}),
                            conv_transpose(x, weights({4, 3, 2, 3, 2}), weights({3}), {{2}}), matmul(x, weights({7}))});
          })},
      {"gathers", on({6, 7, 8},
                     [=](const Value& x) {
                       const Value at = indices(x, {6, 5, 2}, 6);
                       const Value updates = x.graph().input("updates", {6, 5, 2});
                       return each(
                           x, {gather(x, at, 1), gather(x, at, 2), add_op("GatherElements", {x, at}, {{"axis", 1}}),
                               add_op("GatherND", {x, at}), add_op("GatherND", {x, at}, {{"batch_axes", 1}}),
                               add_op("ScatterElements", {x, at, updates}, {{"axis", 1}}),
                               add_op("ScatterND", {x, at, slice(x, 1, 0, 5)}, {{"reduction", "add"}})});
                     })},
      {"rankings", on({3, 2000, 2},
                      [=](const Value& x) {
                        const Value tied = add_op("Round", {x * 40});
                        const TopK many = top_k(tied, 300, 1);
                        const TopK least = top_k(tied, 2, 0, false);
                        return each(x, {many.values, many.indices, least.indices, top_k(flatten(tied), 1).indices,
                                        add_op("ArgMax", {tied}, {{"axis", 1}, {"last", 1}, {"largest", 0}}),
                                        add_op("CumSum", {tied, constant(x, Tensor::scalar<int64_t>(1))},
                                               {{"exclusive", 1}, {"reverse", 1}})});
                      })},
      {"detection",
       [](Graph& graph) {
         return detection(graph,
                          {{"classes", 5},
                           {"code", "center_size"},
                           {"confidence_threshold", 0.1},
                           {"top_k", 400},
                           {"keep_top_k", 200}},
                          3000);
       }},
      {"adaptive_detection",
       [](Graph& graph) {
         return detection(graph,
                          {{"classes", 5},
                           {"code", "corner_size"},
                           {"nms_threshold", 0.8},
                           {"eta", 0.9},
                           {"keep_top_k", 400},
                           {"background", -1},
                           {"clip", 0}},
                          90);
       }},
  };
}

std::vector<GpuCase> all_cases() {
  std::vector<GpuCase> cases;
  for (const auto& [name, build] : float_products()) {
    cases.push_back({name + "_fp16", build, Precision::fp16, 3e-3});
    cases.push_back({name + "_fp32", build, Precision::fp32, 2e-5});
    if (name == "residual" || name == "stem_7x7" || name == "two_activations")
      cases.push_back({name + "_tf32", build, Precision::fp32, 5e-3, true});
  }
  for (const auto& [name, build] : integer_products()) cases.push_back({name + "_int8", build, Precision::int8, 0});
  // Float32 arithmetic in another order may round a value that lies on a tie the other way.
  cases.push_back(
      {"requantized_int8",
       on(
           {3, 64, 17, 17},
           [](const Value& x) {
             return max_pool(requantize(integer_conv(x, {256, 64, 2, 2}, DType::int8, 0, 0, {}), 1e-3), {2});
           },
           DType::uint8),
       Precision::int8, 1});
  cases.push_back(
      {"rectified_int8",
       on(
           {3, 64, 17, 17},
           [](const Value& x) {
             const Value sums = cast(integer_conv(x, {64, 64, 1, 1}, DType::int8, 0, 0, {}), DType::float32);
             const Tensor zero = Tensor::scalar<uint8_t>(0);
             const Value y =
                 quantize(relu(sums * 1e-3 + dequantize(x, Tensor::scalar(0.3F), zero)), Tensor::scalar(0.7F), zero);
             return quantize(add_op("Pool", {y}, {{"kernel", Ints{2, 2}}, {"mode", "average"}}) - 99,
                             Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-5));
           },
           DType::uint8),
       Precision::int8, 1});
  cases.push_back({"quantization",
                   on(
                       {7, 256},
                       [](const Value& x) {
                         const Value halves = cast(x, DType::float32) * 1.5;
                         x.graph().output(quantize(halves, Tensor::scalar(1.0F), Tensor::scalar<uint8_t>(0)));
                         x.graph().output(quantize(halves * 1e30, Tensor::scalar(1.0F), Tensor::scalar<uint8_t>(7)));
                         return quantize(halves, Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-3));
                       },
                       DType::int8)});
  for (const auto& [name, build] : other_operators()) cases.push_back({name, build, Precision::fp32, 2e-5});
  return cases;
}

}  // namespace

Graph GpuCase::graph() const {
  Graph made;
  if (const Value result = build(made)) made.output("result", result);
  return remove_dead_nodes(made);
}

cuda::Program GpuCase::program(const cuda::Target& target, int multiprocessors, bool every_variant,
                               ConstantCache& cache) const {
  const PlanOptions options{
      .precision = precision, .allow_tf32 = allow_tf32, .allow_fallback = false, .units = multiprocessors};
  return cuda::make_program(graph(), {target, options, nullptr, every_variant}, cache);
}

const std::vector<GpuCase>& gpu_cases() {
  static const std::vector<GpuCase> cases = all_cases();
  return cases;
}

const GpuCase& gpu_case(const std::string& name) {
  const auto found =
      std::find_if(gpu_cases().begin(), gpu_cases().end(), [&](const GpuCase& test) { return test.name == name; });
  return gpu_cases().at(found - gpu_cases().begin());
}

}  // namespace ingot::test
