#include "ingot/import.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/text.h"
#include "import/caffe/caffe.h"
#include "import/onnx/onnx.h"
#include "import/openvino/openvino.h"
#include "import/tflite/tflite.h"
#include "import/torch/archive.h"
#include "import/uff/uff.h"

namespace ingot {
namespace {

struct ModelFormat {
  std::string_view extension;
  Graph (*read)(const std::string& path, const ImportOptions& options);
};

constexpr std::array<ModelFormat, 6> kModelFormats = {{{".onnx", import_onnx},
                                                       {".prototxt", import_caffe},
                                                       {".uff", import_uff},
                                                       {".tflite", import_tflite},
                                                       {".xml", import_openvino},
                                                       {".pt2", import_torch_archive}}};

const ModelFormat& format_of(const std::string& path) {
  const std::string name = lower_case(path);
  INGOT_CHECK(!name.ends_with(".caffemodel"), invalid_argument,
              "holds only weights; give its .prototxt as the model, and this file as the weights");
  INGOT_CHECK(!name.ends_with(".ingot"), invalid_argument, "is an engine, which is loaded rather than imported");
  const auto* format = std::find_if(kModelFormats.begin(), kModelFormats.end(),
                                    [&](const ModelFormat& known) { return name.ends_with(known.extension); });
  INGOT_CHECK(format != kModelFormats.end(), unsupported,
              "is not a kind of model that Ingot reads: .onnx, .prototxt, .uff, .tflite, .xml, .pt2 or .ingot");
  return *format;
}

void choose_outputs(Graph& graph, const std::vector<std::string>& names) {
  graph.clear_outputs();
  for (const std::string& name : names) graph.output(graph.value(name));
  for (const auto& [input, output] : graph.states()) {
    if (std::ranges::count(names, output) == 0) graph.output(graph.value(output));
  }
}

}  // namespace

Graph import_model(const std::string& path, const ImportOptions& options) {
  for (const std::string& file : {path, options.weights}) {
    if (file.empty() || lower_case(file).ends_with(".pt2")) continue;
    const Bytes bytes = InputFile(file).read(0, kFileKindBytes);
    with_context(file, [&] { reject_foreign_file(bytes.text()); });
  }
  const ModelFormat format = with_context(path, [&] { return format_of(path); });
  INGOT_CHECK(options.weights.empty() || format.read == import_caffe, invalid_argument,
              "{}: holds its own weights; only a .prototxt takes them from another file", path);
  INGOT_CHECK(options.planar_inputs.empty() || format.read == import_uff, invalid_argument,
              "{}: only a .uff model can have planar inputs", path);
  Graph graph = format.read(path, options);
  if (!options.outputs.empty()) with_context(path, [&] { choose_outputs(graph, options.outputs); });
  return graph;
}

}  // namespace ingot
