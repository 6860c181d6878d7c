#include "cpu/device/thread_pool.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/machine.h"
#include "cpu/device/float_mode.h"
#include "ingot/interrupt.h"

namespace ingot::cpu {
namespace {

/// Long enough to bridge the gaps between layers and between back-to-back runs; a wake-up from sleep takes 30 to 100
/// µs.
constexpr std::chrono::microseconds kSpinTime{300};
/// Long enough to plan a small network.
constexpr std::chrono::microseconds kExpectantSpinTime{2000};
/// Past this, a spinning thread offers its core to any other that is ready.
constexpr std::chrono::microseconds kSelfishSpinTime{50};
constexpr int kRangesPerThread = 8;

}  // namespace

uint32_t ThreadPool::Signal::await_change(uint32_t old) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    for (int i = 0; i < 16; ++i) {
      if (const uint32_t now = value.load(std::memory_order_acquire); now != old) return now;
      hwy::Pause();
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > (is_expected.load(std::memory_order_relaxed) ? kExpectantSpinTime : kSpinTime)) {
      is_expected.store(false, std::memory_order_relaxed);
      ++sleepers;
      if (value.load() == old) syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, old, nullptr, nullptr, 0);
      --sleepers;
    } else if (waited > kSelfishSpinTime) {
      std::this_thread::yield();
    }
  }
}

void ThreadPool::Signal::wake() {
  if (sleepers.load() > 0) syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

ThreadPool::ThreadPool(int threads, const std::vector<int>& cores) : shares_(std::max(threads, 1)) {
  threads_.reserve(shares_.size());
  try {
    for (int thread = 1; thread < threads; ++thread) {
      threads_.emplace_back([this, thread] { serve(thread); });
      pthread_setname_np(threads_.back().native_handle(), "ingot-cpu");
      if (std::cmp_less(thread, cores.size())) pin(threads_.back(), cores[thread]);
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorCode::device, "cannot start {} threads: {}", threads, error.what());
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  ++jobs_started_.value;
  jobs_started_.wake();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::expect_job() {
  jobs_started_.is_expected.store(true, std::memory_order_relaxed);
  ++jobs_started_.value;  // They find no tasks, and start to spin anew.
  jobs_started_.wake();
}

int64_t ThreadPool::range_count(int64_t count, int64_t grain) const {
  if (count == 0 || size() == 1) return std::min<int64_t>(count, 1);
  const int64_t ranges =
      std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, int64_t{size()} * kRangesPerThread);
  return ranges > size() ? ranges / size() * size() : ranges;
}

void ThreadPool::dispatch(int64_t tasks, const void* work, Call call) {
  if (tasks <= 1 || size() == 1) {
    for (int64_t task = 0; task < tasks; ++task) {
      check_interrupt();
      call(work, task, 0);
    }
    return;
  }
  work_ = work;
  call_ = call;
  flushes_subnormals_ = FlushSubnormals::is_on();
  tasks_left_.value.store(static_cast<uint32_t>(tasks), std::memory_order_relaxed);
  const auto start_of = [&](int thread) { return static_cast<uint64_t>(share_start(tasks, thread, size())); };
  for (int thread = 0; thread < size(); ++thread) {
    shares_[thread].range.store(start_of(thread) | start_of(thread + 1) << 32, std::memory_order_release);
  }
  jobs_started_.is_expected.store(false, std::memory_order_relaxed);
  ++jobs_started_.value;
  jobs_started_.wake();

  drain(0);
  for (uint32_t left = tasks_left_.value.load(); left != 0;) left = tasks_left_.await_change(left);
  if (failed_.load(std::memory_order_relaxed)) {
    failed_ = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }
}

void ThreadPool::drain(int thread) {
  uint32_t done = 0;
  for (int offset = 0; offset < size(); ++offset) {
    std::atomic<uint64_t>& share = shares_[(thread + offset) % size()].range;
    const bool own = offset == 0;
    for (uint64_t range = share.load(std::memory_order_relaxed);;) {
      const auto first = static_cast<uint32_t>(range);
      const auto end = static_cast<uint32_t>(range >> 32);
      if (first == end) break;
      const uint64_t rest = own ? range + 1 : range - (uint64_t{1} << 32);
      if (!share.compare_exchange_weak(range, rest, std::memory_order_acquire, std::memory_order_relaxed)) continue;
      try {
        if (thread == 0) check_interrupt();
        const FlushSubnormals mode(thread != 0 && flushes_subnormals_);
        if (!failed_.load(std::memory_order_relaxed)) call_(work_, own ? first : end - 1, thread);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      ++done;
      range = rest;
    }
  }
  if (done > 0 && tasks_left_.value.fetch_sub(done) == done) tasks_left_.wake();
}

void ThreadPool::serve(int thread) {
  for (uint32_t seen = 0;;) {
    seen = jobs_started_.await_change(seen);
    if (stopping_.load(std::memory_order_relaxed)) return;
    drain(thread);
  }
}

}  // namespace ingot::cpu
