#pragma once

#include <string>
#include "cuda/device/description.h"

namespace ingot::cuda {

/// What planning needs to know about a GPU. Plans and kernels can be made for one that is not there.
struct Target {
  int architecture = 90;          ///< The compute capability, times ten.
  int shared_bytes = 227 * 1024;  ///< The most that one block can have.
  /// Whether the copy engine, wgmma and clusters are used. Otherwise matrix products take the mma.sync kernel.
  bool hopper = true;
  int multiprocessors = 132;  ///< A plan for fewer shares the GPU with others.

  const Description* speeds = &kH100;

  /// For NVRTC: "sm_90a".
  std::string name() const { return "sm_" + std::to_string(architecture) + (architecture == 90 ? "a" : ""); }
};

}  // namespace ingot::cuda
