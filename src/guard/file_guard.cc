#include "ingot/file_guard.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "import/onnx/external_data.h"
#include "import/openvino/openvino.h"
#include "quant/sample_files.h"

namespace ingot {
namespace {

/// The same for every path that leads to one file, whether it exists yet or not. Empty if nothing there can be lost.
std::string file_identity(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return "";
  // Resolved first, since "new/../model.onnx" leads somewhere once the folder "new" is made.
  std::error_code ignored;
  std::string place = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 && stat(place.c_str(), &status) != 0) return place;
  return S_ISREG(status.st_mode) ? fmt::format("{}:{}", status.st_dev, status.st_ino) : "";
}

[[noreturn]] void refuse_to_replace(const std::string& output, const std::string& input) {
  fail(ErrorCode::invalid_argument, "{}: is {}, and must not be replaced; write somewhere else", output,
       output == input ? "one of the inputs" : "the same file as the input " + input);
}

}  // namespace

void FileGuard::reads(const std::string& path) {
  const std::string identity = file_identity(path);
  if (identity.empty()) return;
  if (written_.contains(identity)) refuse_to_replace(written_[identity], path);
  read_.emplace(identity, path);
}

void FileGuard::reads_model(const std::string& path) {
  reads(path);
  if (lower_case(path).ends_with(".xml")) reads(openvino_weights_path(path));
  if (!lower_case(path).ends_with(".onnx")) return;
  for (const std::string& file : onnx::external_files(path)) reads(file);
}

void FileGuard::reads_samples(const Graph& graph, const std::string& path) {
  for (const std::string& file : all_sample_files(graph, path)) reads(file);
}

void FileGuard::writes(const std::string& path) {
  const std::string identity = file_identity(path);
  if (identity.empty()) return;
  if (read_.contains(identity)) refuse_to_replace(path, read_[identity]);
  INGOT_CHECK(written_.emplace(identity, path).second, invalid_argument,
              "{}: two results would go to this one file; give each its own", path);
}

}  // namespace ingot
