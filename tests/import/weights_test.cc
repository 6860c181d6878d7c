#include <fmt/core.h>

#include <cctype>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

#include "base/file.h"
#include "import/weights/wts.h"
#include "support/support.h"

namespace ingot {
namespace {

using namespace std::string_literals;

class WeightFiles : public testing::Test {
 protected:
  Weights load(const std::string& contents, const std::string& name = "w.wts") const {
    return Weights(folder.write(name, contents));
  }
  testing::AssertionResult refused(const std::string& contents, const std::string& message,
                                   const std::string& name = "w.wts") const {
    return test::fails_with([&] { load(contents, name); }, message);
  }

  test::TemporaryFolder folder;
};

TEST_F(WeightFiles, BothStylesHoweverTheyAreSaved) {
  for (const char* text :
       {"1\nw 3 3f800000 00000000 c0200000\n", "1\nw 0 3 3f800000 0 c0200000\n",
        "\xef\xbb\xbf\x31\r\n\r\nw\t3  3F800000\t00000000 C0200000 ", "1\nw 0 3 3f800000 0 c0200000"}) {
    EXPECT_TRUE(test::is_close(load(text).get("w", {kFree, 1}), Tensor::of<float>({3, 1}, {1, 0, -2.5}))) << text;
  }
}

TEST_F(WeightFiles, TypesAndRecordsThatFitBothStyles) {
  const Weights typed = load("3\ni 3 2 5 ffffffff\nh 1 1 3c00\nb 2 2 80 7f\n");
  EXPECT_TRUE(test::is_close(typed.get("i", {2}), Tensor::of<int32_t>({2}, {5, -1})));
  EXPECT_TRUE(test::is_close(typed.get("h", {}), Tensor::scalar(1.0F).cast(DType::float16)));
  EXPECT_TRUE(test::is_close(typed.get("b", {2}), Tensor::of<int8_t>({2}, {-128, 127})));
  EXPECT_EQ(load("1\nw 2 00000001 00000000\n").tensors().at("w").size(), 2);
}

TEST_F(WeightFiles, EveryBitOfEveryWordSurvives) {
  const Tensor words = test::random_tensor({4000}, 1, DType::uint8);
  const Tensor want = Tensor::copy_of(DType::uint32, {1000}, std::as_bytes(words.values<uint8_t>()));
  std::string text = "1\nw 1000";
  for (const uint32_t word : want.values<uint32_t>())
    text += word % 2 ? fmt::format(" {:08x}", word) : fmt::format(" {:08X}", word);
  const Tensor got = load(text).get("w", {1000});
  EXPECT_TRUE(test::is_close(Tensor::copy_of(DType::uint32, {1000}, std::as_bytes(got.values<float>())), want));
}

TEST_F(WeightFiles, NoOtherCharacterPassesForADigit) {
  for (int code = 0; code < 256; ++code) {
    if (std::isxdigit(code)) continue;
    std::string text = "1\nw 4 00000000 12345678 00000000 00000000\n";
    text[17 + code % 5] = static_cast<char>(code);
    EXPECT_THROW(parse_wts(text), Error) << code;
  }
}

TEST_F(WeightFiles, MistakesAreNamed) {
  EXPECT_TRUE(refused("2\nw 1 3f800000\n", "w.wts: declares 2 tensors, but has 1"));
  EXPECT_TRUE(refused("1\nw 99999999999 3f800000\n", "line 2: 'w': declares 99999999999 values, but has 1"));
  EXPECT_TRUE(refused("1\nw 2 3f800000 3f80", "cut short"));
  EXPECT_TRUE(refused("1\nw 1 3f8000000\n", "is not a hex word"));
  EXPECT_TRUE(refused("2\nw 1 3f800000\nw 1 3f800000\n", "line 3: 'w': the name is used twice"));
  EXPECT_TRUE(refused("w", "the number of tensors"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  const Weights weights = load("1\nmodel.w 2 3f800000 3f800000\n");
  EXPECT_TRUE(test::fails_with([&] { weights.get("w", {2}); }, "no tensor 'w' among its 1, but there is 'model.w'"));
  EXPECT_TRUE(test::fails_with([&] { weights.get("model.w", {3}); }, "has 2 values, but shape [3] needs 3"));
}

TEST_F(WeightFiles, Wts2IsReadByLength) {
  const Weights weights = load("3\na 2 (2, 2) \n \r\n\nb 3 (1,) \x07\0\0\0\nc 0 () \0\0\x80\x3f\n"s, "w.wts2");
  EXPECT_TRUE(test::is_close(weights.tensors().at("a"), Tensor::of<int8_t>({2, 2}, {10, 32, 13, 10})));
  EXPECT_TRUE(test::is_close(weights.tensors().at("b"), Tensor::of<int32_t>({1}, {7})));
  EXPECT_TRUE(test::is_close(weights.tensors().at("c"), Tensor::scalar(1.0F)));
  EXPECT_TRUE(refused("1\na 0 (9,) abc\n", "'a': the file ends inside its 36 bytes", "w.wts2"));
  EXPECT_TRUE(refused("1\na 2 (2,) abc\n", "do not end after 2 bytes", "w.wts2"));
}

TEST_F(WeightFiles, RawTensorsAtAnyOffset) {
  const std::string path = folder.write("w.bin", "x\0\0\x80\x3f"s);
  EXPECT_TRUE(test::is_close(read_raw(path, 1, {1}), Tensor::of<float>({1}, {1})));
  EXPECT_TRUE(test::fails_with([&] { read_raw(path, 2, {1}); }, "needs 4 bytes, but the file has only 5"));
  EXPECT_THROW(read_raw(path, -1, {1}), Error);
}

TEST_F(WeightFiles, MeanPictureWithUnpackedValues) {
  std::string blob;
  protozero::pbf_writer writer(blob);
  for (int field = 1; const int size : {1, 2, 1, 1}) writer.add_int32(field++, size);
  for (const float value : {104.0F, 117.5F}) writer.add_float(5, value);
  EXPECT_TRUE(test::is_close(read_binaryproto(folder.write("mean.binaryproto", blob)),
                             Tensor::of<float>({2, 1, 1}, {104, 117.5})));
}

TEST(TrainedWts, GiveThePublishedResults) {
  if (test::shared_data("data/wts").empty()) GTEST_SKIP() << "needs INGOT_TEST_DATA";
  const Weights weights(test::shared_data("data/wts/lenet5.wts"));
  const auto convolve = [&](const Value& x, const std::string& name, int64_t out) {
    return average_pool(
        relu(conv(x, weights.get(name + ".weight", {out, kFree, 5, 5}), weights.get(name + ".bias", {out}))), {2});
  };
  const auto dense = [&](const Value& x, const std::string& name, int64_t out) {
    return linear(x, weights.get(name + ".weight", {out, kFree}), weights.get(name + ".bias", {out}));
  };
  Graph graph;
  const Value features = flatten(convolve(convolve(graph.input("x", {1, 1, 32, 32}), "conv1", 6), "conv2", 16));
  graph.output("y", softmax(dense(relu(dense(relu(dense(features, "fc1", 120)), "fc2", 84)), "fc3", 10)));

  const char* device = std::getenv("INGOT_TEST_DEVICE");
  Context context(Engine(graph), {.device = device ? device : "cpu", .allow_fallback = false});
  const Tensor got = context.run({{"x", Tensor::of({1, 1, 32, 32}, std::vector(1024, 1.0F))}}).at("y");
  const auto expected = nlohmann::json::parse(read_file(test::shared_data("data/wts/expected.json")).text());
  EXPECT_TRUE(
      test::is_close(got, Tensor::of({1, 10}, expected["lenet5.wts"]["softmax"].get<std::vector<float>>()), 1e-5));
  EXPECT_NEAR(Weights(test::shared_data("data/wts/mlp.wts")).get("linear.weight", {}).values<float>()[0],
              expected["mlp.wts"]["linear.weight"].get<float>(), 1e-6);
}

}  // namespace
}  // namespace ingot
