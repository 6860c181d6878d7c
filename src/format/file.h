// The .ingot file. docs/engine-file.md gives its layout.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/file.h"
#include "ingot/engine.h"

namespace ingot {

/// All that an engine file holds.
struct EngineImage {
  Graph graph;
  EngineOptions options;
  /// Disposable, by `Backend::cache_key`.
  std::map<std::string, Bytes> caches;
};

/// Hands the file to `write` in pieces, in order.
void write_engine(const EngineImage& image, const std::function<void(std::span<const std::byte>)>& write);

/// `file` is aligned to 64 bytes. Weights and caches point into it, and weights `discard` their part once they are let
/// go. A damaged cache is left out with a warning; any other damage is an error.
EngineImage read_engine(const Bytes& file);

}  // namespace ingot
