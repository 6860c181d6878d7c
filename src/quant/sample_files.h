// Finding and reading the files that hold calibration data.
#pragma once

#include <string>
#include <vector>

#include "base/npy_parts.h"
#include "ingot/quantize.h"

namespace ingot {

enum class SampleKind { picture, npy, tensorrt_batch };

struct SampleFiles {
  SampleKind kind = SampleKind::picture;
  std::vector<std::string> paths;  ///< Never empty.
};

using PictureReader = decltype(BatchOptions::read_picture);

/// The files in a folder, which must be of one kind, or just `path` if it is a file.
SampleFiles list_samples(const std::string& path);
/// The folder or `.npy` file in `folder` that is named after an input. A name's '/' and ':' may be written as '_'.
std::string path_of_input(const std::string& folder, const std::string& input);
/// Every file under `path` that may be a sample for an input of `graph`. What is missing or mixed up is no error here.
std::vector<std::string> all_sample_files(const Graph& graph, const std::string& path);

/// The samples in one file, along its first axis, with a shape that fits `input`. They keep the file's type.
ArrayReader read_samples(const std::string& path, SampleKind kind, const Port& input, const PictureReader& reader);

}  // namespace ingot
