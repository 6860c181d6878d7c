#include "served_model.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>

#include "protect.h"
#include "terminal.h"

namespace ingot::serve {

Version::Version(const ServeOptions& options, cli::Model model, std::vector<Executor>& executors)
    : engine(cli::finish_engine(model, options)),
      results(model, options.results),
      pictures(model.pictures),
      batching(engine, options.batch_size) {
  if (!model.graph.states().empty())
    throw Error(ErrorCode::unsupported, options.model + ": keeps a state between runs, which its clients would share");
  cli::Shapes shapes = cli::planning_shapes(model, options.import.shapes);
  std::erase_if(shapes, [](const auto& entry) { return std::ranges::count(entry.second, kFree) > 0; });
  const auto is_free_first = [](const Port& port) { return !port.shape.empty() && port.shape[0] == kFree; };
  has_free_batch = std::ranges::all_of(engine.inputs(), is_free_first) &&
                   std::ranges::all_of(engine.outputs(), is_free_first) && shapes.size() == engine.inputs().size() &&
                   engine.can_batch(2, shapes);
  model.graph = Graph();  // It would keep the weights as they are given, beside their packed form.
  for (Executor& executor : executors)
    executables.push_back(executor.prepare(engine, options.context, has_free_batch ? shapes : cli::Shapes()));
}

ServedModel::ServedModel(ServeOptions options, std::vector<Executor> executors)
    : options_(std::move(options)),
      name_(std::filesystem::path(options_.model).stem()),
      stamp_(stamp_of_files()),
      in_flight_(executors.size()),
      executors_(std::move(executors)) {
  version_ = read_version();
  if (options_.batch_delay_ms == 0) return;
  timer_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    while (!is_stopping_) wake_.wait_until(lock, dispatch());
  });
}

ServedModel::~ServedModel() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (timer_.joinable()) timer_.join();
  for (Executor& executor : executors_) executor.wait();
  version_.reset();
}

std::string ServedModel::stamp_of_files() const {
  std::string stamp;
  for (const std::string& path :
       {options_.model, options_.import.weights, options_.results.labels,
        std::filesystem::path(options_.model).replace_extension(".bin").string(), options_.model + ".data"}) {
    struct stat status {};
    stat(path.c_str(), &status);
    stamp += fmt::format("{} {} {}.{};", status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return stamp;
}

std::shared_ptr<Version> ServedModel::read_version() {
  cli::Model model = cli::load_model_for_pictures(options_, "", {});
  cli::protect_inputs(model, options_, {}, options_.results.labels);
  return std::make_shared<Version>(options_, std::move(model), executors_);
}

std::shared_ptr<Version> ServedModel::version() const {
  const std::lock_guard lock(mutex_);
  return version_;
}

size_t ServedModel::queued() const {
  const std::lock_guard lock(mutex_);
  return queue_.size();
}

void ServedModel::reload() {
  const std::string stamp = stamp_of_files();
  if (stamp == stamp_) return cli::print_message(name_ + " has not changed");
  try {
    std::shared_ptr<Version> fresh = read_version();
    stamp_ = stamp;
    {
      const std::lock_guard lock(mutex_);
      std::swap(version_, fresh);
    }
    cli::print_message("reloaded " + name_);
  } catch (const std::exception& error) {
    cli::print_message(fmt::format("error: {} stays as it was: {}", name_, error.what()));
  }
}

bool ServedModel::submit(Request request) {
  const std::lock_guard lock(mutex_);
  if (std::ssize(queue_) >= options_.queue_limit) {
    statistics.count_request(Statistics::refused);
    return false;
  }
  queue_.push_back(std::move(request));
  dispatch();
  wake_.notify_one();
  return true;
}

std::vector<size_t> ServedModel::gather(int64_t& rows) {
  const Request& first = queue_.front();
  cli::Batching& batching = first.version->batching;
  std::vector<size_t> places = {0};
  int64_t total = rows = cli::row_count(first.inputs);
  for (size_t i = 1; i < queue_.size() && !first.runs_alone && total < batching.most_rows(); ++i) {
    const Request& other = queue_[i];
    if (other.version != first.version || other.runs_alone || !cli::Batching::are_alike(first.inputs, other.inputs))
      continue;
    if (total + cli::row_count(other.inputs) > batching.most_rows()) break;
    total += cli::row_count(other.inputs);
    places.push_back(i);
  }
  if (places.size() == 1 || !batching.allows(first.inputs, total)) return {0};
  rows = total;
  return places;
}

Clock::time_point ServedModel::dispatch() {
  const auto delay =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double, std::milli>(options_.batch_delay_ms));
  // A GPU's next batch is made ready while one runs.
  const int depth = options_.context.device.kind == DeviceKind::cuda ? 2 : 1;
  while (!queue_.empty() && std::ranges::min(in_flight_) < depth) {
    int64_t rows = 0;
    const std::vector<size_t> places = gather(rows);
    const Request& first = queue_.front();
    const bool could_grow = places.size() == queue_.size() && rows < first.version->batching.most_rows();
    if (could_grow && Clock::now() < first.arrived + delay && first.version->batching.allows(first.inputs, rows + 1))
      return first.arrived + delay;
    Batch batch;
    for (const size_t place : places) batch.push_back(std::move(queue_[place]));
    for (auto place = places.rbegin(); place != places.rend(); ++place)
      queue_.erase(queue_.begin() + static_cast<ptrdiff_t>(*place));
    start(std::ranges::min_element(in_flight_) - in_flight_.begin(), std::move(batch), rows);
  }
  return Clock::now() + std::chrono::hours(1);
}

void ServedModel::start(size_t executor, Batch batch, int64_t rows) {
  const auto requests = std::make_shared<Batch>(std::move(batch));
  Version& version = *requests->front().version;
  try {
    const int64_t filled = version.batching.filled(rows);
    const bool is_joined =
        requests->size() > 1 || (rows < filled && version.batching.allows(requests->front().inputs, rows));
    std::vector<const TensorMap*> samples;
    for (const Request& request : *requests) samples.push_back(&request.inputs);
    const TensorMap inputs = is_joined ? cli::join_rows(samples, filled) : *samples[0];
    const auto on_done = [this, executor, requests, is_joined, started = Clock::now()](const Job& job) {
      finish(executor, *requests, job, started, is_joined);
    };
    version.executables[executor].submit(inputs, {.on_done = on_done});
    ++in_flight_[executor];
  } catch (const std::exception&) {
    for (const Request& request : *requests) request.answer({}, std::current_exception());
  }
}

void ServedModel::finish(size_t executor, Batch& batch, const Job& job, Clock::time_point started, bool was_joined) {
  const Clock::time_point ended = Clock::now();
  std::vector<TensorMap> shares;
  std::exception_ptr failure;
  try {
    const TensorMap outputs = job.outputs();
    int64_t row = 0;
    for (const Request& request : batch) {
      const int64_t count = cli::row_count(request.inputs);
      shares.push_back(was_joined ? cli::take_rows(outputs, std::exchange(row, row + count), count) : outputs);
    }
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  statistics.count_run();
  Batch answered;
  {
    const std::lock_guard lock(mutex_);
    --in_flight_[executor];
    answered = std::exchange(batch, {});
    // One bad sample must not fail the others.
    while (failure && was_joined && !answered.empty() && !answered.back().runs_alone) {
      answered.back().runs_alone = true;
      queue_.push_front(std::move(answered.back()));
      answered.pop_back();
    }
    dispatch();
    wake_.notify_one();
  }
  for (size_t i = 0; i < answered.size(); ++i) {
    const Request& request = answered[i];
    statistics.count_request(failure ? Statistics::failure : Statistics::success,
                             std::max<int64_t>(cli::row_count(request.inputs), 1), ended - request.arrived,
                             started - request.arrived, ended - started);
    request.answer(failure ? TensorMap() : shares[i], failure);
  }
}

}  // namespace ingot::serve
