#include <algorithm>

#include "quant/fingerprint.h"
#include "quant/networks.h"

namespace ingot::test {
namespace {

std::string cache_text(const Calibration& calibration) {
  const std::vector<std::byte> bytes = calibration.serialize();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Calibration from_text(std::string_view text) { return Calibration::deserialize(std::as_bytes(std::span(text))); }

Graph two_layers(int64_t batch = 1) {
  Graph graph;
  const Value hidden =
      relu(named_conv(graph.input("in", {batch, 2, 4, 4}), "first", 4)).rename("(Unnamed: ITensor* 9) é%");
  graph.output("y", named_conv(hidden, "second", 2));
  return graph;
}

/// The scale of each Quantize, in order.
std::vector<float> scales_of(const Graph& graph) {
  std::vector<float> scales;
  for (const Node& node : graph.nodes()) {
    if (node.op() == "Quantize") scales.push_back(node.input(1).constant().values<float>()[0]);
  }
  return scales;
}

TEST(Cache, GivesTheSameEngineBitForBit) {
  const Graph graph = residual_network();
  const Calibration fresh = calibrated(graph);
  const TemporaryFolder folder;
  fresh.save(folder.path("cache"));
  const Calibration loaded = Calibration::load(folder.path("cache"));
  EXPECT_EQ(loaded.serialize(), calibrated(residual_network()).serialize());
  EXPECT_EQ(Engine(quantize(graph, loaded)).serialize(), Engine(quantize(graph, fresh)).serialize());
  const QuantizeOptions entropy = {.method = CalibrationMethod::entropy};
  EXPECT_EQ(scales_of(quantize(graph, loaded, entropy)), scales_of(quantize(graph, fresh, entropy)));
}

/// Every release must read this file, and make the same of it.
TEST(Cache, ReadsFormat1) {
  Graph graph;
  const Value x = graph.input("x", {kFree, 2, 3, 3});
  const Value hidden =
      relu(conv(x, Tensor::of<float>({2, 2, 1, 1}, {1, -2, 0.5, 3}), {}, {.pads = {1}})).rename("hidden");
  graph.output("y", conv(hidden, Tensor::of<float>({1, 2, 1, 1}, {1, 0.3F})));
  const Calibration calibration = Calibration::load("tests/quant/format1.cache");
  EXPECT_EQ(scales_of(quantize(graph, calibration, {.method = CalibrationMethod::min_max})),
            (std::vector{0.99404192F / 127, 3.19486189F / 255}));
}

TEST(Cache, KnowsItsNetwork) {
  const Calibration calibration = calibrated(planted_network(1, 1));
  EXPECT_TRUE(calibration.matches(planted_network(1, 1)));
  EXPECT_FALSE(calibration.matches(planted_network(1.001F, 1)));
  EXPECT_TRUE(fails_with([&] { quantize(residual_network(), calibration); }, "belongs to another model"));
  EXPECT_EQ(fingerprint(residual_network(1)), fingerprint(residual_network(kFree)));

  Graph start = residual_network();
  start.clear_outputs();
  start.output(start.value("block a"));
  EXPECT_TRUE(calibrated(residual_network()).matches(start));
  EXPECT_FALSE(calibrated(start).matches(residual_network()));

  const auto pooled = [](int64_t stride) {
    Graph graph;
    graph.output("y", max_pool(graph.input("x", {1, 1, 8, 8}), {2}, {.strides = {stride}}));
    return fingerprint(graph);
  };
  EXPECT_NE(pooled(1), pooled(2));
}

TEST(Cache, SurvivesAnEditorAndNoticesDamage) {
  const std::string text = cache_text(calibrated(two_layers()));
  std::string windows = "\xef\xbb\xbf";
  for (const char c : text) windows += c == '\n' ? "\r\n\r\n" : c == ' ' ? "\t" : std::string(1, c);
  EXPECT_EQ(cache_text(from_text(windows)), text);
  EXPECT_EQ(from_text(windows).missing_tensors(two_layers()), std::vector<std::string>{});

  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(text).replace(text.find(from), from.size(), to);
  };
  EXPECT_TRUE(fails_with([&] { from_text(changed("zeros ", "zeros 1")); }, "checksum"));
  EXPECT_TRUE(fails_with([&] { from_text(changed("calibration 2", "calibration 3")); }, "newer release"));
  EXPECT_TRUE(fails_with([&] { from_text(changed("bins ", "bins 999 ")); }, "line 7"));
  EXPECT_TRUE(fails_with([&] { from_text(text.substr(0, text.find("means"))); }, "cut short"));
  EXPECT_TRUE(fails_with([&] { from_text("<html>"); }, "not a calibration cache"));
  EXPECT_TRUE(fails_with([&] { from_text(""); }, "empty"));
}

TEST(TensorRtCache, ImportsEveryHeader) {
  for (const std::string header : {"03ff00000000000003feffffde7210be9", "1", "TRT-8501-EntropyCalibration2"}) {
    const std::string text = header + "\n(Unnamed: ITensor* 9) é%: 3d000000\nin: 3c010204\n";
    EXPECT_EQ(cache_text(from_text(text)), text);
    // After a Relu, 255 steps cover the range that TensorRT gives 127.
    EXPECT_EQ(scales_of(quantize(two_layers(), from_text(text))), (std::vector{1 / 127.0F, 127 / 255.0F / 32}));
  }
  EXPECT_TRUE(fails_with([] { from_text("1\nin: 3c01020400\n"); }, "line 2"));
  EXPECT_TRUE(fails_with([] { from_text("1\nin: bc010204\n"); }, "cannot be right"));
  EXPECT_TRUE(fails_with([] { from_text("1\nin 3c010204\n"); }, "hex digits"));
}

TEST(TensorRtCache, SaysWhatItLacks) {
  const Calibration partial = from_text("1\n(Unnamed: ITensor* 9) é%: 3D000000");
  EXPECT_EQ(partial.missing_tensors(two_layers()), std::vector<std::string>{"in"});
  EXPECT_EQ(scales_of(quantize(two_layers(), partial)).size(), 1U);
  EXPECT_EQ(scales_of(quantize(two_layers(), from_text(cache_text(partial) + "in: 3c01020"))).size(), 1U);
  for (const std::string line : {"in: 7f800000", "in: 7fc00000"}) {
    EXPECT_EQ(from_text(cache_text(partial) + line).missing_tensors(two_layers()), std::vector<std::string>{"in"});
  }
  EXPECT_FALSE(from_text("1\nin: 3c010204\ny: 3c010204\nother: 3c010204").matches(two_layers()));
}

TEST(TensorRtCache, ExportsWhatItImports) {
  const Graph graph = residual_network();
  const std::string text = calibrated(graph).to_tensorrt({.method = CalibrationMethod::min_max});
  EXPECT_TRUE(text.starts_with("TRT-8601-MinMaxCalibration\n"));
  EXPECT_EQ(from_text(text).missing_tensors(graph), std::vector<std::string>{});
  EXPECT_LT(held_out_error(graph, Engine(quantize(graph, from_text(text)))), 0.02);
}

TEST(TensorRtCache, ReadsRealOnes) {
  for (const std::string name : {"CalibrationTableSSD", "trt8501_entropy2.cache"}) {
    const std::string path = shared_data("data/ssd/calibration/" + name);
    if (path.empty()) GTEST_SKIP() << "needs INGOT_TEST_DATA";
    const Calibration calibration = Calibration::load(path);
    EXPECT_GT(std::ranges::count(calibration.to_tensorrt(), '\n'), 20);
    EXPECT_TRUE(fails_with([&] { quantize(residual_network(), calibration); }, name));
  }
}

}  // namespace
}  // namespace ingot::test
