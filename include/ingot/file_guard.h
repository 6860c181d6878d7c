#pragma once

#include <map>
#include <string>

#include "ingot/graph.h"

namespace ingot {

/// Keeps a program from writing over its own inputs. Tell it of every file, in any order, before writing the first. It
/// throws once a file is both read and written, or written twice, by whatever names or links. Empty paths, devices and
/// pipes do not count.
class INGOT_API FileGuard {
 public:
  void reads(const std::string& path);
  /// A model's file, and all of its external data.
  void reads_model(const std::string& path);
  /// The files that `read_batches` takes from `path`.
  void reads_samples(const Graph& graph, const std::string& path);
  void writes(const std::string& path);

 private:
  // From a file's identity to the path that named it.
  std::map<std::string, std::string> read_;
  std::map<std::string, std::string> written_;
};

}  // namespace ingot
