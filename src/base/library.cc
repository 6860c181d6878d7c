#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "ingot/interrupt.h"

namespace ingot {
namespace {

/// A process-wide value. Readers take a copy, so a handler may itself call into the library.
template <class T>
class Shared {
 public:
  T get() {
    const std::lock_guard lock(mutex_);
    return value_;
  }
  void set(T value) {
    const std::lock_guard lock(mutex_);
    std::swap(value_, value);
  }
  static Shared& instance() {
    static auto* const shared = new Shared;  // never destroyed: threads may still run while the process exits
    return *shared;
  }

 private:
  BriefMutex mutex_;
  T value_;
};

std::atomic<uint64_t> limit_changes;

}  // namespace

const char* version() { return INGOT_VERSION; }

void set_log_handler(LogHandler handler) { Shared<LogHandler>::instance().set(std::move(handler)); }
void set_progress_handler(ProgressHandler handler) { Shared<ProgressHandler>::instance().set(std::move(handler)); }

Limits limits() {
  // Every node and tensor asks, so each thread keeps a copy.
  thread_local std::pair<uint64_t, Limits> known;
  if (const uint64_t changes = limit_changes; known.first != changes)
    known = {changes, Shared<Limits>::instance().get()};
  return known.second;
}

void set_limits(const Limits& limits) {
  const auto& [rank, tensor_bytes, nodes, nesting, picture_pixels, loop_iterations, memory_bytes] = limits;
  INGOT_CHECK(std::min({rank, tensor_bytes, nodes, nesting, picture_pixels, loop_iterations, memory_bytes}) >= 0,
              invalid_argument, "a limit cannot be negative");
  Shared<Limits>::instance().set(limits);
  ++limit_changes;
}

void log_message(LogLevel level, std::string_view message) {
  if (const LogHandler handler = Shared<LogHandler>::instance().get()) {
    handler(level, message);
  } else if (level == LogLevel::warning) {
    std::fprintf(stderr, "ingot: warning: %.*s\n", static_cast<int>(message.size()), message.data());
  } else if (level == LogLevel::info) {
    std::fprintf(stderr, "ingot: %.*s\n", static_cast<int>(message.size()), message.data());
  }
}

void report_progress(std::string_view task, int64_t done, int64_t total) {
  check_interrupt();
  if (const ProgressHandler handler = Shared<ProgressHandler>::instance().get()) handler(task, done, total);
}

}  // namespace ingot
