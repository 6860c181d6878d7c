#include "interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <utility>

namespace ingot::python {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kNap{1};

/// How many threads are inside a kind of scope.
struct Occupancy {
  void enter(int& depth) { threads += depth++ == 0 ? 1 : 0; }
  void leave(int& depth) { threads -= --depth == 0 ? 1 : 0; }

  std::atomic<int> threads = 0;
};

Occupancy unlocked_calls;
thread_local int unlock_depth = 0;
Occupancy exit_delays;
thread_local int delay_depth = 0;

int forks_so_far = 0;
bool exit_is_waiting = false;
std::atomic<bool> interpreter_has_ended = false;

void nap_unlocked() {
  PyThreadState* state = PyEval_SaveThread();
  std::this_thread::sleep_for(kNap);
  or_sleep_until_exit([&] { PyEval_RestoreThread(state); });
}

/// Returns with the lock, which Python then keeps until no other thread can have it.
void await_exit_delays() {
  exit_is_waiting = true;
  const auto deadline = Clock::now() + std::chrono::seconds(5);
  while (exit_delays.threads > 0 && Clock::now() < deadline) nap_unlocked();
  exit_is_waiting = false;
}

/// Daemon threads must have left the library before the process destroys its tables, and the GPU's driver.
void stop_unlocked_calls() {
  interpreter_has_ended = true;
  const auto deadline = Clock::now() + std::chrono::seconds(1);
  while (unlocked_calls.threads > 0 && Clock::now() < deadline) std::this_thread::sleep_for(kNap);
}

void forget_other_threads() {
  ++forks_so_far;
  unlocked_calls.threads = unlock_depth > 0 ? 1 : 0;
  exit_delays.threads = delay_depth > 0 ? 1 : 0;
  exit_is_waiting = false;
}

}  // namespace

void watch_interpreter() {
  pthread_atfork(nullptr, nullptr, forget_other_threads);
  Py_AtExit(stop_unlocked_calls);
  // `atexit` drops its functions' arguments once all of them have run, which is the last moment before the exit.
  const nb::capsule last(&exit_delays, [](void* /*unused*/) noexcept { await_exit_delays(); });
  nb::module_::import_("atexit").attr("register")(nb::builtins()["id"], last);
}

void sleep_until_exit() {
  if (unlock_depth > 0) --unlocked_calls.threads;
  for (;;) pause();
}

Unlock::Unlock() {
  unlocked_calls.enter(unlock_depth);
  state_ = PyEval_SaveThread();
}

Unlock::~Unlock() noexcept(false) {
  unlocked_calls.leave(unlock_depth);
  or_sleep_until_exit([&] { PyEval_RestoreThread(state_); });
  if (!raised_) return;
  raised_->restore();
  if (std::uncaught_exceptions() == exceptions_before_) throw nb::python_error();
}

bool Unlock::should_stop() {
  if (interpreter_has_ended) return true;
  if (gettid() != getpid()) return false;  // Only the main thread handles signals.
  const Lock lock;
  if (PyErr_CheckSignals() != 0) raised_.emplace();
  return raised_.has_value();
}

DelayExit::DelayExit() {
  while (exit_is_waiting && delay_depth == 0) nap_unlocked();
  exit_delays.enter(delay_depth);
}

DelayExit::~DelayExit() { exit_delays.leave(delay_depth); }

int Turns::fork_count() { return forks_so_far; }

void Turns::renew_if_forked() {
  if (std::exchange(forks_, forks_so_far) == forks_so_far) return;
  std::construct_at(&mutex_);
  holder_ = std::thread::id();
}

void Turns::lock() {
  while (!mutex_.try_lock() && !mutex_.try_lock_for(std::chrono::milliseconds(100))) check_interrupt();
  holder_ = std::this_thread::get_id();
}

void Turns::unlock() {
  holder_ = std::thread::id();
  mutex_.unlock();
}

}  // namespace ingot::python
