#include "lenet/digits.h"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "common/command_line.h"
#include "ingot/ingot.h"

namespace examples {
namespace {

namespace fs = std::filesystem;

int64_t big_endian_at(const std::string& path, int64_t offset) {
  const ingot::Tensor bytes = ingot::read_raw(path, offset, {4}, ingot::DType::uint8);
  int64_t number = 0;
  for (const uint8_t byte : bytes.values<uint8_t>()) number = number << 8 | byte;
  return number;
}

ingot::Tensor read_digit(const std::string& path) {
  constexpr int64_t kIdx3Mark = 2051;
  if (big_endian_at(path, 0) != kIdx3Mark) return ingot::read_picture(path);
  const int64_t count = big_endian_at(path, 4);
  const ingot::Shape shape = {big_endian_at(path, 8), big_endian_at(path, 12), 1};
  if (count == 0 || shape[0] == 0 || shape[1] == 0) throw ingot::Error(ingot::ErrorCode::io, path + ": is empty");
  if (count > 1) note(fmt::format("{}: only the first of its {} pictures is used", path, count));
  return ingot::read_raw(path, 16, shape, ingot::DType::uint8);
}

std::set<std::string> files_at(const std::string& path) {
  if (!fs::is_directory(path)) return {path};
  std::set<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (!entry.is_directory() && !entry.path().filename().string().starts_with('.')) files.insert(entry.path());
  }
  return files;
}

}  // namespace

Digits read_digits(const std::vector<std::string>& paths) {
  if (paths.empty()) throw UsageError("give pictures or folders with -i");
  Digits digits;
  for (const std::string& path : paths) {
    for (const std::string& file : files_at(path)) {
      try {
        digits.pictures.push_back(read_digit(file));
        digits.paths.push_back(file);
      } catch (const ingot::Error& error) {
        note(fmt::format("warning: skipping {}", error.what()));
      }
    }
  }
  if (digits.paths.empty()) throw std::runtime_error("there is no picture that can be read");
  return digits;
}

}  // namespace examples
