// The operators that are no matrix products.
#include <cmath>

#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "support/support.h"

namespace ingot::test {
namespace {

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

}  // namespace

Builds other_operators() {
  using enum DType;
  const auto each = [](const Value& x, const std::vector<Value>& results) {
    for (const Value& result : results) x.graph().output(result);
    return Value();
  };
  const auto functions = [=](const std::vector<Op>& ops) {
    return [=](const Value& x) {
      const Value y = x.graph().input("y", {x.shape().back()}, x.dtype());
      std::vector<Value> results;
      for (const Op op : ops)
        results.push_back(info(*elementwise_function(op)).arity == 1 ? add_op(op, {x}) : add_op(op, {x, y}));
      if (x.dtype() != float32) return each(x, results);
      Value sum = cast(results[0], float32);
      for (size_t i = 1; i < results.size(); ++i) sum = sum + cast(results[i], float32);
      return sum;
    };
  };
  return {
      {"smooth_functions",
       on({9, 20}, functions({Op::Exp, Op::Sin, Op::Cos, Op::Tan, Op::Asin, Op::Acos, Op::Atan, Op::Sinh, Op::Cosh,
                              Op::Tanh, Op::Asinh, Op::Atanh, Op::Erf, Op::Sigmoid, Op::Softplus, Op::Elu, Op::Gelu,
                              Op::GeluTanh, Op::HardSigmoid}))},
      {"sharp_functions",
       on({9, 21}, functions({Op::Abs, Op::Neg, Op::Sign, Op::Floor, Op::Ceil, Op::Round, Op::LeakyRelu, Op::IsNaN,
                              Op::Min, Op::Max, Op::Mod, Op::FMod, Op::PRelu, Op::Equal, Op::Less, Op::LessOrEqual}))},
      {"powers", on({50},
                    [](const Value& x) {
                      return add_op(Op::Acosh, {x + 3}) + log(add_op(Op::Pow, {x + 2, x})) +
                             add_op(Op::Reciprocal, {x + 2}) + sqrt(x);
                    })},
      {"integer_functions", on({5, 33}, functions({Op::Div, Op::Mod, Op::Mul, Op::Xor, Op::Less}), int8)},
      {"integer_run", on(
                          {5, 33},
                          [](const Value& x) {
                            const Value y = x.graph().input("y", {33}, x.dtype());
                            Value run = x;
                            for (int i = 0; i < 12; ++i) run = add_op(i % 2 ? Op::Xor : Op::Mul, {run, y + (i + 1)});
                            return cast(add_op(Op::Mod, {run / y, x - y}), int64) * 1000;
                          },
                          int16)},
      {"casts", on({4, 6},
                   [=](const Value& x) {
                     return each(x, {cast(x * 300, uint8), cast(x * 9, int64), cast(x, float16),
                                     cast(cast(x, float64) * 3, bfloat16),
                                     add_op(Op::Where, {add_op(Op::Less, {x, -x}), x, x * 2})});
                   })},
      {"moves", on(
                    {3, 10, 12, 5},
                    [=](const Value& x) {
                      return each(x, {transpose(x, {2, 3, 0, 1}), slice(x, 2, 9, 0, -2),
                                      concat({x, slice(x, 1, 2, 5)}, 1), reshape(x, {-1}),
                                      add_op(Op::Expand, {slice(x, 2, 3, 4), ints_like(x, {2, 1, 1, 4, 1})})});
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
                         return each(x, {softmax(x * 9), add_op(Op::Softmax, {x}, {{"axis", 0}, {"log", 1}}),
                                         add_op(Op::LayerNorm, {x + 3}, {{"axis", 1}})});
                       })},
      {"resampling",
       on({2, 3, 6, 7},
          [=](const Value& x) {
            return each(x, {resize(x, {9, 16}, Interpolation::cubic, Coordinates::align_corners),
                            add_op(Op::Pad, {x, ints_like(x, {0, 1, 2, -1, 0, 0, 3, 4})}, {{"mode", "reflect"}})});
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
                           x, {gather(x, at, 1), gather(x, at, 2), add_op(Op::GatherElements, {x, at}, {{"axis", 1}}),
                               add_op(Op::GatherND, {x, at}), add_op(Op::GatherND, {x, at}, {{"batch_axes", 1}}),
                               add_op(Op::ScatterElements, {x, at, updates}, {{"axis", 1}}),
                               add_op(Op::ScatterND, {x, at, slice(x, 1, 0, 5)}, {{"reduction", "add"}})});
                     })},
      {"vector_gathers", on({6, 7, 9},
                            [=](const Value& x) {
                              const Value at = indices(x, {6, 5, 16}, 6);
                              return each(x, {gather(x, at, 2), add_op(Op::GatherElements, {x, at}, {{"axis", 2}}),
                                              add_op(Op::GatherElements, {x, slice(at, 2, 3, 11)}, {{"axis", 1}})});
                            })},
      {"rankings", on({3, 2000, 2},
                      [=](const Value& x) {
                        const Value tied = add_op(Op::Round, {x * 40});
                        const TopK many = top_k(tied, 300, 1);
                        const TopK least = top_k(tied, 2, 0, false);
                        return each(x, {many.values, many.indices, least.indices, top_k(flatten(tied), 1).indices,
                                        add_op(Op::ArgMax, {tied}, {{"axis", 1}, {"last", 1}, {"largest", 0}}),
                                        add_op(Op::CumSum, {tied, constant(x, Tensor::scalar<int64_t>(1))},
                                               {{"exclusive", 1}, {"reverse", 1}})});
                      })},
      {"short_rankings", on({19, 300, 3},
                            [=](const Value& x) {
                              const Value tied = log(add_op(Op::Round, {x * 9}) + 7);  // with NaN and infinities
                              const TopK most = top_k(tied, 32, 1);
                              return each(x, {most.indices, top_k(tied, 5, 1, false).indices,
                                              top_k(flatten(x), 8).values, top_k(x, 2, 0).indices});
                            })},
      {"long_rankings", on({2, 33001},
                           [=](const Value& x) {
                             const Value tied = add_op(Op::Round, {x * 4000});
                             const TopK few = top_k(tied, 700, 1);
                             return each(x, {few.values, few.indices, top_k(tied, 33001, 1, false).indices,
                                             top_k(transpose(slice(tied, 1, 0, 5000), {1, 0}), 4500, 0).indices});
                           })},
      {"long_scatters", on({5, 7},
                           [=](const Value& x) {
                             const Value updates = x.graph().input("updates", {77, 7});
                             const Value at = indices(x, {77, 7}, 5);
                             return each(
                                 x, {add_op(Op::ScatterElements, {x, at, updates}),
                                     add_op(Op::ScatterElements, {x, at, updates}, {{"reduction", "add"}}),
                                     add_op(Op::ScatterND, {x, slice(at, 1, 0, 1), updates}, {{"reduction", "max"}})});
                           })},
      {"line_scatters", on({3, 45, 70},
                           [=](const Value& x) {
                             const Value at = indices(x, {3, 150, 300}, 45);
                             const auto scatter = [&](const Shape& shape, int64_t axis, const char* reduction) {
                               const Value updates = x.graph().input(reduction, shape);
                               return add_op(Op::ScatterElements,
                                             {x, slice(slice(at, 1, 0, shape[1]), 2, 0, shape[2]), updates},
                                             {{"axis", axis}, {"reduction", reduction}});
                             };
                             return each(x, {scatter({3, 150, 70}, 1, "add"), scatter({3, 45, 300}, 2, "none"),
                                             scatter({3, 40, 69}, 1, "max")});
                           })},
      {"computed_filters",
       on({2, 12, 9, 10},
          [=](const Value& x) {
            const auto filters = [&](const char* name, const Shape& shape) { return x.graph().input(name, shape); };
            return each(x, {relu(conv(x, filters("wide", {20, 12, 3, 2}), weights({20}), {{2, 1}, {1}, {1, 2}})),
                            conv(x, filters("grouped", {24, 4, 3, 3}), {}, {.groups = 3}),
                            conv(x, filters("pointwise", {9, 12, 1, 1})),
                            conv(x, filters("depthwise", {12, 1, 3, 4}), {}, {.groups = 12}),
                            conv_transpose(x, filters("transposed", {12, 8, 3, 3}), {}, {{2}})});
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

}  // namespace ingot::test
