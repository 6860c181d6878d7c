// Stopping a long call.
#pragma once

#include <chrono>
#include <functional>

#include "ingot/export.h"

namespace ingot {

/// While it lives, the calls into Ingot on the thread that made it ask `should_stop` about five times a second. Once
/// that returns true they throw `ErrorCode::cancelled`, and engines and contexts stay usable. Only a thread's newest
/// scope is asked.
class INGOT_API InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend bool is_interrupted();

  std::function<bool()> should_stop_;
  InterruptScope* outer_;
  std::chrono::nanoseconds next_question_;
  bool stopped_ = false;
};

/// Throws if this thread's scope says to stop. Long work of your own, such as a custom operator, may call it often.
INGOT_API void check_interrupt();

}  // namespace ingot
