// Builds EfficientAD-M through the graph API from a .wts file, and shows where pictures are unlike normal ones.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/pictures.h"
#include "efficientad/network.h"

namespace {

using namespace ingot;

constexpr const char* kFiles =
    R"(  .wts      A model trained on your own normal pictures with anomalib (EfficientAd, medium size, no padding),
            converted with: ingot-checkpoint-to-wts model.ckpt model.wts
            A .wts made for tensorrtx works as it is
  pictures  PNG, JPEG, WebP, TIFF, GIF, BMP, PPM or PGM, of any size

  ingot-efficientad -m model.wts -i parts/ -o maps/)";

/// ImageNet's statistics, for pixels from 0 to 255.
Preprocessing imagenet_normalization(bool antialias) {
  return {.resize = {.antialias = antialias},
          .mean = {0.485F * 255, 0.456F * 255, 0.406F * 255},
          .scale = {1 / (0.229F * 255), 1 / (0.224F * 255), 1 / (0.225F * 255)}};
}

}  // namespace

int main(int argc, char** argv) {
  std::string weights;
  std::string folder = ".";
  std::vector<std::string> inputs;
  bool like_tensorrtx = false;
  bool save_maps = false;
  examples::CommandLine command_line("ingot-efficientad", "Finds anomalies in pictures with EfficientAD-M.", kFiles);
  command_line.option("-m,--model,--weights", weights, "The .wts file");
  command_line.option("-i,--input", inputs, "Pictures or folders");
  command_line.option("-o,--output", folder, "The folder for NAME_heat.png");
  command_line.flag("--tensorrtx", like_tensorrtx, "Compute what tensorrtx does, not what the model was trained to");
  command_line.flag("--save-maps", save_maps, "Write each map's values too, as NAME_map.npy");
  examples::Runner runner(command_line, "ingot-efficientad");

  return command_line.run(argc, argv, [&] {
    const std::vector<std::string> paths = examples::find_pictures(inputs, runner.files());
    runner.files().reads(weights);
    const std::vector<std::string> drawings = examples::result_paths(paths, folder, "heat.png", runner.files());
    std::vector<std::string> maps;
    if (save_maps) maps = examples::result_paths(paths, folder, "map.npy", runner.files());
    // Training resizes with torchvision, which smooths, and tensorrtx with OpenCV, which does not.
    const Preprocessing how = imagenet_normalization(!like_tensorrtx);
    const Engine& engine = runner.start([&] {
      if (weights.empty()) throw examples::UsageError("give a .wts file with -m, or --load-engine");
      return taking_pictures(examples::efficient_ad(Weights(weights), like_tensorrtx), how, runner, paths);
    });
    const Port& input = engine.inputs().at(0);

    std::filesystem::create_directories(folder);
    for (size_t i = 0; i < paths.size(); ++i) {
      const Tensor picture = read_picture(paths[i]);
      const TensorMap outputs = runner.run({{input.name, preprocess({picture}, input, {.resize = how.resize})}});
      const Tensor& map = examples::output(outputs, "prob");
      write_picture(drawings[i], draw_heat_map(picture, map));
      if (save_maps) write_npy(maps[i], map);
      fmt::print("{}: anomaly score {:.6f}, drawn in {}\n", paths[i], std::ranges::max(map.values<float>()),
                 drawings[i]);
    }
    runner.finish();
    return 0;
  });
}
