#include "stream.h"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "terminal.h"

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;

/// `above` has the folders that lead here, so that a link to one of them is not followed round.
void list_folder(const std::string& folder, const fs::path& name, std::vector<fs::path>& above,
                 std::vector<Source>& sources) {
  for (const std::string& path : list_pictures(folder)) sources.push_back({path, name / fs::path(path).filename()});
  std::set<fs::path> children;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (std::error_code ignored; entry.is_directory(ignored) && !entry.path().filename().string().starts_with('.'))
      children.insert(entry.path());
  }
  above.push_back(fs::canonical(folder));
  for (const fs::path& child : children) {
    if (std::ranges::count(above, fs::canonical(child)) > 0) continue;
    if (std::error_code error; fs::directory_iterator(child, error), error) {
      sources.push_back({child, name / child.filename()});  // It gets its own line of error.
    } else {
      list_folder(child, name / child.filename(), above, sources);
    }
  }
  above.pop_back();
}

/// What is wrong with the device is wrong for every sample.
bool spoils_all(const Error& error) {
  return error.code() == ErrorCode::device || error.code() == ErrorCode::cancelled;
}

}  // namespace

std::vector<Source> list_sources(const std::string& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return {{path, fs::path(path).filename()}};
  std::vector<Source> sources;
  std::vector<fs::path> above;
  list_folder(path, "", above, sources);
  if (sources.empty()) throw Error(ErrorCode::invalid_argument, path + ": the folder holds no pictures");
  return sources;
}

Tensor first_picture(const std::vector<Source>& sources) {
  for (const Source& source : std::span(sources).first(std::min<size_t>(sources.size(), 8))) {
    try {
      return is_video(source.path) ? VideoReader(source.path).next() : read_picture(source.path);
    } catch (const Error&) {
      continue;  // It is reported in its turn.
    }
  }
  return {};
}

PictureStream::PictureStream(const std::vector<Source>& sources, const ContextOptions& options, Prepare prepare)
    : sources_(sources),
      prepare_(std::move(prepare)),
      takes_turns_(options.device.kind == DeviceKind::cpu &&
                   (options.threads == 0 || options.threads >= device_info("cpu").cores)),
      total_(std::ssize(sources)) {}

void PictureStream::start(Streamed item, Tensor picture) {
  pending_.push_back(
      std::async(std::launch::async, [this, item = std::move(item), picture = std::move(picture)]() mutable {
        try {
          if (!item.error.empty()) return item;
          const std::string& path = item.source->path;
          const Tensor pixels = picture ? std::exchange(picture, {}) : read_picture(path);
          item.bytes = pixels.bytes();
          item.feeds = prepare_(item.frame ? fmt::format("{} frame {}", path, *item.frame) : path, pixels);
        } catch (const Error& error) {
          item.error = error.what();
        }
        return std::move(item);
      }));
}

bool PictureStream::start_frame() {
  const Source& source = sources_[started_];
  const auto read_ahead = [&] { next_frame_ = std::async(std::launch::async, &VideoReader::next, &*video_); };
  try {
    if (!video_) {
      video_.emplace(source.path);
      read_ahead();
      total_ += probe_video(source.path).frames - 1;
    }
    if (Tensor frame = next_frame_.get()) {
      read_ahead();
      start({&source, frame_++}, std::move(frame));
      return true;
    }
    if (frame_ == 0) throw Error(ErrorCode::invalid_argument, source.path + ": holds no frames");
  } catch (const Error& error) {
    start({.source = &source, .error = error.what()}, {});
  }
  video_.reset();
  frame_ = 0;
  ++started_;
  return true;
}

bool PictureStream::start_one() {
  if (started_ == sources_.size()) return false;
  if (is_video(sources_[started_].path)) return start_frame();
  start({&sources_[started_++]}, {});
  return true;
}

std::optional<Streamed> PictureStream::next() {
  constexpr size_t kBytesInFlight = 128 << 20;
  static const size_t most = std::min(2 * device_info("cpu").cores, 64);
  if (!takes_turns_ || pending_.empty()) {
    while (pending_.size() < window_ && start_one()) {
    }
    if (takes_turns_) std::ranges::for_each(pending_, &std::future<Streamed>::wait);
  }
  if (pending_.empty()) {
    show_progress("Running", 1, 1);
    return std::nullopt;
  }
  Streamed item = pending_.front().get();
  pending_.pop_front();
  if (item.bytes > 0) window_ = std::clamp<size_t>(kBytesInFlight / item.bytes, 2, std::max<size_t>(most, 2));
  ++done_;
  show_progress("Running", done_, done_ < total_ ? total_ : 0);
  return item;
}

std::vector<Outcome> run_samples(Context& context, Batching& batching, const std::vector<const TensorMap*>& samples) {
  std::vector<Outcome> outcomes;
  const int64_t count = std::ssize(samples);
  const int64_t rows = batching.filled(count);
  const bool are_alike =
      std::ranges::all_of(samples, [&](const TensorMap* sample) { return Batching::are_alike(*sample, *samples[0]); });
  try {
    if (rows > 1 && are_alike && row_count(*samples[0]) == 1 && batching.allows(*samples[0], count)) {
      const TensorMap outputs = context.run(join_rows(samples, rows));
      for (int64_t i = 0; i < count; ++i) outcomes.push_back({take_rows(outputs, i, 1)});
      return outcomes;
    }
    if (count == 1) return {{context.run(*samples[0])}};
  } catch (const Error& error) {
    if (spoils_all(error)) throw;
    if (count == 1) return {{{}, error.what()}};
  }
  for (const TensorMap* sample : samples) outcomes.push_back(run_samples(context, batching, {sample})[0]);
  return outcomes;
}

}  // namespace ingot::cli
