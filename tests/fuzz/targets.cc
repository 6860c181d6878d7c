// libFuzzer's entry points, which reach every parser. INGOT_FUZZ_TARGET chooses one, and .ci/fuzz runs them all.
// An `Error` is the right answer to a bad file. Any other exception is a finding, as is a sanitizer's report.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text_file.h"
#include "cuda/device/saved_cache.h"
#include "format/file_layout.h"
#include "graph/graph.h"
#include "import/caffe/caffe.h"
#include "import/caffe/caffemodel.h"
#include "import/openvino/openvino.h"
#include "import/tflite/tflite.h"
#include "import/torch/archive.h"
#include "import/uff/uff.h"
#include "import/weights/wts.h"
#include "ingot/ingot.h"
#include "movielens/ratings.h"
#include "multi/layer_table.h"
#include "passes/passes.h"
#include "protocol.h"
#include "quant/sample_files.h"

namespace ingot {
namespace {

std::span<const std::byte> bytes_of(std::string_view data) { return std::as_bytes(std::span(data)); }

/// For the readers that take only a path.
std::string file_of(std::string_view data) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data.data(), data.size(), 0) != std::ssize(data)) std::abort();
  return fmt::format("/proc/self/fd/{}", file);
}

template <class Work>
void allow_refusal(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::internal) throw;
  }
}

TensorMap inputs_for(const Engine& engine) {
  TensorMap inputs;
  for (const Port& port : engine.inputs()) {
    Shape shape = port.shape;
    std::replace(shape.begin(), shape.end(), kFree, int64_t{2});
    Tensor values(DType::float32, shape);
    // As integers these are 0 and 1, which most indices and sizes may be.
    float next = 1;
    for (float& value : values.values<float>()) value = next = next > 1.5F ? -0.875F : next + 0.375F;
    inputs[port.name] = values.cast(port.dtype);
  }
  return inputs;
}

/// A graph that was accepted must also be safe to optimise, save and run.
void exercise(const Graph& graph) {
  const Engine engine(graph);
  const std::vector<std::byte> file = engine.serialize();
  if (const char* folder = std::getenv("INGOT_FUZZ_SAVE_ENGINES")) {
    write_file(fmt::format("{}/{:016x}", folder, section_checksum(file)), file);
  }
#ifdef INGOT_FUZZ_CPU
  Context(engine, {.threads = 1}).run(inputs_for(engine));
#else
  // The reference device would leave the integer operators out.
  Context(Engine(fuse_integer(engine.graph()), {.optimize = false}), {.device = "reference"}).run(inputs_for(engine));
#endif
}

/// A zero byte separates a text from the binary data that goes with it.
std::pair<std::string_view, std::string_view> text_and_binary(std::string_view data) {
  const size_t end = std::min(data.find('\0'), data.size());
  return {data.substr(0, end), data.substr(std::min(end + 1, data.size()))};
}

template <auto kParse>
void fuzz_two_files(std::string_view data) {
  const auto [text, weights] = text_and_binary(data);
  exercise(kParse(text, weights, {}));
}

/// An archive's checksums would stop most changes from reaching its program.
void fuzz_torch(std::string_view data) {
  exercise(data.starts_with("PK") ? import_torch_archive(file_of(data), {}) : import_torch_program(data, {}));
}

void fuzz_request(std::string_view data) {
  const std::vector<Port> ports = {{"x", DType::float32, {kFree, 2}}, {"n", DType::int8, {kFree}}};
  const auto [json, binary] = text_and_binary(data);
  allow_refusal([&, json = json] { serve::parse_nested_inputs(json, ports); });
  serve::parse_infer_request(std::string(json).append(binary), std::to_string(json.size()), ports, {"y"});
}

void fuzz_calibration(std::string_view data) {
  static const Graph graph = Engine::load(INGOT_SOURCE_FOLDER "/tests/format/format1/fp32.ingot").graph();
  const Calibration calibration = Calibration::deserialize(bytes_of(data));
  const QuantizeOptions options{.method = static_cast<CalibrationMethod>(data.size() % 4)};
  allow_refusal([&] { quantize(graph, calibration, options); });
  calibration.serialize();
}

/// What is read must come back the same once it is written.
void fuzz_gpu_cache(std::string_view data) {
  const cuda::SavedCache cache = cuda::read_saved_cache(data);
  const std::vector<std::byte> written = cuda::write_saved_cache(cache);
  const cuda::SavedCache again = cuda::read_saved_cache(Bytes{written, nullptr}.text());
  INGOT_CHECK(again.code == cache.code && again.winners == cache.winners, internal, "the cache has changed");
}

void fuzz_samples(std::string_view data) {
  const std::string path = file_of(data);
  allow_refusal([&] { read_npy(path, data.size() % 2 == 0 ? DType::float32 : DType::int32); });
  for (const SampleKind kind : {SampleKind::npy, SampleKind::tensorrt_batch}) {
    allow_refusal([&] { read_samples(path, kind, {"x", DType::float32, {kFree, kFree, kFree}}, {}); });
  }
}

void fuzz_tables(std::string_view data) {
  const std::string path = file_of(data);
  allow_refusal([&] { read_labels(path, 3); });
  allow_refusal([&] { examples::read_ratings(path, 2); });
  // Any bytes will do as weights, so the table is its own.
  exercise(examples::read_layer_table(path, {.weights = path}).graph);
}

void fuzz_weights(std::string_view data) {
  allow_refusal([&] { caffe::decode_blob(data); });
  allow_refusal([&] { parse_wts2(data); });
  parse_wts(decode_text({bytes_of(data), nullptr}).text());
}

using FuzzTarget = void (*)(std::string_view);

constexpr std::pair<std::string_view, FuzzTarget> kTargets[] = {
    {"caffe", fuzz_two_files<parse_caffe>},
    {"calibration", fuzz_calibration},
    {"engine", [](std::string_view data) { exercise(Engine::deserialize(bytes_of(data)).graph()); }},
    {"gpu_cache", fuzz_gpu_cache},
    {"onnx", [](std::string_view data) { exercise(import_onnx_bytes(std::as_bytes(std::span(data)), {})); }},
    {"openvino", fuzz_two_files<parse_openvino>},
    {"picture", [](std::string_view data) { decode_picture(bytes_of(data)); }},
    {"request", fuzz_request},
    {"samples", fuzz_samples},
    {"tables", fuzz_tables},
    {"tflite", [](std::string_view data) { exercise(parse_tflite(data, {})); }},
    {"torch", fuzz_torch},
    {"uff", [](std::string_view data) { exercise(parse_uff(data, {})); }},
    {"weights", fuzz_weights},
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
  ingot::allow_refusal([&] { target({data, size}); });
  return 0;
}
