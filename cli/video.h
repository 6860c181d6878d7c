// Video, through the programs ffmpeg and ffprobe.
#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::cli {

/// By its extension.
bool is_video(const std::string& path);

/// A program with a pipe to its input or from its output. No shell is involved.
class Subprocess {
 public:
  enum class Pipe : uint8_t { to, from };

  Subprocess(const std::vector<std::string>& arguments, Pipe way);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  /// Kills it, unless it has finished.
  ~Subprocess();

  FILE* pipe() const { return pipe_.get(); }
  /// Closes the pipe and waits. Throws the program's first complaint, after `subject`.
  void finish(const std::string& subject);

 private:
  using File = std::unique_ptr<FILE, int (*)(FILE*)>;

  File pipe_{nullptr, std::fclose};
  File complaints_{std::tmpfile(), std::fclose};
  pid_t process_ = 0;
};

struct VideoInfo {
  std::string frame_rate = "25";
  int64_t frames = 0;  ///< 0 if the file does not say.
};

/// The defaults for a file that cannot be read.
VideoInfo probe_video(const std::string& path);

class VideoReader {
 public:
  explicit VideoReader(std::string path);
  /// No tensor after the last frame. Throws then if the file was damaged.
  Tensor next();

 private:
  std::string path_;
  Subprocess decoder_;
};

/// Writes beside `path`, so that an old file stays whole until `finish`. Frames take the size of the first.
class VideoWriter {
 public:
  VideoWriter(std::string path, const std::string& frame_rate);
  VideoWriter(const VideoWriter&) = delete;
  VideoWriter& operator=(const VideoWriter&) = delete;
  ~VideoWriter();

  /// `frame` is in colour.
  void write(const Tensor& frame);
  void finish();

 private:
  std::string path_, partial_;
  Subprocess encoder_;
};

}  // namespace ingot::cli
