// Builds LeNet through the graph API from a file of raw weights, and reads handwritten digits.
#include <fmt/core.h>

#include <filesystem>

#include "common/runner.h"
#include "lenet/digits.h"

namespace {

using namespace ingot;

constexpr int64_t kDigits = 10;
constexpr const char* kFiles =
    R"(  lenet.bin     The weights, from samples/cpp/model_creation_sample in github.com/openvinotoolkit/openvino
  lenet.labels  Optional, beside the weights: one label per line
  pictures      White digits on black: PNG, JPEG and the like, or MNIST's idx3 "ubyte" files

  ingot-lenet -m lenet.bin -i digits/ -nt 3)";

Graph lenet(const std::string& path) {
  constexpr uintmax_t kFileSize = 1724336;
  const auto weights = [&](int64_t offset, const Shape& shape) { return read_raw(path, offset, shape); };

  Graph graph;
  Value x = graph.input("data", {kFree, 1, 28, 28});
  x = max_pool(conv(x, weights(0, {20, 1, 5, 5}), weights(2000, {20})), {2});
  x = max_pool(conv(x, weights(2080, {50, 20, 5, 5}), weights(102080, {50})), {2});
  x = relu(linear(flatten(x), weights(102296, {500, 800}), weights(1702296, {500})));
  x = graph.output("logits", linear(x, weights(1704296, {10, 500}), weights(1724296, {10})));
  graph.output("probabilities", softmax(x));

  if (std::filesystem::file_size(path) != kFileSize) {
    throw std::runtime_error(fmt::format("{}: is not lenet.bin, which has {} bytes", path, kFileSize));
  }
  return graph;
}

/// Empty if there is no such file.
std::string labels_beside(const std::string& weights) {
  const std::string path = std::filesystem::path(weights).replace_extension(".labels");
  return !weights.empty() && std::filesystem::exists(path) ? path : "";
}

}  // namespace

int main(int argc, char** argv) {
  std::string weights;
  std::vector<std::string> paths;
  int64_t top = kDigits;
  bool invert = false;
  examples::CommandLine command_line("ingot-lenet", "Reads handwritten digits with LeNet.", kFiles);
  command_line.option("-m,--model", weights, "The weights, lenet.bin");
  command_line.option("-i,--input", paths, "Pictures or folders; together they are one batch");
  command_line.option("-nt", top, "Classes to print, from 1 to 10; -nt works too", 1, kDigits);
  command_line.flag("--invert", invert, "The pictures are black on white");
  examples::Runner runner(command_line, "ingot-lenet");

  return command_line.run(argc, argv, [&] {
    const examples::Digits digits = examples::read_digits(paths);
    const std::string labels_path = labels_beside(weights);
    for (const std::string& path : digits.paths) runner.files().reads(path);
    for (const std::string& path : {weights, labels_path}) runner.files().reads(path);
    const Preprocessing how = invert ? Preprocessing{.mean = {255}, .scale = {-1}} : Preprocessing{};
    const TensorMap inputs = {{"data", preprocess(digits.pictures, {.shape = {kFree, 1, 28, 28}}, how)}};
    runner.start([&] {
      if (weights.empty()) throw examples::UsageError("give lenet.bin with -m, or --load-engine");
      return runner.quantized(
          lenet(weights), examples::numbered_batches(1, [&](size_t) { return TensorMap(inputs); }),
          [&](const std::string& path, const Port& input) { return preprocess({read_picture(path)}, input, how); });
    });
    const TensorMap outputs = runner.run(inputs);

    const auto labels = labels_path.empty() ? std::vector<std::string>() : read_labels(labels_path, kDigits);
    // Raw pixels saturate the softmax, so only the logits can rank the classes after the first.
    const auto best = top_classes(examples::output(outputs, "logits"), top);
    const auto probabilities = examples::output(outputs, "probabilities").values<float>();
    const size_t classes = probabilities.size() / digits.paths.size();
    for (size_t item = 0; item < best.size(); ++item) {
      fmt::print("{}\n  class  probability        logit  label\n", digits.paths[item]);
      for (const auto& [index, logit] : best[item]) {
        fmt::print("  {:5}  {:11.7f}  {:11.4f}  {}\n", index, probabilities[item * classes + index], logit,
                   index < std::ssize(labels) ? labels[index] : std::to_string(index));
      }
    }
    runner.finish();
    return 0;
  });
}
