#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/export.h"

namespace ingot {

enum class Precision { fp32, fp16, int8, bf16 };

INGOT_API std::string_view to_string(Precision precision);
/// From "fp32", "fp16", "bf16" or "int8", in any case.
INGOT_API Precision parse_precision(std::string_view text);

enum class DeviceKind {
  cpu,
  cuda,
  reference,  ///< Each operator's plain implementation, with no fusion: slow, for checking the others.
};

struct INGOT_API Device {
  Device() = default;
  /// From "cpu", "cuda", "cuda:N" or "reference", in any case; "gpu" means "cuda".
  Device(const std::string& name);                         // NOLINT(google-explicit-constructor)
  Device(const char* name) : Device(std::string(name)) {}  // NOLINT(google-explicit-constructor)
  bool operator==(const Device&) const = default;

  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
};

INGOT_API std::string to_string(const Device& device);

struct DeviceInfo {
  Device device;
  std::string name;
  std::string architecture;  ///< The instruction set that kernels use: "AVX-512 VNNI", "sm_90".
  int cores = 0;             ///< CPU cores that this process may use, or GPU multiprocessors.
  size_t memory_bytes = 0;
  std::vector<Precision> fast_precisions;
};

/// The CPU, and every usable GPU.
INGOT_API std::vector<DeviceInfo> devices();
/// Throws an error that says what is missing if the device cannot be used.
INGOT_API DeviceInfo device_info(const Device& device);

}  // namespace ingot
