#include "base/interrupt.h"

#include <ctime>
#include <utility>

#include "base/error.h"

namespace ingot {
namespace {

/// Python's answer needs its lock, which a busy thread keeps for 5 ms. So asking more often would slow a run.
constexpr std::chrono::milliseconds kBetweenQuestions{200};

thread_local InterruptScope* newest_scope = nullptr;

/// Good to a few milliseconds, and several times cheaper than `steady_clock`.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      outer_(std::exchange(newest_scope, this)),
      next_question_(coarse_time() + kBetweenQuestions) {}

InterruptScope::~InterruptScope() { newest_scope = outer_; }

bool is_interrupted() {
  InterruptScope* const scope = newest_scope;
  if (!scope) return false;
  if (!scope->stopped_ && scope->should_stop_ && coarse_time() >= scope->next_question_) {
    scope->next_question_ = std::chrono::nanoseconds::max();  // The answer may itself call into the library.
    scope->stopped_ = scope->should_stop_();
    scope->next_question_ = coarse_time() + kBetweenQuestions;
  }
  return scope->stopped_;
}

void check_interrupt() { INGOT_CHECK(!is_interrupted(), cancelled, "the call was interrupted"); }

}  // namespace ingot
