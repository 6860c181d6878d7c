#include <cmath>

#include "base/shape.h"
#include "ingot/npy.h"
#include "ingot/vision.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using Numbers = std::vector<std::vector<int64_t>>;

Graph taking(const Shape& shape) {
  Graph graph;
  graph.input("x", shape);
  return graph;
}

/// The elements of each batch of one input.
Numbers drain(const Graph& graph, const std::string& path, const BatchOptions& options = {},
              const std::string& input = "x") {
  const Batches batches = read_batches(graph, path, options);
  Numbers all;
  while (const std::optional<TensorMap> batch = batches.next()) all.push_back(to_ints(batch->at(input)));
  return all;
}

/// A .batch file of samples with one element.
std::string batch_file(const std::vector<float>& samples, bool labels) {
  const int32_t header[] = {static_cast<int32_t>(samples.size()), 1, 1, 1};
  const std::string data(reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(float));
  return std::string(reinterpret_cast<const char*>(header), sizeof header) + data + (labels ? data : "");
}

TEST(Batches, RegroupTensorRtFilesInNumericOrder) {
  const TemporaryFolder folder;
  folder.write("batch10.batch", batch_file({5, 6}, false));
  folder.write("batch2.BATCH", batch_file({3, 4}, true));
  folder.write("batch0.batch", batch_file({1, 2}, false));
  folder.write("batch0.list", "cat.jpg");
  const Graph free = taking({kFree, 1, 1, 1});
  EXPECT_EQ(drain(free, folder.path(), {.batch_size = 4}), (Numbers{{1, 2, 3, 4}, {5, 6}}));
  EXPECT_EQ(drain(free, folder.path(), {.first_batch = 1, .batch_count = 2}), (Numbers{{2}, {3}}));
  EXPECT_EQ(drain(taking({4, 1, 1, 1}), folder.path()), (Numbers{{1, 2, 3, 4}, {5, 6, 5, 6}}));
  EXPECT_TRUE(fails_with([&] { drain(free, folder.path(), {.first_batch = 9}); }, "there are only 6"));
  EXPECT_TRUE(fails_with(
      [&] {
        drain(free, folder.write("cut.batch", batch_file({1, 2}, false).substr(0, 22)));
      },
      "cut.batch: shape [2, 1, 1, 1] needs 8 bytes"));
}

TEST(Batches, TakeArraysWithOrWithoutABatchAxis) {
  const TemporaryFolder folder;
  write_npy(folder.path("a.npy"), Tensor::of<double>({2}, {1, 2}));
  write_npy(folder.path("b.npy"), Tensor::of<float>({2, 2}, {3, 4, 5, 6}));
  write_npy(folder.path("c.npy"), Tensor::of<float>({2, 1, 2}, {7, 8, 9, 10}));
  EXPECT_EQ(drain(taking({1, 2}), folder.path()), (Numbers{{1, 2}, {3, 4}, {5, 6}, {7, 8}, {9, 10}}));
  EXPECT_EQ(drain(taking({kFree, kFree}), folder.path("b.npy"), {.batch_size = 8}), (Numbers{{3, 4, 5, 6}}));
  EXPECT_TRUE(fails_with([&] { drain(taking({1, 3}), folder.path()); }, "a.npy: its shape [2] does not fit input 'x'"));
  write_npy(folder.path("d.npy"), Tensor::of<float>({2}, {1, NAN}));
  EXPECT_TRUE(fails_with([&] { drain(taking({1, 2}), folder.path()); }, "d.npy: sample 0: element 1 is NaN"));
}

TEST(Batches, FindEachOfSeveralInputs) {
  const TemporaryFolder folder;
  Graph graph = taking({kFree});
  graph.input("item/id:0", {kFree}, DType::int32);
  write_npy(folder.path("x.npy"), Tensor::of<float>({2}, {1, 2}));
  EXPECT_TRUE(fails_with([&] { drain(graph, folder.path()); }, "a file 'item_id_0.npy'"));
  write_npy(folder.path("item_id_0.npy"), Tensor::of<int64_t>({2}, {3, 4}));
  EXPECT_EQ(drain(graph, folder.path(), {}, "item/id:0"), (Numbers{{3}, {4}}));
  write_npy(folder.path("x.npy"), Tensor::of<float>({1}, {1}));
  EXPECT_TRUE(fails_with([&] { drain(graph, folder.path()); }, "'x' has fewer samples"));
}

TEST(Batches, ReadPictures) {
  const TemporaryFolder folder;
  const Graph graph = taking({kFree, 3, 1, 1});
  EXPECT_TRUE(fails_with([&] { drain(graph, folder.path()); }, "the folder has no pictures"));
  EXPECT_TRUE(fails_with([&] { drain(graph, folder.path("absent")); }, "absent: No such file"));
  write_picture(folder.path("a.png"), Tensor::of<uint8_t>({1, 2, 3}, {10, 20, 30, 10, 20, 30}));
  write_picture(folder.path("b.pgm"), Tensor::of<uint8_t>({1, 1, 1}, {7}));
  EXPECT_EQ(drain(graph, folder.path(), {.batch_size = 2}), (Numbers{{10, 20, 30, 7, 7, 7}}));
  EXPECT_EQ(read_batches(graph, folder.path()).count, 2);
  const auto as_bgr = [](const std::string& path, const Port& input) {
    return preprocess({read_picture(path)}, input, {.order = ChannelOrder::bgr});
  };
  EXPECT_EQ(drain(graph, folder.path(), {.batch_count = 1, .read_picture = as_bgr}), (Numbers{{30, 20, 10}}));
  write_npy(folder.path("labels.npy"), Tensor::of<float>({1}, {1}));
  EXPECT_TRUE(fails_with([&] { drain(graph, folder.path()); }, "more than one kind"));
}

}  // namespace
}  // namespace ingot::test
