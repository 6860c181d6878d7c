// The files in format1/ were written by release 0.1.0, and every later release must give the same results from them.
// Never write them again: a new format gets a folder of its own.
#include <set>

#include "base/file.h"
#include "graph/graph.h"
#include "ops/custom.h"
#include "support/support.h"

namespace ingot::test {
namespace {

std::string frozen(const std::string& name) { return "tests/format/format1/" + name; }

void register_frozen_operator() {
  static const bool registered = [] {
    register_custom_op(
        {.name = "FrozenShift",
         .infer = [](const Attributes&, std::span<const TensorInfo> inputs) { return std::vector{inputs[0]}; },
         .cpu =
             [](const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
               const auto x = inputs[0].values<float>();
               const auto shift = static_cast<float>(attributes.real("shift"));
               for (size_t i = 0; i < x.size(); ++i) outputs[0].values<float>()[i] = x[i] + shift;
             }});
    return true;
  }();
  ASSERT_TRUE(registered);
}

/// NAME.ingot takes "x" and gives "y". NAME.npy holds what the reference device gave for x.npy.
void expect_frozen_results(const Engine& engine, const std::string& name, double tolerance) {
  for (const char* device : {"reference", "cpu"}) {
    const TensorMap outputs = Context(engine, {.device = device}).run({{"x", read_npy(frozen("x.npy"))}});
    EXPECT_TRUE(is_close(outputs.at("y"), read_npy(frozen(name + ".npy")), tolerance)) << name << " on " << device;
  }
}

TEST(Format1, FloatEnginesGiveTheirResults) {
  register_frozen_operator();
  for (const std::string name : {"fp32", "free_batch", "custom", "branch"}) {
    expect_frozen_results(Engine::load(frozen(name + ".ingot")), name, 1e-5);
  }
  EXPECT_EQ(Engine::load(frozen("free_batch.ingot")).inputs()[0].shape, (Shape{kFree, 3, 8, 8}));
}

TEST(Format1, AnInt8EngineGivesItsResults) {
  const Engine engine = Engine::load(frozen("int8.ingot"));
  EXPECT_EQ(engine.options().precision, Precision::int8);
  expect_frozen_results(engine, "int8", 1e-5);
}

// Each operator but Fail, with each attribute away from its default and each word that one takes. The nodes read
// constants, and the output "NAME=" holds what "NAME" came to.
TEST(Format1, EveryOperatorKeepsItsMeaning) {
  const TensorMap outputs = Context(Engine::load(frozen("operators.ingot")), {.device = "reference"}).run({});
  ASSERT_EQ(outputs.size(), 600);
  for (const auto& [name, got] : outputs) {
    if (name.ends_with('=')) continue;
    EXPECT_TRUE(is_close(got, outputs.at(name + "="), 1e-5)) << name;
  }
}

// Callers of Graph::add rely on the defaults, and so do the hashes in calibration caches.
TEST(Format1, OperatorsKeepTheirDefaultsAndLaterOnesHaveThePrefix) {
  std::set<std::string> first;
  for (const std::string& line : read_lines(frozen("operators.txt"))) {
    const std::string name = *first.insert(line.substr(0, line.find(' '))).first;
    ASSERT_TRUE(find_op(name)) << name;
    Attributes listed;
    for (const auto& [key, setting] : find_op(name)->attributes.entries()) {
      if (line.find(' ' + key + '=') != std::string::npos) listed.set(key, setting);
    }
    EXPECT_EQ(name + (listed.entries().empty() ? "" : ' ' + to_string(listed)), line);
  }
  for (const OpDef* op : registered_ops()) {
    EXPECT_TRUE(first.contains(op->name) || is_custom_op(op->name) || op->name.starts_with(kLaterOperatorPrefix))
        << op->name;
  }
}

// A cache fixes the ranges of activations. How weights are rounded is not in it, and may improve.
TEST(Format1, ACalibrationCacheGivesItsRanges) {
  const Calibration calibration = Calibration::load(frozen("fp32.calibration"));
  const Graph graph = Engine::load(frozen("fp32.ingot")).graph();
  EXPECT_TRUE(calibration.matches(graph));
  EXPECT_EQ(calibration.missing_tensors(graph), std::vector<std::string>());
  EXPECT_EQ(calibration.to_tensorrt({CalibrationMethod::min_max}), read_file(frozen("fp32.ranges")).text());
}

// Its hashes and the names of its tensors come from the importer and the passes, which must keep them.
TEST(Format1, ACalibrationCacheStillFitsAnImportedModel) {
  const Calibration calibration = Calibration::load(frozen("imported.calibration"));
  const Graph graph = import_model(frozen("imported.onnx"));
  EXPECT_TRUE(calibration.matches(graph));
  EXPECT_EQ(calibration.missing_tensors(graph), std::vector<std::string>());
}

// That release spelled an LSTM out in many nodes, which its engines and the hashes in its caches show.
TEST(Format1, AnEngineAndACacheWithARecurrentLayerStillServe) {
  const Graph graph = import_model(frozen("recurrent.onnx"));
  const TensorMap inputs = random_inputs(graph);
  const Tensor want = reference_outputs(graph, inputs).at("y");
  EXPECT_TRUE(is_close(Context(Engine::load(frozen("recurrent.ingot"))).run(inputs).at("y"), want, 1e-5));
  const Calibration calibration = Calibration::load(frozen("recurrent.calibration"));
  EXPECT_EQ(calibration.missing_tensors(graph), std::vector<std::string>{"s"});  // it has a range for each step
  const Engine int8(quantize(graph, calibration), {.precision = Precision::int8});
  EXPECT_TRUE(is_close(Context(int8).run(inputs).at("y"), want, 0.05));
  EXPECT_FALSE(Calibration::load(frozen("imported.calibration")).matches(graph));
}

}  // namespace
}  // namespace ingot::test
