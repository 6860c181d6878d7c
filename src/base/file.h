// Reading and writing whole files. Errors name the path.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ingot {

/// Read-only bytes, and whatever keeps them alive.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;

  std::string_view text() const { return {reinterpret_cast<const char*>(span.data()), span.size()}; }
};

/// Maps a regular file, at a page boundary.
Bytes map_file(const std::string& path);
/// A copy of `bytes`, aligned to 64.
Bytes copy_bytes(std::span<const std::byte> bytes);

/// Writes beside `path` and renames on `commit`, so that a failure or a kill leaves an old file whole.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::string path_;
  std::string target_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// Writes a whole file atomically.
void write_file(const std::string& path, std::span<const std::byte> bytes);

}  // namespace ingot
