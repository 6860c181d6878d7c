#include "video.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "ingot/error.h"
#include "ingot/library.h"
#include "parse.h"

namespace ingot::cli {
namespace {

/// With this prefix, no name is taken for an option, a URL or another protocol.
std::string as_file(const std::string& path) { return "file:" + path; }

[[noreturn]] void fail_with_errno(std::string_view what, int number) {
  throw Error(ErrorCode::io, fmt::format("{}: {}", what, std::generic_category().message(number)));
}

std::string partial_path(const std::filesystem::path& path) {
  return path.parent_path() / fmt::format(".ingot-{}{}", getpid(), path.extension().string());
}

}  // namespace

bool is_video(const std::string& path) {
  static const std::set<std::string> extensions = {".3gp", ".avi",   ".flv", ".h264", ".h265", ".hevc", ".m2ts",
                                                   ".m4v", ".mjpeg", ".mkv", ".mov",  ".mp4",  ".mpeg", ".mpg",
                                                   ".mts", ".ogv",   ".ts",  ".webm", ".wmv",  ".y4m"};
  return extensions.contains(extension_of(path));
}

Subprocess::Subprocess(const std::vector<std::string>& arguments, Pipe way) {
  // A socket, since writing to one can be kept from raising SIGPIPE.
  std::array<int, 2> ends{};
  if (!complaints_ || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_with_errno("cannot make a pipe", errno);
  pipe_.reset(fdopen(ends[0], way == Pipe::to ? "w" : "r"));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], way == Pipe::to ? STDIN_FILENO : STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, way == Pipe::to ? STDOUT_FILENO : STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, fileno(complaints_.get()), STDERR_FILENO);
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (const std::string& word : arguments) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const int status = posix_spawnp(&process_, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (status != 0)
    fail_with_errno(fmt::format("video needs the program {} (apt-get install ffmpeg)", words[0]), status);
}

Subprocess::~Subprocess() {
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

void Subprocess::finish(const std::string& subject) {
  pipe_.reset();
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  std::array<char, 400> line{};
  std::rewind(complaints_.get());
  if (!std::fgets(line.data(), line.size(), complaints_.get()) && status == 0) return;
  const std::string_view complaint = line.data();
  throw Error(ErrorCode::io, fmt::format("{}: ffmpeg failed: {}", subject, complaint.substr(0, complaint.find('\n'))));
}

VideoInfo probe_video(const std::string& path) {
  VideoInfo info;
  try {
    Subprocess prober({"ffprobe", "-v", "error", "-protocol_whitelist", "file", "-select_streams", "v:0",
                       "-show_entries", "stream=avg_frame_rate,nb_frames", "-of", "json", as_file(path)},
                      Subprocess::Pipe::from);
    const nlohmann::json stream = nlohmann::json::parse(prober.pipe()).at("streams").at(0);
    if (const std::string rate = stream.value("avg_frame_rate", "0"); !rate.starts_with('0')) info.frame_rate = rate;
    info.frames = parse_count(stream.value("nb_frames", "0"), 0);
  } catch (const std::exception&) {
    return info;  // Decoding will say what is wrong.
  }
  return info;
}

VideoReader::VideoReader(std::string path)
    : path_(std::move(path)),
      decoder_({"ffmpeg",
                "-nostdin",
                "-v",
                "error",
                "-protocol_whitelist",
                "file",
                "-i",
                as_file(path_),
                "-map",
                "0:v:0",
                "-fps_mode",
                "passthrough",
                "-vf",
                "settb=1/25,setpts=N",
                "-enc_time_base",
                "1/25",
                "-f",
                "image2pipe",
                "-c:v",
                "ppm",
                "-pix_fmt",
                "rgb24",
                "pipe:1"},
               Subprocess::Pipe::from) {}

Tensor VideoReader::next() {
  int width = 0;
  int height = 0;
  if (std::fscanf(decoder_.pipe(), "P6 %d %d 255%*c", &width, &height) == 2) {  // NOLINT(cert-err34-c)
    if (int64_t{width} * height > limits().picture_pixels)
      throw Error(ErrorCode::limit_exceeded,
                  fmt::format("{}: its frames are past the limit of {} pixels", path_, limits().picture_pixels));
    Tensor frame(DType::uint8, {height, width, 3});
    if (std::fread(frame.data(), 1, frame.bytes(), decoder_.pipe()) == frame.bytes()) return frame;
  }
  decoder_.finish(path_);
  return {};
}

// Most players need 4:2:0, and that needs even sides.
VideoWriter::VideoWriter(std::string path, const std::string& frame_rate)
    : path_(std::move(path)),
      partial_(partial_path(path_)),
      encoder_({"ffmpeg", "-v", "error", "-y", "-f", "image2pipe", "-framerate", frame_rate, "-c:v", "ppm", "-i",
                "pipe:0", "-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p", as_file(partial_)},
               Subprocess::Pipe::to) {}

VideoWriter::~VideoWriter() { std::remove(partial_.c_str()); }

void VideoWriter::write(const Tensor& frame) {
  const std::string header = fmt::format("P6\n{} {}\n255\n", frame.shape()[1], frame.shape()[0]);
  for (std::string_view rest :
       {std::string_view(header), std::string_view(static_cast<const char*>(frame.data()), frame.bytes())}) {
    while (!rest.empty()) {
      const ssize_t sent = send(fileno(encoder_.pipe()), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (sent < 0) {
        encoder_.finish(path_);
        fail_with_errno(path_, EPIPE);
      }
      rest.remove_prefix(sent);
    }
  }
}

void VideoWriter::finish() {
  encoder_.finish(path_);
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail_with_errno(path_, errno);
}

}  // namespace ingot::cli
