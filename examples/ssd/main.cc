// Imports a single-shot detector from Caffe, prints what it finds, and draws the boxes.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "common/pictures.h"

namespace {

using namespace ingot;

constexpr const char* kFiles = R"(  .prototxt    An SSD's deploy.prototxt, as it comes or as edited for TensorRT
  .caffemodel  Its weights. VGG_VOC0712_SSD_300x300_iter_120000.caffemodel, and its prototxt, are in the SSD300
               archive that github.com/weiliu89/caffe/tree/ssd links to
  pictures     PNG, JPEG, WebP, TIFF, GIF, BMP, PPM or PGM, of any size

  ingot-ssd -m deploy.prototxt -w ssd.caffemodel -i bus.ppm
  For MobileNet-SSD (github.com/chuanqi305/MobileNet-SSD) add --mean 127.5 --scale 0.007843)";

std::vector<std::string> pascal_voc_labels() {
  return {"background", "aeroplane", "bicycle",     "bird",  "boat",        "bottle", "bus",
          "car",        "cat",       "chair",       "cow",   "diningtable", "dog",    "horse",
          "motorbike",  "person",    "pottedplant", "sheep", "sofa",        "train",  "tvmonitor"};
}

/// The network with a free batch size, and its rows of detections as the only output.
Graph detector(const std::string& prototxt, const std::string& weights) {
  if (prototxt.empty() || weights.empty()) throw examples::UsageError("give -m and -w, or --load-engine");
  Shape shape = import_model(prototxt, {.weights = weights}).inputs().at(0).shape();
  shape.at(0) = kFree;
  Graph graph = import_model(prototxt, {.weights = weights, .shapes = {{"", shape}}});
  for (const Node& node : graph.nodes()) {
    if (node.op() != "DetectionOutput") continue;
    graph.clear_outputs();
    graph.output("detection_out", node.output(0));
    return graph;
  }
  throw std::runtime_error(prototxt + ": has no DetectionOutput layer");
}

void print_boxes(const std::vector<Box>& boxes, const Tensor& picture, const std::vector<std::string>& labels) {
  const auto pixel = [&](float edge, int axis) {
    return std::clamp(edge, 0.0F, 1.0F) * static_cast<float>(picture.shape()[axis]);
  };
  for (const Box& box : boxes) {
    fmt::print("  {:<12} {:.4f}  ({:.1f}, {:.1f}) to ({:.1f}, {:.1f})\n",
               box.label < std::ssize(labels) ? labels.at(box.label) : std::to_string(box.label), box.score,
               pixel(box.left, 1), pixel(box.top, 0), pixel(box.right, 1), pixel(box.bottom, 0));
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string prototxt;
  std::string weights;
  std::string labels_path;
  std::string folder = ".";
  std::vector<std::string> inputs;
  double threshold = 0.6;
  int64_t batch = 1;
  // Caffe resizes with OpenCV, which does not smooth.
  Preprocessing how = {.resize = {.antialias = false}, .order = ChannelOrder::bgr, .mean = {104, 117, 123}};
  examples::CommandLine command_line("ingot-ssd", "Finds objects in pictures with a Caffe SSD.", kFiles);
  command_line.option("-m,--model", prototxt, "The .prototxt");
  command_line.option("-w,--weights", weights, "The .caffemodel");
  command_line.option("-i,--input", inputs, "Pictures or folders");
  command_line.option("-o,--output", folder, "The folder for NAME_boxes.png");
  command_line.option("-b,--batch", batch, "Pictures per run", 1);
  command_line.option("--threshold", threshold, "The confidence that a box must exceed", 0, 1);
  command_line.option("--labels", labels_path, "One name per line, the background's too; else Pascal VOC's");
  command_line.option("--mean", how.mean, "Subtracted from blue, green and red");
  command_line.option("--scale", how.scale, "Multiplies the pixels after that");
  examples::Runner runner(command_line, "ingot-ssd");

  return command_line.run(argc, argv, [&] {
    const std::vector<std::string> paths = examples::find_pictures(inputs, runner.files());
    for (const std::string& path : {prototxt, weights, labels_path}) runner.files().reads(path);
    const std::vector<std::string> results = examples::result_paths(paths, folder, "boxes.png", runner.files());
    const std::vector<std::string> labels = labels_path.empty() ? pascal_voc_labels() : read_labels(labels_path);
    const Port input =
        runner.start([&] { return taking_pictures(detector(prototxt, weights), how, runner, paths); }).inputs().at(0);

    std::filesystem::create_directories(folder);
    for (size_t first = 0; first < paths.size(); first += batch) {
      std::vector<Tensor> pictures;
      for (size_t i = first; i < std::min<size_t>(first + batch, paths.size()); ++i) {
        pictures.push_back(read_picture(paths[i]));
      }
      const TensorMap outputs = runner.run({{input.name, preprocess(pictures, input, {.resize = how.resize})}});
      for (int64_t item = 0; item < std::ssize(pictures); ++item) {
        const std::vector<Box> boxes =
            detected_boxes(examples::output(outputs, "detection_out"), item, static_cast<float>(threshold));
        const std::string& result = results[first + item];
        write_picture(result, draw_boxes(pictures[item], boxes, labels));
        fmt::print("{}: {} found, drawn in {}\n", paths[first + item], boxes.size(), result);
        print_boxes(boxes, pictures[item], labels);
      }
    }
    runner.finish();
    return 0;
  });
}
