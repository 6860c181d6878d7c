// Giving up the interpreter's lock and taking it back, safely even as the interpreter ends or forks.
//
// Before 3.14, Python ends a daemon thread that asks for the lock during its exit by unwinding its stack, which aborts
// the process at the first `noexcept` or `catch (...)`. Such a thread is put to sleep here instead.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "ingot/interrupt.h"

namespace ingot::python {

namespace nb = nanobind;

/// Sets up what is below. For the module's start.
void watch_interpreter();

[[noreturn]] void sleep_until_exit();

/// Runs `work`, which may wait for the lock or run Python code, with no frame of nanobind's in between.
template <class Work>
auto or_sleep_until_exit(const Work& work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    sleep_until_exit();
  }
}

/// Gives up the lock. Meanwhile Python's signal handlers still run, and an exception from one interrupts the library's
/// call and takes the place of its result.
class Unlock {
 public:
  Unlock();
  Unlock(const Unlock&) = delete;
  Unlock& operator=(const Unlock&) = delete;
  ~Unlock() noexcept(false);

 private:
  bool should_stop();

  std::optional<nb::python_error> raised_;
  int exceptions_before_ = std::uncaught_exceptions();
  InterruptScope scope_{[this] { return should_stop(); }};
  PyThreadState* state_;
};

/// Takes the lock, on any thread.
class Lock {
 public:
  Lock() : state_(or_sleep_until_exit(PyGILState_Ensure)) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// For brief work under the lock in which nanobind may run Python code. The interpreter's exit waits for it.
class DelayExit {
 public:
  DelayExit();
  DelayExit(const DelayExit&) = delete;
  DelayExit& operator=(const DelayExit&) = delete;
  ~DelayExit();
};

/// Shares something that holds Python objects, so that any thread may copy or drop it without the lock.
template <class T>
std::shared_ptr<T> share(T holder) {
  return {new T(std::move(holder)), [](T* shared) {
            if (Py_IsInitialized() == 0) return;
            const Lock lock;
            const DelayExit delay;
            delete shared;
          }};
}

/// Has threads take turns at an object. A forked child finds it free.
class Turns {
 public:
  /// Call it with the interpreter's lock, before `lock`.
  void renew_if_forked();
  bool is_mine() const { return holder_ == std::this_thread::get_id(); }

  /// Call these without the interpreter's lock. Waiting throws if a signal handler does.
  void lock();
  void unlock();

 private:
  static int fork_count();

  int forks_ = fork_count();
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
};

}  // namespace ingot::python
