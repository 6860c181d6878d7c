// Pictures and frames, decoded and made ready ahead of their turn, in bounded memory.
#pragma once

#include <deque>
#include <future>

#include "feeds.h"
#include "samples.h"
#include "video.h"

namespace ingot::cli {

struct Source {
  std::string path;
  std::string name;  ///< Below the folder that was given; for a file that was given itself, its last part.
};

/// The file itself, or a folder's pictures and then its subfolders', by name. Hidden ones are left out.
std::vector<Source> list_sources(const std::string& path);
/// No tensor if none of the first few can be read.
Tensor first_picture(const std::vector<Source>& sources);

struct Streamed {
  const Source* source = nullptr;
  std::optional<int64_t> frame = {};
  std::vector<Feed> feeds = {};  ///< One for each model.
  std::string error = {};        ///< If there is one, there are no feeds.
  size_t bytes = 0;              ///< Of the picture as it was decoded.
};

class PictureStream {
 public:
  /// Makes the feeds for a picture, on any thread. Its first argument names the picture in messages.
  using Prepare = std::function<std::vector<Feed>(const std::string&, const Tensor&)>;

  /// `sources` must outlive it. `options` are those of the context that runs the pictures.
  PictureStream(const std::vector<Source>& sources, const ContextOptions& options, Prepare prepare);

  /// In order, with progress shown on a terminal. Nothing after the last.
  std::optional<Streamed> next();
  /// How many pictures like the last are worth working on at once.
  size_t window() const { return window_; }

 private:
  /// False if there is nothing more to start.
  bool start_one();
  bool start_frame();
  void start(Streamed item, Tensor picture);

  const std::vector<Source>& sources_;
  Prepare prepare_;
  /// A network that has every core would wait at each layer for the thread that a decoder has put off. So they take
  /// turns.
  bool takes_turns_;
  size_t started_ = 0, window_ = 2;
  int64_t done_ = 0, total_ = 0, frame_ = 0;
  std::optional<VideoReader> video_;
  std::future<Tensor> next_frame_;
  std::deque<std::future<Streamed>> pending_;
};

/// One sample's outputs, or what went wrong.
struct Outcome {
  TensorMap outputs;
  std::string error = {};
};

/// Runs them together where `batching` allows. One that fails does not spoil the others.
std::vector<Outcome> run_samples(Context& context, Batching& batching, const std::vector<const TensorMap*>& samples);

}  // namespace ingot::cli
