#include "timing.h"

#include <algorithm>
#include <cmath>
#include <future>

#include "terminal.h"

namespace ingot::cli {
namespace {

/// Caches fill and clocks settle before runs count.
constexpr double kWarmUpShare = 0.15;
constexpr size_t kFewestRuns = 3;

/// The times of one stream of runs, one after another.
class Series {
 public:
  explicit Series(double seconds) : counted_ms_(1000 * seconds), warm_up_ms_(kWarmUpShare * counted_ms_) {}

  /// Notes a run that has just ended, and returns whether another should follow.
  bool add(double milliseconds) {
    const double now = clock_.milliseconds();
    if (!warm_) {
      warm_ = now >= warm_up_ms_;
      first_start_ms_ = now;
      return true;
    }
    times_.push_back(milliseconds);
    span_ms_ = now - first_start_ms_;
    return span_ms_ < counted_ms_ || times_.size() < kFewestRuns;
  }

  /// Any thread may call it.
  void report_progress() const {
    const auto percent = static_cast<int64_t>(100 * clock_.milliseconds() / (warm_up_ms_ + counted_ms_ + 1));
    show_progress("Timing", std::min<int64_t>(percent, 99), 100);
  }

  void add_to(Timing& timing) const {
    timing.sorted_ms.insert(timing.sorted_ms.end(), times_.begin(), times_.end());
    std::sort(timing.sorted_ms.begin(), timing.sorted_ms.end());
    timing.runs_per_second += 1000 * static_cast<double>(times_.size()) / span_ms_;
    show_progress("Timing", 100, 100);
  }

 private:
  const Stopwatch clock_;
  const double counted_ms_;
  const double warm_up_ms_;
  bool warm_ = false;
  double first_start_ms_ = 0;
  double span_ms_ = 0;
  std::vector<double> times_;
};

/// Each job submits the next from the executor's own thread, so no other thread competes for its cores.
struct JobChain : std::enable_shared_from_this<JobChain> {
  JobChain(Executable chained, double seconds) : executable(std::move(chained)), series(seconds) {}

  void submit() {
    const auto follow = [chain = shared_from_this(), clock = Stopwatch()](const Job& job) {
      const double milliseconds = clock.milliseconds();
      try {
        job.outputs();
        if (chain->series.add(milliseconds)) return chain->submit();
        chain->ended.set_value();
      } catch (...) {
        chain->ended.set_exception(std::current_exception());
      }
    };
    executable.submit({}, {.on_done = follow});
  }

  Executable executable;
  Series series;
  std::promise<void> ended;
};

}  // namespace

double Timing::percentile(double share) const {
  const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(sorted_ms.size())));
  return sorted_ms[std::clamp<size_t>(rank, 1, sorted_ms.size()) - 1];
}

Timing time_runs(double seconds, const std::function<double()>& run) {
  Series series(seconds);
  while (series.add(run())) series.report_progress();
  Timing timing;
  series.add_to(timing);
  return timing;
}

Timing time_jobs(double seconds, std::vector<Executable>& executables) {
  std::vector<std::shared_ptr<JobChain>> chains;
  std::vector<std::future<void>> ends;
  for (const Executable& executable : executables) {
    chains.push_back(std::make_shared<JobChain>(executable, seconds));
    ends.push_back(chains.back()->ended.get_future());
    chains.back()->submit();
  }
  Timing timing;
  for (std::future<void>& end : ends) {
    while (end.wait_for(std::chrono::milliseconds(200)) != std::future_status::ready)
      chains[0]->series.report_progress();
    end.get();
  }
  for (const auto& chain : chains) chain->series.add_to(timing);
  return timing;
}

}  // namespace ingot::cli
