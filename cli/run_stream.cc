// ingot run on many pictures or on video: decoding, running and writing overlap.
#include <fmt/format.h>

#include <filesystem>

#include "parse.h"
#include "protect.h"
#include "run.h"
#include "save.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// Where drawings go: into a video, into a folder under their pictures' names, or to numbered files.
class Drawings {
 public:
  Drawings(const DrawOptions& options, const std::vector<Source>& sources)
      : options_(options), sources_(sources), has_video_(std::ranges::any_of(sources, is_video, &Source::path)) {
    std::error_code ignored;
    in_folder_ =
        std::filesystem::is_directory(options.path, ignored) || !std::filesystem::path(options.path).has_extension();
    if (has_video_ && !in_folder_ && !is_video(options.path))
      throw CLI::ValidationError("--draw", "the frames of a video go to a video, such as OUT.mp4, or to a folder");
  }

  /// All that are known before the frames have been counted.
  std::vector<std::string> paths() const {
    if (to_video()) return {options_.path};
    std::vector<std::string> all;
    for (const Source& source : sources_) {
      if (!is_video(source.path)) all.push_back(path_for(source, {}));
    }
    return all;
  }

  void add(Streamed item, TensorMap outputs, const Results& results, const Preprocessing& how, size_t window) {
    if (to_video() && !video_)
      video_.emplace(options_.path, has_video_ ? probe_video(item.source->path).frame_rate : "25");
    pending_.push_back(
        std::async(std::launch::async, [this, &results, &how, item = std::move(item), outputs = std::move(outputs)] {
          const std::vector<Drawing> drawings = list_drawings(results, item.feeds[0], outputs, how.layout);
          if (drawings.empty()) refuse_to_draw();
          Tensor picture = draw(drawings[0], results, how, heat_scale(drawings, options_.range));
          if (to_video()) return picture;
          const std::filesystem::path path = path_for(*item.source, item.frame);
          if (in_folder_) std::filesystem::create_directories(path.parent_path());
          write_picture(path, picture);
          return Tensor();
        }));
    while (pending_.size() > window) finish_one();
  }

  void finish() {
    while (!pending_.empty()) finish_one();
    if (video_) video_->finish();
    if (count_ > 0)
      print_message(fmt::format(
          "drew {} to {}", count_,
          to_video() || in_folder_ ? options_.path : path_for(sources_[0], {}) + (count_ > 1 ? " and on" : "")));
  }

 private:
  bool to_video() const { return !in_folder_ && is_video(options_.path); }

  /// A picture of a kind that cannot be written gets ".png" after its whole name.
  std::string path_for(const Source& source, std::optional<int64_t> frame) const {
    if (!in_folder_) return numbered_path(options_.path, &source - sources_.data(), sources_.size());
    const std::string kind = extension_of(source.name);
    const bool keeps_name = kind == ".png" || kind == ".jpg" || kind == ".jpeg";
    return std::filesystem::path(options_.path) / (frame        ? fmt::format("{}-{}.png", source.name, *frame)
                                                   : keeps_name ? source.name
                                                                : source.name + ".png");
  }

  void finish_one() {
    const Tensor frame = pending_.front().get();
    pending_.pop_front();
    if (frame) video_->write(frame);
    ++count_;
  }

  const DrawOptions& options_;
  const std::vector<Source>& sources_;
  bool has_video_, in_folder_;
  int64_t count_ = 0;
  std::optional<VideoWriter> video_;
  std::deque<std::future<Tensor>> pending_;
};

/// Whether the graph shows that each picture gets alone what it would get in a batch.
bool takes_pictures_alone(const Graph& graph, const Port& port, const Tensor& sample, const Preprocessing& how) {
  if (!sample || port.shape.size() != 4 || port.shape[0] == 1) return true;
  const Feed feed = picture_feed("", sample, port, how);
  const bool has_free_size = std::count(port.shape.begin() + 1, port.shape.end(), kFree) > 0;
  return has_free_size || Batching(Engine(graph, {.optimize = false}), 2).allows(feed.inputs, 2);
}

class StreamRun {
 public:
  StreamRun(const RunOptions& options, Model& model, std::optional<Drawings>& drawings)
      : options_(options),
        model_(model),
        context_(open_context(model, finish_engine(model, options), options.context)),
        results_(model, options.results),
        batching_(context_.engine(), options.batch_size > 0 ? options.batch_size
                                     : options.context.device.kind == DeviceKind::cuda || is_batch_fixed() ? 16
                                                                                                           : 1),
        drawings_(drawings) {}
  StreamRun(const StreamRun&) = delete;
  StreamRun& operator=(const StreamRun&) = delete;
  /// Drawings that are under way use the results.
  ~StreamRun() { drawings_.reset(); }

  void run(const std::vector<Source>& sources, const Port& port) {
    PictureStream stream(sources, options_.context, [&](const std::string& name, const Tensor& picture) {
      std::vector<Feed> feeds = {picture_feed(name, picture, port, model_.pictures)};
      if (!drawings_) feeds[0].given[0].pictures = {Tensor()};
      return feeds;
    });
    std::vector<Streamed> batch;
    while (std::optional<Streamed> item = stream.next()) {
      batch.push_back(std::move(*item));
      if (std::ssize(batch) >= batching_.most_rows()) run_batch(std::exchange(batch, {}), stream.window());
    }
    run_batch(std::move(batch), stream.window());
    if (drawings_) drawings_->finish();
    if (!options_.save.empty()) save_outputs(options_.save, model_.output_names, kept_);
    if (failures_ > 0) throw Error(ErrorCode::invalid_argument, fmt::format("{} of {} failed", failures_, count_));
  }

 private:
  bool is_batch_fixed() const {
    const Shape& shape = context_.engine().inputs()[0].shape;
    return shape.size() == 4 && shape[0] > 1;
  }

  void run_batch(std::vector<Streamed> batch, size_t window) {
    std::vector<const TensorMap*> samples;
    for (const Streamed& item : batch) {
      if (item.error.empty()) samples.push_back(&item.feeds[0].inputs);
    }
    std::vector<Outcome> outcomes =
        samples.empty() ? std::vector<Outcome>() : run_samples(context_, batching_, samples);
    auto next = outcomes.begin();
    for (Streamed& item : batch) {
      Outcome outcome = item.error.empty() ? std::move(*next++) : Outcome{{}, item.error};
      if (item.error.empty() && !outcome.error.empty())
        outcome.error = item.feeds[0].given[0].paths[0] + ": " + outcome.error;
      report(item, outcome);
      if (!options_.save.empty()) kept_.push_back(outcome.outputs);
      if (drawings_ && outcome.error.empty())
        drawings_->add(std::move(item), std::move(outcome.outputs), results_, model_.pictures, window);
    }
  }

  void report(const Streamed& item, const Outcome& outcome) {
    ++count_;
    const bool failed = !outcome.error.empty();
    if (failed) {
      ++failures_;
      print_message("error: " + outcome.error);
    }
    clear_progress_for_results();
    if (options_.json) {
      Json line = {{"path", item.source->path}};
      if (item.frame) line["frame"] = *item.frame;
      line.update(failed ? Json{{"error", outcome.error}} : results_.describe(item.feeds[0], outcome.outputs));
      fmt::print("{}", json_text(line));
    } else if (!failed) {
      results_.print(item.feeds[0], outcome.outputs, true);
    }
    std::fflush(stdout);
  }

  const RunOptions& options_;
  const Model& model_;
  Context context_;
  Results results_;
  Batching batching_;
  std::optional<Drawings>& drawings_;
  std::vector<TensorMap> kept_;
  int64_t count_ = 0, failures_ = 0;
};

}  // namespace

bool run_stream(const RunOptions& options, const std::vector<Source>& sources, bool may_be_one_batch) {
  const std::string& input = options.inputs[0].name;
  const Tensor sample = first_picture(sources);
  Model model = load_model_for_pictures(options, input, sample);
  const Port port = picture_port(model, options, input);
  if (may_be_one_batch && !takes_pictures_alone(model.graph, port, sample, model.pictures)) return false;
  // A mistake in the flags is one error, not one for each picture.
  if (sample) model.inputs = picture_feed(sources[0].path, sample, port, model.pictures).inputs;

  std::optional<Drawings> drawings;
  if (!options.draw.path.empty()) drawings.emplace(options.draw, sources);
  std::vector<std::string> written = drawings ? drawings->paths() : std::vector<std::string>();
  std::ranges::copy(saved_paths(options.save, model.output_names.size(), sources.size()), std::back_inserter(written));
  std::vector<std::string> read(sources.size());
  std::ranges::transform(sources, read.begin(), &Source::path);
  protect_inputs(model, options, std::move(written), options.results.labels, std::exchange(read, {}));
  StreamRun(options, model, drawings).run(sources, port);
  return true;
}

}  // namespace ingot::cli
