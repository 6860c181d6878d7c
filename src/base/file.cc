#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "ingot/tensor.h"

namespace ingot {
namespace {

[[noreturn]] void fail_on_file(const std::string& path, std::string_view action, int error = errno) {
  fail(error == ENOMEM ? ErrorCode::out_of_memory : ErrorCode::io, "{}: cannot {}: {}", path, action,
       std::generic_category().message(error));
}

}  // namespace

Bytes map_file(const std::string& path) {
  // O_NONBLOCK: opening a named pipe must not wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_on_file(path, "open");
  const std::unique_ptr<int, void (*)(int*)> closer(&descriptor, [](int* open_file) { close(*open_file); });
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail_on_file(path, "read");
  INGOT_CHECK(S_ISREG(status.st_mode), io, "{}: is {}, not a file", path,
              S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) fail_on_file(path, "map");
  return {{static_cast<const std::byte*>(data), size},
          std::shared_ptr<void>(data, [size](void* mapping) { munmap(mapping, size); })};
}

Bytes copy_bytes(std::span<const std::byte> bytes) {
  const auto copy = std::make_shared<Tensor>(Tensor::copy_of(DType::uint8, {std::ssize(bytes)}, bytes));
  return {{static_cast<const std::byte*>(copy->data()), bytes.size()}, copy};
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat status {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    // A rename would replace a device or pipe instead of writing to it.
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    // A link stays one, and what it leads to is replaced.
    const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path_.c_str(), nullptr), std::free);
    target_ = resolved ? resolved.get() : path_;
    // The name is not built on the target's, which may be as long as a name can be.
    const std::string folder = target_.substr(0, target_.rfind('/') + 1);
    static std::atomic<unsigned> serial;
    do {
      temporary_ = fmt::format("{}ingot-{}-{}.tmp", folder, getpid(), serial++);
      descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? status.st_mode : 0666);
    } while (descriptor_ < 0 && errno == EEXIST);
  }
  if (descriptor_ < 0) fail_on_file(path_, "write");
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_on_file(path_, "write");
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  if (fsync(descriptor_) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_on_file(path_, "write");
  temporary_.clear();
}

void write_file(const std::string& path, std::span<const std::byte> bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace ingot
