#include "base/fork.h"

#include <pthread.h>

#include "base/error.h"
#include "base/interrupt.h"

namespace ingot {
namespace {

std::atomic<uint32_t> generation_now = 1;
std::atomic<int> forks_waiting;
std::atomic<int> threads_in_brief_locks;
thread_local int brief_locks_held = 0;

void before_fork() {
  ++forks_waiting;
  while (threads_in_brief_locks > 0) std::this_thread::yield();
}

void after_fork_in_parent() { --forks_waiting; }

void after_fork_in_child() {
  ++generation_now;
  forks_waiting = 0;
  threads_in_brief_locks = 0;  // A thread that was about to give way may have been counted.
}

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

uint32_t process_generation() { return generation_now.load(std::memory_order_relaxed); }

void BriefMutex::lock() {
  if (brief_locks_held++ == 0) {
    for (++threads_in_brief_locks; forks_waiting > 0; ++threads_in_brief_locks) {
      --threads_in_brief_locks;
      while (forks_waiting > 0) std::this_thread::yield();
    }
  }
  mutex_.lock();
}

void BriefMutex::unlock() {
  mutex_.unlock();
  if (--brief_locks_held == 0) --threads_in_brief_locks;
}

BriefMutex& ForkRepair::mutex() {
  static constinit BriefMutex shared;
  return shared;
}

void TurnMutex::lock() {
  repair_.if_forked([&] { renew(mutex_, holder_); });
  INGOT_CHECK(holder_ != std::this_thread::get_id(), invalid_argument,
              "a handler cannot use the engine whose planning has called it");
  // ThreadSanitizer does not follow a lock that waits by the steady clock.
  while (!mutex_.try_lock_until(std::chrono::system_clock::now() + kInterruptibleWait)) check_interrupt();
  holder_ = std::this_thread::get_id();
}

void TurnMutex::unlock() {
  holder_ = std::thread::id();
  mutex_.unlock();
}

}  // namespace ingot
