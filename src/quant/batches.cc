// Calibration data from files, regrouped into the batches that a model takes.
#include <algorithm>

#include "base/error.h"
#include "base/npy_parts.h"
#include "base/shape.h"
#include "graph/graph.h"
#include "ingot/quantize.h"
#include "ops/elements.h"
#include "quant/histogram.h"
#include "quant/sample_files.h"

namespace ingot {
namespace {

/// One input's samples, read a file at a time.
class SampleStream {
 public:
  SampleStream(Port input, SampleFiles files, const BatchOptions& options)
      : input_(std::move(input)), files_(std::move(files)), read_picture_(options.read_picture) {
    const int64_t declared = input_.shape.empty() ? 1 : input_.shape[0];
    is_fixed_ = declared != kFree;
    batch_size_ = std::max<int64_t>(is_fixed_ ? declared : options.batch_size, 1);
  }

  const std::string& name() const { return input_.name; }
  /// 0 if it cannot be told without reading the files.
  int64_t batch_count() const {
    return files_.kind == SampleKind::picture ? ceil_div(std::ssize(files_.paths), batch_size_) : 0;
  }

  /// No tensor after the last. Samples of different sizes go into different batches.
  Tensor next_batch() {
    CountedVector<Tensor> samples;
    while (std::ssize(samples) < batch_size_ && has_sample()) {
      Shape shape = file_.shape;
      shape[0] = 1;
      if (!samples.empty() && shape != samples[0].shape()) break;
      samples.push_back(take_sample(shape));
    }
    if (samples.empty()) return {};
    // A batch that must be full repeats its samples, which keeps them all in the calibration.
    Shape shape = samples[0].shape();
    shape[0] = is_fixed_ ? batch_size_ : std::ssize(samples);
    Tensor batch(input_.dtype, shape);
    const int64_t size = samples[0].size();
    for (int64_t i = 0; i < shape[0]; ++i) copy_elements(samples[i % samples.size()], 0, batch, i * size, size);
    return input_.shape.empty() ? batch.reshaped({}) : batch;
  }

 private:
  Tensor take_sample(const Shape& shape) {
    const int64_t index = taken_++;
    const Tensor stored = file_.read(index * element_count(shape), shape);
    return with_context(fmt::format("{}: sample {}", files_.paths[next_file_ - 1], index), [&] {
      Tensor sample = convert_within_kind(stored, input_.dtype);
      check_finite(sample);
      return sample;
    });
  }

  bool has_sample() {
    while (!file_.read || taken_ == file_.shape[0]) {
      if (next_file_ == files_.paths.size()) return false;
      file_ = {};
      file_ = read_samples(files_.paths[next_file_++], files_.kind, input_, read_picture_);
      taken_ = 0;
    }
    return true;
  }

  Port input_;
  SampleFiles files_;
  PictureReader read_picture_;
  bool is_fixed_ = false;
  int64_t batch_size_ = 1;
  size_t next_file_ = 0;
  ArrayReader file_;
  int64_t taken_ = 0;
};

struct BatchReader {
  std::optional<TensorMap> operator()() {
    for (; position < first; ++position) {
      INGOT_CHECK(read(), invalid_argument, "{}: the first batch is to be {}, but there are only {}", path, first,
                  position);
    }
    if (count > 0 && position - first == count) return std::nullopt;
    std::optional<TensorMap> batch = read();
    INGOT_CHECK(batch || position > first, invalid_argument, "{}: there are no samples{}", path,
                first > 0 ? fmt::format(" from batch {} on", first) : "");
    if (batch) ++position;
    return batch;
  }

  std::optional<TensorMap> read() {
    TensorMap batch;
    std::string ended;
    for (SampleStream& stream : streams) {
      if (Tensor tensor = stream.next_batch()) {
        batch[stream.name()] = std::move(tensor);
      } else {
        ended = stream.name();
      }
    }
    if (batch.empty()) return std::nullopt;
    INGOT_CHECK(ended.empty(), invalid_argument, "{}: input '{}' has fewer samples than '{}'", path, ended,
                batch.begin()->first);
    return batch;
  }

  std::string path;
  int64_t first = 0;
  int64_t count = 0;
  std::vector<SampleStream> streams = {};
  int64_t position = 0;
};

}  // namespace

Batches read_batches(const Graph& graph, const std::string& path, const BatchOptions& options) {
  INGOT_CHECK(std::min({options.batch_size, options.first_batch, options.batch_count}) >= 0, invalid_argument,
              "the batch size, the first batch and the number of batches cannot be negative");
  const std::vector<Value> inputs = graph.inputs();
  INGOT_CHECK(!inputs.empty(), invalid_argument, "the model has no inputs to calibrate with");
  BatchReader reader{path, options.first_batch, options.batch_count};
  for (const Value& input : inputs) {
    reader.streams.emplace_back(Port{input.name(), input.dtype(), input.shape()},
                                list_samples(inputs.size() == 1 ? path : path_of_input(path, input.name())), options);
  }
  int64_t count = std::max<int64_t>(reader.streams[0].batch_count() - options.first_batch, 0);
  if (options.batch_count > 0) count = count > 0 ? std::min(count, options.batch_count) : options.batch_count;
  return {std::move(reader), count};
}

}  // namespace ingot
