#include "format/file.h"

#include <cstring>

#include "format/file_layout.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using FileBytes = std::vector<std::byte>;

FileBytes written(const EngineImage& image) {
  FileBytes file;
  write_engine(image, [&](std::span<const std::byte> piece) { file.insert(file.end(), piece.begin(), piece.end()); });
  return file;
}

EngineImage read_back(std::span<const std::byte> file) { return read_engine(copy_bytes(file)); }

/// Gives an altered index the checksum that lets it through to the checks behind.
void reseal(FileBytes& file) {
  EngineHeader header{};
  std::memcpy(&header, file.data(), sizeof(header));
  header.index_checksum = section_checksum(std::span(file).subspan(sizeof(header), header.index_bytes));
  std::memcpy(file.data(), &header, sizeof(header));
}

Graph scaling_branch(double factor) {
  Graph branch;
  branch.output("scaled", add_input(branch, "captured", {DType::float32, std::nullopt}) * factor);
  return branch;
}

/// Has every kind of attribute and of value that the format can hold.
EngineImage varied_image() {
  Graph graph;
  const Value x = graph.input("picture \"é\"", {kFree, 2, 4, 4});
  const Value flag = graph.input("flag", {}, DType::boolean);
  graph.begin_layer("stem");
  const Value features = conv(x, random_tensor({3, 2, 3, 3}, 1), {}, {.pads = {1}}).rename("features");
  graph.begin_layer("");
  const Value larger = resize(leaky_relu(features, -0.0), {8, 8});
  graph.output("y", add_op(Op::If, {flag, larger}, {{"then", scaling_branch(2)}, {"else", scaling_branch(3)}}));
  graph.output("classes", top_k(flatten(features), 2).indices);
  graph.output("mask", graph.constant(random_tensor({5}, 2, DType::boolean)));
  graph.output("nothing", graph.constant(Tensor(DType::float16, {0, 3})));
  graph.output(flag);
  return {graph, {Precision::fp16, {"stem", "head"}, true, false}, {}};
}

EngineImage image_with_caches() {
  EngineImage image = varied_image();
  image.caches["first"] = copy_bytes(section_bytes(random_tensor({70}, 3, DType::uint8)));
  image.caches["second"] = copy_bytes(section_bytes(random_tensor({9}, 4, DType::uint8)));
  return image;
}

TEST(EngineFile, KeepsTheGraphAndTheOptions) {
  const EngineImage image = varied_image();
  const EngineImage loaded = read_back(written(image));
  EXPECT_EQ(loaded.graph.to_string(), image.graph.to_string());
  EXPECT_EQ(loaded.options.precision, Precision::fp16);
  EXPECT_EQ(loaded.options.fp32_layers, image.options.fp32_layers);
  EXPECT_TRUE(loaded.options.allow_tf32);
  EXPECT_FALSE(loaded.options.optimize);
  EXPECT_EQ(loaded.graph.value("features").producer().name(), "stem");
  const TensorMap inputs = random_inputs(image.graph, 3);
  const TensorMap got = reference_outputs(loaded.graph, inputs);
  for (const auto& [name, want] : reference_outputs(image.graph, inputs)) EXPECT_TRUE(is_close(got.at(name), want));
}

TEST(EngineFile, GivesTheSameBytesAgain) {
  const FileBytes file = written(image_with_caches());
  EXPECT_EQ(written(image_with_caches()), file);
  EXPECT_EQ(written(read_back(file)), file);
}

TEST(EngineFile, StoresEqualWeightsOnceAndReadsThemInPlace) {
  Graph graph;
  const Tensor weights = random_tensor({100, 100}, 1);
  const Value first = graph.constant(weights).rename("first");
  const Value second = graph.constant(weights.clone()).rename("second");
  graph.output("y", matmul(matmul(graph.input("x", {1, 100}), first), second));
  Bytes file = copy_bytes(written({graph, {}, {}}));
  EXPECT_LT(file.span.size(), weights.bytes() + 2000);

  const Graph loaded = read_engine(file).graph;
  const void* place = file.span.last(weights.bytes()).data();
  file = {};
  EXPECT_EQ(loaded.value("first").constant().data(), place);
  EXPECT_EQ(loaded.value("second").constant().data(), place);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(place) % 64, 0);
  EXPECT_TRUE(is_close(loaded.value("first").constant(), weights));
}

TEST(EngineFile, RefusesEveryTruncationAndAnyAddition) {
  FileBytes file = written(image_with_caches());
  EXPECT_TRUE(fails_with([] { read_back({}); }, "empty"));
  for (size_t size = 1; size < file.size(); ++size) {
    ASSERT_TRUE(fails_with([&] { read_back(std::span(file).first(size)); }, "truncated")) << size;
  }
  file.emplace_back();
  EXPECT_TRUE(fails_with([&] { read_back(file); }, "other data follows"));
}

TEST(EngineFile, NoticesDamageToEveryByte) {
  FileBytes file = written(varied_image());
  for (size_t i = 0; i < file.size(); ++i) {
    file[i] ^= std::byte{0x10};
    ASSERT_TRUE(fails_with([&] { read_back(file); }, "engine file")) << i;
    file[i] ^= std::byte{0x10};
  }
}

TEST(EngineFile, DropsOnlyTheDamagedCache) {
  const EngineImage image = image_with_caches();
  FileBytes file = written(image);
  file.back() ^= std::byte{1};
  std::string warnings;
  set_log_handler([&](LogLevel, std::string_view message) { warnings += message; });
  const EngineImage loaded = read_back(file);
  set_log_handler({});
  ASSERT_EQ(loaded.caches.size(), 1);
  EXPECT_EQ(loaded.caches.at("first").text(), image.caches.at("first").text());
  EXPECT_EQ(warnings, "the engine's cache for 'second' is damaged, and will be rebuilt");
}

TEST(EngineFile, ForgetsItsCachesWhenAskedToIgnoreThem) {
  const FileBytes file = written(image_with_caches());
  EXPECT_EQ(read_back(Engine::deserialize(file).serialize()).caches.size(), 2);
  EXPECT_EQ(read_back(Engine::deserialize(file, {.use_cached_code = false}).serialize()).caches.size(), 0);
}

TEST(EngineFile, SaysWhenItIsFromANewerRelease) {
  FileBytes file = written(varied_image());
  file[offsetof(EngineHeader, format)] = std::byte{2};
  EXPECT_TRUE(fails_with([&] { read_back(file); }, "format 2, from a newer release"));
}

TEST(EngineFile, NamesAnotherKindOfFile) {
  const std::string_view page = "<!DOCTYPE html><html><body>Sign in</body></html>";
  EXPECT_TRUE(fails_with([&] { read_back(std::as_bytes(std::span(page))); }, "HTML"));
}

TEST(EngineFile, NamesAnOperatorThatIsNotRegistered) {
  FileBytes file = written(varied_image());
  file[copy_bytes(file).text().find("Conv")] = std::byte{'K'};
  reseal(file);
  EXPECT_TRUE(fails_with([&] { read_back(file); }, "'stem': there is no operator 'Konv'"));
}

TEST(EngineFile, BlamesWhatItDoesNotKnowOnTheNewerReleaseThatWroteIt) {
  for (const char* known : {"Conv", "groups", "float16", "fp16"}) {
    FileBytes file = written(varied_image());
    file[copy_bytes(file).text().find(known) + 3] = std::byte{'?'};
    file[copy_bytes(file).text().find(version())] = std::byte{'9'};
    reseal(file);
    EXPECT_TRUE(fails_with([&] { read_back(file); }, "from a newer release, 9")) << known;
  }
}

TEST(EngineFile, ChecksAnIndexWhoseChecksumIsRight) {
  const FileBytes original = written(varied_image());
  EngineHeader header{};
  std::memcpy(&header, original.data(), sizeof(header));
  size_t refused = 0;
  for (size_t i = 0; i < header.index_bytes; ++i) {
    FileBytes file = original;
    file[sizeof(header) + i] ^= std::byte(1 << i % 8);
    reseal(file);
    try {
      read_back(file);
    } catch (const Error& error) {
      ASSERT_NE(error.code(), ErrorCode::internal) << error.what();
      ASSERT_NE(error.code(), ErrorCode::invalid_argument) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, header.index_bytes / 2);  // the rest hit names, padding and harmless settings
}

TEST(EngineFile, RefusesABooleanThatIsNotZeroOrOne) {
  Graph graph;
  Tensor mask(DType::boolean, {4});
  std::memset(mask.data(), 2, mask.bytes());
  graph.output("mask", graph.constant(mask));
  EXPECT_TRUE(fails_with([&] { read_back(written({graph, {}, {}})); }, "neither 0 nor 1"));
}

TEST(EngineFile, KeepsToTheNestingLimit) {
  const FileBytes file = written(varied_image());
  const EngineImage image = varied_image();
  const Limits usual = limits();
  set_limits({.nesting = 0});
  EXPECT_TRUE(fails_with([&] { read_back(file); }, "nested past the limit of 0"));
  EXPECT_TRUE(fails_with([&] { written(image); }, "nested past the limit of 0"));
  set_limits(usual);
}

}  // namespace
}  // namespace ingot::test
