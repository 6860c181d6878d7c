#include "ingot/c_api.h"

#include <array>
#include <thread>

#include "support/support.h"

namespace ingot::test {
namespace {

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    Graph graph;
    graph.output("y", graph.input("x", {kFree, 2}) * 2);
    bytes = Engine(graph).serialize();
    ASSERT_EQ(ingot_engine_deserialize(bytes.data(), bytes.size(), INGOT_IGNORE_CACHED_CODE, &engine), INGOT_OK);
    ASSERT_EQ(ingot_context_create(engine, nullptr, nullptr, 1, &context), INGOT_OK);
  }
  void TearDown() override {
    ingot_engine_free(engine);
    ingot_context_free(context);
  }

  static testing::AssertionResult failed(ingot_status got, ingot_status want, std::string_view text) {
    if (got == want && std::string_view(ingot_last_error()).find(text) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "status " << got << ": " << ingot_last_error();
  }

  std::vector<std::byte> bytes;
  ingot_engine* engine = nullptr;
  ingot_context* context = nullptr;
  std::array<float, 4> values = {1, 2, 3, 4};
  std::array<int64_t, 2> shape = {2, 2};
  ingot_tensor input = {values.data(), INGOT_FLOAT32, 2, shape.data()};
};

TEST_F(CApi, DescribesPorts) {
  EXPECT_EQ(ingot_engine_input_count(engine), 1);
  EXPECT_EQ(ingot_engine_output_count(engine), 1);
  ingot_port port;
  ASSERT_EQ(ingot_engine_input(engine, 0, &port), INGOT_OK);
  EXPECT_STREQ(port.name, "x");
  EXPECT_EQ(port.dtype, INGOT_FLOAT32);
  EXPECT_EQ(Shape(port.shape, port.shape + port.rank), (Shape{-1, 2}));
  EXPECT_TRUE(failed(ingot_engine_output(engine, 1, &port), INGOT_ERROR_INVALID_ARGUMENT, "out of range"));
}

TEST_F(CApi, FeedsAnOutputBack) {
  ASSERT_EQ(ingot_context_feed_back(context, "y", "x"), INGOT_OK);
  ASSERT_EQ(ingot_context_bind(context, "x", &input), INGOT_OK);
  for (int run = 0; run < 3; ++run) ASSERT_EQ(ingot_context_run(context), INGOT_OK);
  ASSERT_EQ(ingot_context_release_scratch(context), INGOT_OK);
  ingot_tensor output;
  ASSERT_EQ(ingot_context_output(context, "y", &output), INGOT_OK);
  EXPECT_EQ(static_cast<float*>(output.data)[3], 32);
  EXPECT_TRUE(failed(ingot_context_feed_back(context, "y", nullptr), INGOT_ERROR_INVALID_ARGUMENT, "'input' is null"));
}

TEST_F(CApi, RunsIntoItsOwnMemoryOrTheCallers) {
  ASSERT_EQ(ingot_context_bind(context, "x", &input), INGOT_OK);
  ASSERT_EQ(ingot_context_run(context), INGOT_OK);
  ingot_tensor output;
  ASSERT_EQ(ingot_context_output(context, "y", &output), INGOT_OK);
  EXPECT_EQ(Shape(output.shape, output.shape + output.rank), (Shape{2, 2}));
  EXPECT_EQ(static_cast<float*>(output.data)[3], 8);

  std::array<float, 4> mine{};
  output = {mine.data(), INGOT_FLOAT32, 2, shape.data()};
  values[0] = 5;
  ASSERT_EQ(ingot_context_bind(context, "y", &output), INGOT_OK);
  ASSERT_EQ(ingot_context_run(context), INGOT_OK);
  EXPECT_EQ(mine, (std::array<float, 4>{10, 4, 6, 8}));
}

TEST_F(CApi, ReportsBadFiles) {
  ingot_engine* other = engine;
  EXPECT_TRUE(failed(ingot_engine_load("absent.ingot", 0, &other), INGOT_ERROR_IO, "absent.ingot"));
  EXPECT_EQ(other, nullptr);
  EXPECT_TRUE(failed(ingot_engine_import("absent.onnx", nullptr, &other), INGOT_ERROR_IO, "absent.onnx"));
  EXPECT_TRUE(failed(ingot_engine_deserialize(bytes.data(), 30, 0, &other), INGOT_ERROR_INVALID_MODEL, "truncated"));
}

TEST_F(CApi, ReportsBadCalls) {
  constexpr ingot_status kInvalid = INGOT_ERROR_INVALID_ARGUMENT;
  ingot_context* other = nullptr;
  EXPECT_TRUE(failed(ingot_context_create(engine, "tpu", nullptr, 0, &other), kInvalid, "tpu"));
  EXPECT_TRUE(failed(ingot_context_create(nullptr, nullptr, nullptr, 0, &other), kInvalid, "'engine' is null"));
  EXPECT_TRUE(failed(ingot_context_run(context), kInvalid, "'x'"));
  EXPECT_TRUE(failed(ingot_context_bind(context, "z", &input), kInvalid, "'z'"));
  EXPECT_TRUE(failed(ingot_context_bind(context, nullptr, &input), kInvalid, "'name' is null"));
  input.rank = -1;
  EXPECT_TRUE(failed(ingot_context_bind(context, "x", &input), kInvalid, "-1 axes"));
  input.dtype = 99;
  EXPECT_TRUE(failed(ingot_context_bind(context, "x", &input), kInvalid, "not an element type"));
  std::thread([] { EXPECT_STREQ(ingot_last_error(), ""); }).join();
}

}  // namespace
}  // namespace ingot::test
