// Imports a neural collaborative filtering model from UFF, appends TopK, and picks each user's best film.
#include <fmt/core.h>

#include "common/runner.h"
#include "movielens/ratings.h"

namespace {

using namespace ingot;

constexpr const char* kFiles = R"(  sampleMovieLens.uff    The model
  movielens_ratings.txt  Each user's films to score, and the expected best one
  Both are in data/movielens of NVIDIA's TensorRT 5 to 7 packages.

  ingot-movielens --data data/movielens -b 32)";

Graph recommender(const std::string& path, int64_t items, int64_t k) {
  Graph graph = import_model(path, {.shapes = {{"user_input", {kFree, items}}, {"item_input", {kFree, items}}}});
  const TopK best = top_k(flatten(graph.outputs().at(0)), k);
  graph.output("topk_values", best.values);
  graph.output("topk_items", cast(best.indices, DType::int32));
  return graph;
}

TensorMap batch_of(const std::vector<examples::User>& users) {
  std::vector<int32_t> ids;
  std::vector<int32_t> items;
  for (const examples::User& user : users) {
    ids.insert(ids.end(), user.items.size(), user.id);
    items.insert(items.end(), user.items.begin(), user.items.end());
  }
  const Shape shape = {std::ssize(users), std::ssize(users[0].items)};
  return {{"user_input", Tensor::of(shape, ids)}, {"item_input", Tensor::of(shape, items)}};
}

}  // namespace

int main(int argc, char** argv) {
  std::string folder = ".";
  int64_t batch = 32;
  int64_t k = 1;
  bool verbose = false;
  examples::CommandLine command_line("ingot-movielens", "Recommends films, and checks the result.", kFiles);
  command_line.option("--data,--datadir", folder, "The folder with the two files");
  command_line.option("-b,--batch", batch, "Users to score", 1);
  command_line.option("-k,--top-k", k, "Films to print for each user", 1);
  command_line.flag("--verbose", verbose, "Print probabilities too");
  examples::Runner runner(command_line, "ingot-movielens");

  return command_line.run(argc, argv, [&] {
    const std::string ratings = folder + "/movielens_ratings.txt";
    const std::string model = folder + "/sampleMovieLens.uff";
    for (const std::string& path : {ratings, model}) runner.files().reads(path);
    const std::vector<examples::User> users = examples::read_ratings(ratings, batch);
    const int64_t items = std::ssize(users[0].items);
    if (k > items) throw examples::UsageError(fmt::format("-k is {}, but each user has {} films", k, items));
    const TensorMap inputs = batch_of(users);
    runner.start([&] {
      return runner.quantized(recommender(model, items, k),
                              examples::numbered_batches(1, [&](size_t) { return TensorMap(inputs); }));
    });
    const TensorMap outputs = runner.run(inputs);
    const auto positions = examples::output(outputs, "topk_items").values<int32_t>();
    const auto probabilities = examples::output(outputs, "topk_values").values<float>();
    const int64_t kept = std::ssize(positions) / batch;
    if (k > kept) throw examples::UsageError(fmt::format("the engine was built with -k {}", kept));

    const auto film = [&](int32_t item, float probability) {
      return verbose ? fmt::format("{:4} ({:.7f})", item, probability) : fmt::format("{:4}", item);
    };
    int64_t matches = 0;
    for (int64_t row = 0; row < batch; ++row) {
      const examples::User& user = users[row];
      fmt::print("User {:4}  expected {}  predicted", user.id, film(user.expected_item, user.expected_probability));
      for (int64_t i = row * kept; i < row * kept + k; ++i) {
        fmt::print(" {}", film(user.items.at(positions[i]), probabilities[i]));
      }
      const bool is_right = user.items.at(positions[row * kept]) == user.expected_item;
      fmt::print("{}\n", is_right ? "" : "  MISMATCH");
      matches += is_right ? 1 : 0;
    }
    fmt::print("{} of {} users match\n", matches, batch);
    runner.finish();
    return matches == batch ? 0 : 1;
  });
}
