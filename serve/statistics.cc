#include "statistics.h"

#include <fmt/format.h>

namespace ingot::serve {
namespace {

std::string as_label(const std::string& text) {
  std::string escaped;
  for (const char c : text)
    escaped += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return escaped;
}

}  // namespace

void Statistics::count_request(Outcome outcome, int64_t rows, Clock::duration took, Clock::duration waited,
                               Clock::duration ran) {
  const std::lock_guard lock(mutex_);
  ++requests_.at(outcome);
  if (outcome != success) return;
  rows_ += rows;
  took_ += took;
  waited_ += waited;
  ran_ += ran;
  last_ = std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::system_clock::now().time_since_epoch());
  for (size_t i = 0; i < buckets_.size(); ++i)
    buckets_[i] += std::chrono::duration<double>(took).count() <= kBucketSeconds[i] ? 1 : 0;
}

void Statistics::count_run() {
  const std::lock_guard lock(mutex_);
  ++runs_;
}

cli::Json Statistics::as_json(const std::string& model) const {
  const std::lock_guard lock(mutex_);
  const auto entry = [](int64_t count, std::chrono::nanoseconds time = {}) {
    return cli::Json{{"count", count}, {"ns", time.count()}};
  };
  const int64_t good = requests_[success];
  return {{"name", model},
          {"version", "1"},
          {"last_inference", last_.count()},
          {"inference_count", rows_},
          {"execution_count", runs_},
          {"inference_stats",
           {{"success", entry(good, took_)},
            {"fail", entry(requests_[failure] + requests_[refused])},
            {"queue", entry(good, waited_)},
            {"compute_input", entry(good)},
            {"compute_infer", entry(good, ran_)},
            {"compute_output", entry(good)},
            {"cache_hit", entry(0)},
            {"cache_miss", entry(0)}}},
          {"batch_stats", cli::Json::array()}};
}

void Statistics::add_metrics(const std::string& model, size_t queued,
                             std::map<std::string, std::string>& families) const {
  const std::lock_guard lock(mutex_);
  const auto add = [&, label = as_label(model)](std::string_view name, std::string_view type, auto value,
                                                std::string_view part = "", const std::string& more = "") {
    families[fmt::format("{} {}", name, type)] +=
        fmt::format("{}{}{{model=\"{}\"{}}} {}\n", name, part, label, more, value);
  };
  constexpr std::array kOutcomes = {"success", "failure", "refused"};
  for (size_t i = 0; i < kOutcomes.size(); ++i)
    add("ingot_requests_total", "counter", requests_[i], "", fmt::format(",outcome=\"{}\"", kOutcomes[i]));
  add("ingot_runs_total", "counter", runs_);
  add("ingot_queued_requests", "gauge", queued);
  constexpr std::string_view kLatency = "ingot_request_seconds";
  for (size_t i = 0; i < buckets_.size(); ++i)
    add(kLatency, "histogram", buckets_[i], "_bucket", fmt::format(",le=\"{}\"", kBucketSeconds[i]));
  add(kLatency, "histogram", requests_[success], "_bucket", ",le=\"+Inf\"");
  add(kLatency, "histogram", std::chrono::duration<double>(took_).count(), "_sum");
  add(kLatency, "histogram", requests_[success], "_count");
}

}  // namespace ingot::serve
