// The library's side of `InterruptScope`. Asking may run any of the caller's code, so hold no `BriefMutex` meanwhile.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "ingot/interrupt.h"

namespace ingot {

/// How long a wait may go without asking.
inline constexpr std::chrono::milliseconds kInterruptibleWait{100};

/// What `check_interrupt` goes by. It takes a few nanoseconds. `charge_memory` checks, so only long work that allocates
/// nothing has to.
bool is_interrupted();

/// Waits until `done()`, and returns false if this thread's call is to stop first.
template <class Done>
bool wait_unless_interrupted(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, const Done& done) {
  while (!changed.wait_for(lock, kInterruptibleWait, done)) {
    lock.unlock();
    const bool stops = is_interrupted();
    lock.lock();
    if (stops) return false;
  }
  return true;
}

template <class Done>
void wait_or_throw(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, const Done& done) {
  if (!wait_unless_interrupted(changed, lock, done)) check_interrupt();
}

}  // namespace ingot
