// What a forked child needs. It has none of its parent's other threads, but it has the locks that they held and
// whatever they had half changed; and it must not touch its parent's GPU.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>

namespace ingot {

/// 1 in the process that loaded the library, and one more in each forked child than in its parent.
uint32_t process_generation();

/// A mutex that `fork` waits for, so that a child finds it free and its data whole. Its holder must wait for nothing
/// else.
class BriefMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Has its owner repaired before its first use in a forked child.
class ForkRepair {
 public:
  /// Calls `repair` once in each process but the one that made this. It is to `renew` what cannot be trusted.
  template <class Repair>
  void if_forked(const Repair& repair) {
    if (generation_ == process_generation()) return;
    const std::lock_guard lock(mutex());
    if (generation_ == process_generation()) return;
    repair();
    generation_ = process_generation();
  }

 private:
  static BriefMutex& mutex();

  std::atomic<uint32_t> generation_ = process_generation();
};

/// Makes each object anew, without running the destructor of what was there.
template <class... Objects>
void renew(Objects&... objects) {
  (std::construct_at(&objects), ...);
}

/// A mutex that has threads take turns at long work. A child finds it free, so its holder must change shared data only
/// under a `BriefMutex`. Locking throws if the caller is interrupted, or already holds it.
class TurnMutex {
 public:
  void lock();
  void unlock();

 private:
  ForkRepair repair_;
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

/// A deleter that does nothing in a forked child.
struct DeleteInOwnProcess {
  bool is_inherited() const { return generation != process_generation(); }
  template <class T>
  void operator()(T* object) const {
    if (!is_inherited()) delete object;
  }

  uint32_t generation = process_generation();
};

/// For threads and a GPU's resources, which only the process that made them can end.
template <class T>
using ProcessOwned = std::unique_ptr<T, DeleteInOwnProcess>;

template <class T, class... Arguments>
ProcessOwned<T> make_process_owned(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), DeleteInOwnProcess()};
}

}  // namespace ingot
