// libFuzzer's entry points, with a target for each parser. INGOT_FUZZ_TARGET chooses one, and .ci/fuzz runs them all.
// An `Error` is the right answer to a bad file. Any other exception is a finding, as is a sanitizer's report.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/text_file.h"
#include "engine/file.h"
#include "engine/file_layout.h"
#include "graph/graph.h"
#include "import/caffe/caffe.h"
#include "import/caffe/caffemodel.h"
#include "import/onnx/onnx.h"
#include "import/tflite/tflite.h"
#include "import/uff/uff.h"
#include "import/weights/wts.h"
#include "ingot/ingot.h"
#include "passes/passes.h"

namespace ingot {
namespace {

std::span<const std::byte> bytes_of(std::string_view data) { return std::as_bytes(std::span(data)); }

/// A graph that was accepted must also be safe to optimise and to run.
void exercise(const Graph& imported) {
  const Graph graph = fuse_integer(simplify(imported));
  std::vector<Tensor> inputs;
  for (const Value& input : graph.inputs()) {
    Shape shape = input.shape();
    std::replace(shape.begin(), shape.end(), kFree, int64_t{2});
    inputs.emplace_back(input.dtype(), shape);
  }
  interpret(graph, inputs);
}

/// A zero byte separates the prototxt from the caffemodel.
void fuzz_caffe(std::string_view data) {
  const size_t end = std::min(data.find('\0'), data.size());
  exercise(parse_caffe(data.substr(0, end), data.substr(std::min(end + 1, data.size())), {}));
}

/// Whoever crafts a file can mend its checksum, so this does too.
void fuzz_engine(std::string_view data) {
  std::string file(data);
  EngineHeader header{};
  if (file.size() >= sizeof header) {
    std::memcpy(&header, file.data(), sizeof header);
    header.index_checksum = section_checksum(bytes_of(data.substr(sizeof header, header.index_bytes)));
    std::memcpy(file.data(), &header, sizeof header);
  }
  exercise(read_engine(copy_bytes(bytes_of(file))).graph);
}

void fuzz_npy(std::string_view data) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data.data(), data.size(), 0) != std::ssize(data)) std::abort();
  read_npy(fmt::format("/proc/self/fd/{}", file), DType::float32);
}

using FuzzTarget = void (*)(std::string_view);

constexpr std::pair<std::string_view, FuzzTarget> kTargets[] = {
    {"binaryproto", [](std::string_view data) { caffe::decode_blob(data); }},
    {"caffe", fuzz_caffe},
    {"calibration", [](std::string_view data) { Calibration::deserialize(bytes_of(data)).to_tensorrt(); }},
    {"engine", fuzz_engine},
    {"npy", fuzz_npy},
    {"onnx", [](std::string_view data) { exercise(parse_onnx(data, {})); }},
    {"picture", [](std::string_view data) { decode_picture(bytes_of(data)); }},
    {"tflite", [](std::string_view data) { exercise(parse_tflite(data, {})); }},
    {"uff", [](std::string_view data) { exercise(parse_uff(data, {})); }},
    {"wts",
     [](std::string_view data) {
       parse_wts(decode_text({bytes_of(data), nullptr}).text());
     }},
    {"wts2", [](std::string_view data) { parse_wts2(data); }},
};

FuzzTarget start_fuzzing() {
  set_log_handler([](LogLevel, std::string_view) {});
  // Small limits keep each run short, so that a slow one is a finding.
  set_limits({.tensor_bytes = 1 << 16, .nodes = 1000, .picture_pixels = 1 << 14, .loop_iterations = 20});
  const char* chosen = std::getenv("INGOT_FUZZ_TARGET");
  for (const auto& [name, target] : kTargets) {
    if (chosen && name == chosen) return target;
  }
  fail(ErrorCode::invalid_argument, "INGOT_FUZZ_TARGET must name a target in {}", __FILE__);
}

}  // namespace
}  // namespace ingot

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {  // NOLINT(readability-identifier-naming)
  static const ingot::FuzzTarget target = ingot::start_fuzzing();
  try {
    target({data, size});
  } catch (const ingot::Error& error) {
    if (error.code() == ingot::ErrorCode::internal) throw;
  }
  return 0;
}
