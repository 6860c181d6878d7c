#include "quant/sample_files.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/text.h"
#include "vision/picture.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Hidden files are left out.
std::vector<fs::path> folder_entries(const std::string& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  INGOT_CHECK(!error, io, "{}: {}", folder, error.message());
  return entries;
}

/// A file of any other name counts as a picture.
SampleKind kind_of(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".npy"     ? SampleKind::npy
         : extension == ".batch" ? SampleKind::tensorrt_batch
                                 : SampleKind::picture;
}

std::string plain_name(std::string input) {
  std::ranges::replace_if(
      input, [](char c) { return c == '/' || c == ':'; }, '_');
  return input;
}

bool is_named_after(const fs::path& entry, const std::string& input) {
  const std::string name = (kind_of(entry) == SampleKind::npy ? entry.stem() : entry.filename()).string();
  return name == input || name == plain_name(input);
}

void add_sample_files(const fs::path& path, std::vector<std::string>& files) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return files.push_back(path);
  for (const fs::path& entry : folder_entries(path)) {
    if (kind_of(entry) != SampleKind::picture || has_picture_extension(entry)) files.push_back(entry);
  }
}

Tensor read_tensorrt_batch(const std::string& path) {
  const Bytes file = read_file(path);
  return with_context(path, [&] {
    std::array<int32_t, 4> header{};
    INGOT_CHECK(file.span.size() >= sizeof header, invalid_argument, "the file is too short for a batch's header");
    std::memcpy(header.data(), file.span.data(), sizeof header);
    const Shape shape(header.begin(), header.end());
    INGOT_CHECK(std::ranges::min(shape) > 0, invalid_argument, "the header gives the impossible shape {}",
                to_string(shape));
    const std::span<const std::byte> data = file.span.subspan(sizeof header);
    const size_t bytes = checked_multiply(element_count(shape), sizeof(float));
    const size_t label_bytes = shape[0] * sizeof(float);
    INGOT_CHECK(data.size() == bytes || data.size() == bytes + label_bytes, invalid_argument,
                "shape {} needs {} bytes after the header, but there are {}", to_string(shape), bytes, data.size());
    return Tensor::copy_of(DType::float32, shape, data.first(bytes));
  });
}

/// An array holds one sample with no batch axis, or samples along its first axis, or a stack of whole batches.
ArrayReader as_samples(ArrayReader array, const Port& input) {
  Shape pattern = input.shape.empty() ? Shape{1} : input.shape;
  pattern[0] = kFree;
  Shape shape = array.shape;
  if (shape.size() + 1 == pattern.size()) {
    shape.insert(shape.begin(), 1);
  } else if (shape.size() == pattern.size() + 1 && fits(Shape(shape.begin() + 1, shape.end()), input.shape)) {
    shape[1] *= shape[0];
    shape.erase(shape.begin());
  }
  INGOT_CHECK(fits(shape, pattern), invalid_argument, "its shape {} does not fit input '{}', of shape {}",
              to_string(array.shape), input.name, to_string(input.shape));
  INGOT_CHECK(element_count(shape) > 0 || shape[0] == 0, invalid_argument, "its samples, of shape {}, are empty",
              to_string(shape));
  array.shape = shape;
  return array;
}

}  // namespace

SampleFiles list_samples(const std::string& path) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) return {kind_of(path), {path}};
  std::map<SampleKind, std::vector<std::string>> found;
  for (const fs::path& entry : folder_entries(path)) {
    if (kind_of(entry) != SampleKind::picture) found[kind_of(entry)].push_back(entry.string());
  }
  if (std::vector<std::string> pictures = list_pictures(path); !pictures.empty()) {
    found[SampleKind::picture] = std::move(pictures);
  }
  INGOT_CHECK(!found.empty(), invalid_argument, "{}: the folder has no pictures, .npy files or .batch files", path);
  auto& [kind, paths] = *found.begin();
  INGOT_CHECK(found.size() == 1, invalid_argument, "{}: the folder has files of more than one kind, such as {} and {}",
              path, paths[0], found.rbegin()->second[0]);
  std::ranges::sort(paths,
                    [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return {kind, paths};
}

std::string path_of_input(const std::string& folder, const std::string& input) {
  std::vector<fs::path> entries = folder_entries(folder);
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) {
    if (is_named_after(entry, input)) return entry.string();
  }
  fail(ErrorCode::invalid_argument,
       "{0}: the model has several inputs, so '{1}' needs a folder '{2}' or a file '{2}.npy' here", folder, input,
       plain_name(input));
}

std::vector<std::string> all_sample_files(const Graph& graph, const std::string& path) {
  const std::vector<Value> inputs = graph.inputs();
  std::vector<std::string> files;
  if (std::error_code ignored; inputs.size() == 1 || !fs::is_directory(path, ignored)) {
    add_sample_files(path, files);
    return files;
  }
  for (const fs::path& entry : folder_entries(path)) {
    const auto owns_entry = [&](const Value& input) { return is_named_after(entry, input.name()); };
    if (std::ranges::any_of(inputs, owns_entry)) add_sample_files(entry, files);
  }
  return files;
}

ArrayReader read_samples(const std::string& path, SampleKind kind, const Port& input, const PictureReader& reader) {
  ArrayReader array;
  if (kind == SampleKind::npy) {
    array = open_npy(path);
  } else if (kind == SampleKind::tensorrt_batch) {
    array = reader_of(read_tensorrt_batch(path));
  } else if (reader) {
    array = reader_of(reader(path, input));
  } else {
    const Tensor picture = read_picture(path);
    array = reader_of(with_context(path, [&] { return preprocess({picture}, input); }));
  }
  return with_context(path, [&] { return as_samples(array, input); });
}

}  // namespace ingot
