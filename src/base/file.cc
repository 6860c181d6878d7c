#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "ingot/interrupt.h"
#include "ingot/tensor.h"

namespace ingot {
namespace {

[[noreturn]] void fail_on_file(const std::string& path, std::string_view action, int error = errno) {
  fail(error == ENOMEM ? ErrorCode::out_of_memory : ErrorCode::io, "{}: cannot {}: {}", path, action,
       std::generic_category().message(error));
}

/// Counted memory, aligned to 64. Huge pages halve the time that filling a large block takes.
std::shared_ptr<void> block_for_reading(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* block = nullptr;
  INGOT_CHECK(posix_memalign(&block, bytes >= kHugePage ? kHugePage : 64, bytes) == 0, out_of_memory,
              "out of host memory for a block of {}", format_bytes(bytes));
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
  return own_block(block, bytes, [](void* owned, size_t /*bytes*/) { std::free(owned); });
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  // O_NONBLOCK: opening a named pipe must not wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_on_file(path_, "open");
  struct stat status {};
  const int error = fstat(descriptor_, &status) == 0 ? 0 : errno;
  if (error != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    if (error != 0) fail_on_file(path_, "read", error);
    fail(ErrorCode::io, "{}: is {}, not a file", path_, S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe");
  }
  size_ = static_cast<size_t>(status.st_size);
  modified_ = status.st_mtim;
}

InputFile::~InputFile() { close(descriptor_); }

Bytes InputFile::read(size_t offset, size_t bytes) const {
  constexpr size_t kBetweenInterruptChecks = size_t{16} << 20;
  bytes = std::min(bytes, size_ - std::min(offset, size_));
  if (bytes == 0) return {};
  const std::shared_ptr<void> block = with_context(path_, [&] { return block_for_reading(bytes); });
  auto* data = static_cast<std::byte*>(block.get());
  size_t done = 0;
  for (ssize_t got = -1; done < bytes && got != 0; done += std::max<ssize_t>(got, 0)) {
    check_interrupt();
    got = pread(descriptor_, data + done, std::min(bytes - done, kBetweenInterruptChecks),
                static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) fail_on_file(path_, "read");
  }
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_on_file(path_, "read");
  INGOT_CHECK(done == bytes && std::cmp_equal(status.st_size, size_) && status.st_mtim.tv_sec == modified_.tv_sec &&
                  status.st_mtim.tv_nsec == modified_.tv_nsec,
              io, "{}: was changed while it was being read", path_);
  return {{data, bytes}, block};
}

Bytes read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

void discard(std::string_view part) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = const_cast<char*>(part.data());
  size_t bytes = part.size();
  if (std::align(page, page, start, bytes)) madvise(start, bytes / page * page, MADV_DONTNEED);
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
    check_interrupt();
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
