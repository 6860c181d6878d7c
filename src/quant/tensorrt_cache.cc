// TensorRT's calibration caches: a header, then "name: scale" lines with the bits of a float32 in hexadecimal.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/text_file.h"
#include "quant/calibration.h"

namespace ingot::detail {
namespace {

constexpr int kTensorRtSteps = 127;

bool is_tensorrt_header(std::string_view line) {
  // The legacy calibrator writes "0" and then the bits of two doubles.
  const bool is_legacy =
      line.size() == 33 && line[0] == '0' && parse_hex(line.substr(1, 16)) && parse_hex(line.substr(17));
  return is_legacy || line == "1" || line.starts_with("TRT-");
}

std::string header_for(CalibrationMethod method) {
  // TensorRT ignores a cache unless the header names its calibrator, and these two take no parameters.
  return method == CalibrationMethod::min_max ? "TRT-8601-MinMaxCalibration" : "TRT-8601-EntropyCalibration2";
}

}  // namespace

CalibrationData parse_tensorrt_cache(std::string_view text) {
  LineReader lines(text);
  const std::optional<std::string_view> header = lines.next();
  INGOT_CHECK(header, invalid_model, "the calibration cache is empty");
  INGOT_CHECK(is_tensorrt_header(*header), invalid_model,
              "this is not a calibration cache of Ingot or TensorRT: it starts with '{}'", excerpt(*header));
  CalibrationData data{.tensorrt_header = std::string(*header)};
  while (const std::optional<std::string_view> line = lines.next()) {
    const size_t colon = line->rfind(':');
    const std::string_view digits = colon == std::string_view::npos ? "" : trim(line->substr(colon + 1));
    const std::optional<uint64_t> bits = parse_hex(digits);
    INGOT_CHECK(bits && *bits <= UINT32_MAX, invalid_model, "line {}: '{}' is not a name, a colon and 8 hex digits",
                lines.number(), excerpt(*line));
    const std::string name(trim(line->substr(0, colon)));
    const auto scale = std::bit_cast<float>(static_cast<uint32_t>(*bits));
    // TensorRT writes these for a tensor that holds an infinity, such as a mask. It has no range, and stays float.
    if (!std::isfinite(scale)) continue;
    INGOT_CHECK(scale >= 0, invalid_model, "line {}: the scale of '{}' is {}, which cannot be right", lines.number(),
                excerpt(name), scale);
    INGOT_CHECK(data.tensorrt_scales.emplace(name, scale).first->second == scale, invalid_model,
                "line {}: '{}' has two different scales", lines.number(), excerpt(name));
  }
  INGOT_CHECK(!data.tensorrt_scales.empty(), invalid_model,
              "the calibration cache lists no tensors with a finite scale");
  return data;
}

std::string print_tensorrt_cache(const CalibrationData& data, const QuantizeOptions& options) {
  std::map<std::string, float> scales = data.tensorrt_scales;
  for (const auto& [name, tensor] : data.tensors) {
    INGOT_CHECK(name.find_first_of("\r\n") == std::string::npos, unsupported,
                "a TensorRT cache cannot hold '{}', which has a line break", excerpt(name));
    scales[name] = choose_range(tensor.histogram, kTensorRtSteps, options) / kTensorRtSteps;
  }
  std::string text = (data.is_measured() ? header_for(options.method) : data.tensorrt_header) + '\n';
  for (const auto& [name, scale] : scales) text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(scale));
  return text;
}

}  // namespace ingot::detail
