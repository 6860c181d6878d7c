#include "ingot/device.h"

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "runtime/backend.h"

namespace ingot {

std::string_view to_string(Precision precision) {
  constexpr std::array<std::string_view, 4> kNames = {"fp32", "fp16", "int8", "bf16"};
  return kNames.at(static_cast<size_t>(precision));
}

Precision parse_precision(std::string_view text) {
  for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16, Precision::int8}) {
    if (lower_case(text) == to_string(precision)) return precision;
  }
  fail(ErrorCode::invalid_argument, "'{}' is not a precision; choose fp32, fp16, bf16 or int8", text);
}

Device::Device(const std::string& name) {
  const std::string lower = lower_case(name);
  const std::string_view family = std::string_view(lower).substr(0, lower.find(':'));
  const bool is_gpu = family == "cuda" || family == "gpu";
  kind = is_gpu ? DeviceKind::cuda : family == "cpu" ? DeviceKind::cpu : DeviceKind::reference;
  bool valid = is_gpu || lower == "cpu" || lower == "reference";
  if (is_gpu && family.size() < lower.size()) {
    const char* end = lower.data() + lower.size();
    const auto [stop, error] = std::from_chars(lower.data() + family.size() + 1, end, index);
    valid = stop == end && error == std::errc() && index >= 0;
  }
  INGOT_CHECK(valid, invalid_argument, "'{}' is not a device; choose cpu, cuda, cuda:N or reference", name);
}

std::string to_string(const Device& device) {
  if (device.kind == DeviceKind::cuda) return fmt::format("cuda:{}", device.index);
  return device.kind == DeviceKind::cpu ? "cpu" : "reference";
}

DeviceInfo device_info(const Device& device) { return driver_for(device.kind).info(device.index); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  for (const DeviceKind kind : {DeviceKind::cpu, DeviceKind::cuda}) {
    if (kind == DeviceKind::cuda && is_gpu_inherited()) continue;
    const Driver& driver = driver_for(kind);
    for (int index = 0; index < driver.count(); ++index) {
      try {
        found.push_back(driver.info(index));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): not usable; `device_info` says why
      }
    }
  }
  return found;
}

}  // namespace ingot
