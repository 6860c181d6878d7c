#include "cuda/device/disk_cache.h"

#include <xxhash.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

namespace ingot::cuda {
namespace {

std::string cache_folder() {
  if (const char* chosen = std::getenv("INGOT_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches) return std::string(caches) + "/ingot";
  const char* home = std::getenv("HOME");
  return home ? std::string(home) + "/.cache/ingot" : "";
}

/// The line that a file starts with.
std::string checksum_line(const std::string& key, std::string_view code) {
  return fmt::format("{} {:016x}\n", key, XXH3_64bits(code.data(), code.size()));
}

}  // namespace

std::string read_cached_kernel(const std::string& key) {
  if (cache_folder().empty()) return {};
  try {
    const Bytes file = read_file(cache_folder() + "/" + key + ".kernel");
    const std::string_view code = file.text().substr(file.text().find('\n') + 1);
    return file.text().starts_with(checksum_line(key, code)) ? std::string(code) : std::string();
  } catch (const Error&) {
    return {};
  }
}

void write_cached_kernel(const std::string& key, const std::string& code) {
  if (cache_folder().empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(cache_folder(), ignored);
  try {
    const std::string contents = checksum_line(key, code) + code;
    write_file(cache_folder() + "/" + key + ".kernel", std::as_bytes(std::span(contents)));
  } catch (const Error& error) {
    log_message(LogLevel::debug, error.what());
  }
}

}  // namespace ingot::cuda
