// One custom operator through the builder, the engine file and the Caffe, UFF and TFLite importers.
#include <flatbuffers/flatbuffers.h>
#include <flatbuffers/flexbuffers.h>

#include <protozero/pbf_writer.hpp>

#include "graph/op.h"
#include "import/caffe/caffe.h"
#include "import/tflite/tflite.h"
#include "import/uff/uff.h"
#include "support/support.h"

namespace ingot {
namespace {

/// Ramp(x) gives x * gain + steps[i], and the number of elements.
class CustomRamp : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (find_op("Ramp")) return;
    register_custom_op({
        .name = "Ramp",
        .defaults = {{"gain", 1.0}, {"steps", Ints{0}}},
        .infer = [](const Attributes& attributes, std::span<const TensorInfo> inputs) -> std::vector<TensorInfo> {
          if (attributes.real("gain") < 0) throw std::out_of_range("the gain is negative");
          return {inputs[0], {DType::int32, {1}}};
        },
        .cpu =
            [](const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
              const Ints& steps = attributes.integers("steps");
              for (int64_t i = 0; i < inputs[0].size(); ++i) {
                outputs[0].values<float>()[i] =
                    static_cast<float>(inputs[0].values<float>()[i] * attributes.real("gain") +
                                       static_cast<double>(steps[i % steps.size()]));
              }
              outputs[1].values<int32_t>()[0] = static_cast<int32_t>(inputs[0].size());
            },
    });
  }

  /// The graph must compute "y" and "n" from "x" with a gain of 2 and the one step 10.
  static void expect_ramp(const Graph& graph) {
    Context context(Engine::deserialize(Engine(graph).serialize()));
    const TensorMap outputs = context.run({{"x", Tensor::of<float>({1, 2}, {1, -3})}});
    EXPECT_TRUE(test::is_close(outputs.at("y"), Tensor::of<float>({1, 2}, {12, 4})));
    EXPECT_TRUE(test::is_close(outputs.at("n"), Tensor::of<int32_t>({1}, {2})));
  }
};

TEST_F(CustomRamp, Builder) {
  Graph graph;
  const std::vector<Value> results =
      graph.add("Ramp", {graph.input("x", {kFree, 2})}, {{"gain", 2}, {"steps", Ints{10}}, {"extra", "kept"}});
  graph.output("y", results[0]);
  graph.output("n", results[1]);
  expect_ramp(graph);
  EXPECT_TRUE(test::fails_with(
      [&] {
        graph.add("Ramp", {results[0]}, {{"gain", -1}});
      },
      "(Ramp): the gain is negative"));
}

TEST_F(CustomRamp, RegistrationIsChecked) {
  EXPECT_TRUE(test::fails_with([] { register_custom_op({.name = "Bare"}); }, "needs a shape rule and a CPU function"));
  CustomOp op = {.name = "Relu",
                 .infer =
                     [](auto&, auto) {
                       return std::vector<TensorInfo>{{DType::float32, {kFree}}};
                     },
                 .cpu = [](auto&, auto, auto) {}};
  EXPECT_TRUE(test::fails_with([&] { register_custom_op(op); }, "already an operator called 'Relu'"));
  op.name = "ingot.Later";
  EXPECT_TRUE(test::fails_with([&] { register_custom_op(op); }, "kept for Ingot's own"));
  op.name = "Vague";
  if (!find_op(op.name)) register_custom_op(op);
  Graph graph;
  EXPECT_TRUE(
      test::fails_with([&] { graph.add("Vague", {graph.input("x", {2})}, {}); }, "every input's size is known"));
}

TEST_F(CustomRamp, Caffe) {
  const Graph graph = parse_caffe(R"(input: "x" input_shape { dim: 1 dim: 2 }
      layer { type: "Ramp" bottom: "x" top: "y" top: "n"
              ramp_param { gain: 2 steps: 10 mode: FAST inner { on: true weights: [1, 0.5] } } })",
                                  std::nullopt, {});
  expect_ramp(graph);
  const Attributes attributes = graph.value("y").producer().attributes();
  EXPECT_EQ(attributes.text("mode"), "FAST");
  EXPECT_EQ(attributes.integer("inner.on"), 1);
  EXPECT_EQ(attributes.reals("inner.weights"), (Attributes::Reals{1, 0.5}));
}

TEST_F(CustomRamp, Uff) {
  const auto nested = [](int field, const std::string& bytes) {
    std::string message;
    protozero::pbf_writer(message).add_bytes(field, bytes);
    return message;
  };
  const auto setting = [&](const std::string& key, const std::string& data) {
    return nested(4, nested(1, key) + nested(2, data));
  };
  const auto node = [&](const std::string& id, const std::string& operation, const std::string& rest) {
    return nested(2, nested(1, id) + nested(3, operation) + rest);
  };
  const std::string settings = setting("gain_u_int", "\x38\x02") + setting("steps_u_ilist", nested(8, "\x08\x0a"));
  const std::string nodes = node("y", "_Ramp", nested(2, "x") + settings) + node("n", "Identity", nested(2, "y:1")) +
                            node("x", "Input", setting("shape", nested(8, nested(1, "\x01\x02")))) +
                            node("out", "MarkOutput", nested(2, "y") + nested(2, "n"));
  expect_ramp(parse_uff("\x08\x01" + nested(4, nodes), {}));
}

TEST_F(CustomRamp, Tflite) {
  flexbuffers::Builder options;
  options.Map([&] {
    options.Double("gain", 2);
    options.Vector("steps", [&] { options.Int(10); });
  });
  options.Finish();

  flatbuffers::FlatBufferBuilder builder;
  using Offset = flatbuffers::Offset<void>;
  const auto table = [&](const std::map<int, Offset>& children, int byte_field = 0, int8_t byte = 0) {
    const auto start = builder.StartTable();
    for (const auto& [field, child] : children) builder.AddOffset(4 + 2 * field, child);
    builder.AddElement<int8_t>(4 + 2 * byte_field, byte, 0);
    return Offset(builder.EndTable(start));
  };
  const auto numbers = [&](const std::vector<int32_t>& values) { return builder.CreateVector(values).Union(); };
  const auto list = [&](const std::vector<Offset>& tables) { return builder.CreateVector(tables).Union(); };
  const auto text = [&](const char* name) { return builder.CreateString(name).Union(); };
  const Offset tensors =
      list({table({{0, numbers({1, 2})}, {3, text("x")}}), table({{3, text("y")}}), table({{3, text("n")}}, 1, 2)});
  const Offset op =
      table({{1, numbers({0})}, {2, numbers({1, 2})}, {5, builder.CreateVector(options.GetBuffer()).Union()}});
  const Offset subgraph = table({{0, tensors}, {1, numbers({0})}, {2, numbers({1, 2})}, {3, list({op})}});
  builder.Finish(table({{1, list({table({{1, text("Ramp")}}, 0, 32)})}, {2, list({subgraph})}}), "TFL3");
  expect_ramp(parse_tflite({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()}, {}));
}

}  // namespace
}  // namespace ingot
