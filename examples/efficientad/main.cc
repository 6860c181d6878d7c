// Builds EfficientAD through the graph API from a .wts file, and shows where pictures are unlike normal ones.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "common/pictures.h"
#include "efficientad/network.h"

namespace {

using namespace ingot;

constexpr const char* kFiles =
    R"(  .wts      A model trained on your own normal pictures with anomalib (EfficientAd, small or medium),
            converted with: ingot-checkpoint-to-wts model.ckpt model.wts
            A .wts made for tensorrtx works as it is
  .ingot    In its place, with --load-engine: what ingot-train-efficientad wrote
  pictures  PNG, JPEG, WebP, TIFF, GIF, BMP, PPM or PGM, of any size

  ingot-efficientad -m model.wts -i parts/ -o maps/)";

/// ImageNet's statistics, for pixels from 0 to 255.
Preprocessing imagenet_normalization(bool antialias) {
  return {.resize = {.antialias = antialias},
          .mean = {0.485F * 255, 0.456F * 255, 0.406F * 255},
          .scale = {1 / (0.229F * 255), 1 / (0.224F * 255), 1 / (0.225F * 255)}};
}

double as_number(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (*end != 0 || std::isnan(number)) throw examples::UsageError("the threshold '" + text + "' is not a number");
  return number;
}

}  // namespace

int main(int argc, char** argv) {
  std::string weights;
  std::string folder = ".";
  std::vector<std::string> inputs;
  std::string threshold;
  bool padded = false;
  bool unpadded_maps = false;
  bool like_tensorrtx = false;
  bool save_maps = false;
  examples::CommandLine command_line("ingot-efficientad", "Finds anomalies in pictures with EfficientAD.", kFiles);
  command_line.option("-m,--model,--weights", weights, "The .wts file");
  command_line.option("-i,--input", inputs, "Pictures or folders");
  command_line.option("-o,--output", folder, "The folder for NAME_heat.png");
  command_line.option("--threshold", threshold,
                      "Sort pictures that score above this into defective/, and others into good/");
  command_line.flag("--padded", padded, "The model was trained with padding=True");
  command_line.flag("--unpadded-maps", unpadded_maps, "The model was trained with pad_maps=False");
  command_line.flag("--tensorrtx", like_tensorrtx, "Compute what tensorrtx does, not what the model was trained to");
  command_line.flag("--save-maps", save_maps, "Write each map's values too, as NAME_map.npy");
  examples::Runner runner(command_line, "ingot-efficientad");

  return command_line.run(argc, argv, [&] {
    const std::vector<std::string> paths = examples::find_pictures(inputs, runner.files());
    runner.files().reads(weights);
    std::map<std::string, std::vector<std::string>> drawings;
    for (const char* verdict : {"", "good", "defective"})
      drawings[verdict] =
          examples::result_paths(paths, std::filesystem::path(folder) / verdict, "heat.png", runner.files());
    std::vector<std::string> maps;
    if (save_maps) maps = examples::result_paths(paths, folder, "map.npy", runner.files());
    // Training resizes with torchvision, which smooths, and tensorrtx with OpenCV, which does not.
    const Preprocessing how = imagenet_normalization(!like_tensorrtx);
    const Engine& engine = runner.start([&] {
      if (weights.empty()) throw examples::UsageError("give a .wts file with -m, or --load-engine");
      Graph graph = examples::efficient_ad(Weights(weights), {padded, !unpadded_maps}, like_tensorrtx);
      graph.set_metadata("threshold", threshold);
      return taking_pictures(graph, how, runner, paths);
    });
    if (threshold.empty() && engine.metadata().contains("threshold")) threshold = engine.metadata().at("threshold");
    const double bound = threshold.empty() ? 0 : as_number(threshold);
    const Preprocessing on_host = stored_preprocessing(engine.metadata()).value_or(Preprocessing{.resize = how.resize});
    const Port& input = engine.inputs().at(0);

    for (size_t i = 0; i < paths.size(); ++i) {
      const Tensor picture = read_picture(paths[i]);
      const TensorMap outputs = runner.run({{input.name, preprocess({picture}, input, on_host)}});
      const Tensor& map = examples::output(outputs, "prob");
      const float score = std::ranges::max(map.values<float>());
      const std::string verdict = threshold.empty() ? "" : score <= bound ? "good" : "defective";
      std::filesystem::create_directories(std::filesystem::path(folder) / verdict);
      write_picture(drawings[verdict][i], draw_heat_map(picture, map));
      if (save_maps) write_npy(maps[i], map);
      fmt::print("{}: anomaly score {:.6f}, {}drawn in {}\n", paths[i], score, verdict.empty() ? "" : verdict + ", ",
                 drawings[verdict][i]);
    }
    runner.finish();
    return 0;
  });
}
