#include "base/error.h"
#include "base/log.h"
#include "ingot/text.h"
#include "ingot/vision.h"

namespace ingot {

std::vector<std::string> read_labels(const std::string& path, int64_t classes) {
  std::vector<std::string> labels = read_lines(path);
  if (std::ssize(labels) != classes) std::erase(labels, "");
  INGOT_CHECK(!labels.empty(), invalid_argument, "{}: holds no labels", path);
  if (classes > 0 && std::ssize(labels) != classes) {
    log_message(LogLevel::warning, fmt::format("{} has {} labels for {} classes, so the names may be wrong", path,
                                               labels.size(), classes));
  }
  return labels;
}

}  // namespace ingot
