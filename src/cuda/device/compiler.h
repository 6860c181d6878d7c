// Kernels' sources, and their compilation.
#pragma once

#include <string>

#include "cuda/device/nvrtc.h"
#include "cuda/device/target.h"

namespace ingot::cuda {

/// A file of kernels/, and the generated definitions that go before it. No text of the user's is ever part of it.
struct KernelSource {
  std::string file;
  std::string definitions;

  auto operator<=>(const KernelSource&) const = default;
};

/// Changes whenever a file in kernels/ does.
const std::string& kernel_files_hash();
/// 32 hex digits that identify the compiled code.
std::string kernel_key(const KernelSource& source, const Target& target);

struct CompiledKernel {
  std::string code;
  std::string report;  ///< The assembler's, with registers and spills.
};

/// Throws an error that says what to install if NVRTC is missing.
CompiledKernel compile_kernel(const KernelSource& source, const Target& target);

}  // namespace ingot::cuda
