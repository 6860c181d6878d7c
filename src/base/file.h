// Reading and writing whole files. Errors name the path.
#pragma once

#include <cstddef>
#include <ctime>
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

/// A regular file, read in parts. The parts are copies: a mapping would change when the file is overwritten, and kill
/// the process when it is cut short.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  size_t size() const { return size_; }
  /// At most `bytes` from `offset` on, aligned to 64. Throws if the file has changed since it was opened.
  Bytes read(size_t offset, size_t bytes) const;

 private:
  std::string path_;
  int descriptor_ = -1;
  size_t size_ = 0;
  std::timespec modified_ = {};
};

/// All of a regular file, as `InputFile` reads it.
Bytes read_file(const std::string& path);
/// Gives the system back the whole pages in a part of what `read_file` returned, which nothing may read again.
void discard(std::string_view part);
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
