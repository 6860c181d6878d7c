#include "scorers.h"

#include <cmath>

#include "draw.h"

namespace ingot::cli {
namespace {

class ClassScorer final : public Scorer {
 public:
  explicit ClassScorer(const std::vector<Source>& sources) : sources_(sources) {}

  void add(const Source& source, const Answer& answer, const Answer& /*leader*/) override {
    if (folders_.empty()) folders_ = classes_of_folders(sources_, answer.results.labels(), answer.first().size());
    const std::vector<ClassScore> best = top_classes(answer.first().reshaped({answer.first().size()}), 5)[0];
    const auto found = std::ranges::find(best, folders_.at(top_folder(source)), &ClassScore::index);
    ++count_;
    first_ += found == best.begin() ? 1 : 0;
    among_five_ += found != best.end() ? 1 : 0;
  }

  void report(Json& row) const override { row.update({{"top1", first_ / count_}, {"top5", among_five_ / count_}}); }

 private:
  const std::vector<Source>& sources_;
  std::map<std::string, int64_t> folders_;
  double count_ = 0, first_ = 0, among_five_ = 0;
};

std::vector<Box> boxes_above(const Answer& answer, float threshold) {
  const Tensor rows = answer.results.detections(answer.outputs);
  if (!rows) throw Error(ErrorCode::invalid_argument, "the model gives no detections: name its family with --detector");
  return boxes_in_picture(detected_boxes(rows, 0, threshold), answer.feed.originals[0].placement);
}

class BoxScorer final : public Scorer {
 public:
  BoxScorer(std::shared_ptr<const Annotations> annotations, std::map<int64_t, int64_t> classes)
      : annotations_(std::move(annotations)), classes_(std::move(classes)) {}

  void add(const Source& source, const Answer& answer, const Answer& /*leader*/) override {
    std::vector<TrueBox> truth = annotations_->boxes(source, answer.feed.originals[0]);
    for (auto& [box, is_crowd] : truth) box.label = classes_.contains(box.label) ? classes_[box.label] : box.label;
    precision_.add(boxes_above(answer, 0), truth);
  }

  void report(Json& row) const override {
    row.update({{"map", precision_.mean(AveragePrecision::kThresholds)}, {"map50", precision_.mean(1)}});
  }

 private:
  std::shared_ptr<const Annotations> annotations_;
  std::map<int64_t, int64_t> classes_;
  AveragePrecision precision_;
};

/// Pixels are judged at the map's resolution.
class AnomalyScorer final : public Scorer {
 public:
  explicit AnomalyScorer(std::string root) : root_(std::move(root)) {}

  void add(const Source& source, const Answer& answer, const Answer& /*leader*/) override {
    const std::vector<Drawing> maps = list_drawings(answer.results, answer.feed, answer.outputs, answer.how.layout);
    if (maps.empty() || maps[0].kind != Drawing::Kind::heat)
      throw Error(ErrorCode::invalid_argument, "the model gives no map of anomalies");
    const std::span<const float> map = maps[0].output.values<float>();
    const auto stated = answer.outputs.find("score");
    const bool is_defective = top_folder(source) != "good";
    pictures_.at(is_defective)
        .push_back(stated != answer.outputs.end() && stated->second.size() == 1
                       ? stated->second.cast(DType::float32).values<float>()[0]
                       : std::ranges::max(map));

    const std::string path = is_defective ? mask_path(root_, source) : "";
    has_masks_ = has_masks_ && (!is_defective || !path.empty());
    if (!has_masks_) return;
    const Shape& shape = maps[0].output.shape();
    const Port view{"mask", DType::uint8, {shape[1], shape[2], 1}};
    const Preprocessing how{.fit = answer.how.fit,
                            .crop_fraction = answer.how.crop_fraction,
                            .resize = {Interpolation::nearest},
                            .layout = PictureLayout::channels_last,
                            .padding = 0};
    const Tensor mask = path.empty() ? Tensor(view.dtype, view.shape) : preprocess({read_picture(path)}, view, how);
    const int half = std::ranges::max(mask.values<uint8_t>()) / 2;  // Masks mark defects with 1 or with 255.
    for (size_t i = 0; i < map.size(); ++i) pixels_.at(mask.values<uint8_t>()[i] > half).push_back(map[i]);
  }

  void report(Json& row) const override {
    row["picture_auroc"] = area_under_roc(pictures_[1], pictures_[0]);
    if (has_masks_) row["pixel_auroc"] = area_under_roc(pixels_[1], pixels_[0]);
  }

 private:
  std::string root_;
  std::array<std::vector<float>, 2> pictures_, pixels_;  ///< The good, and the defective.
  bool has_masks_ = true;
};

class AgreementScorer final : public Scorer {
 public:
  void add(const Source& /*source*/, const Answer& answer, const Answer& leader) override {
    if (leader.results.detections(leader.outputs))
      return compare_boxes(boxes_above(answer, 0.25F), boxes_above(leader, 0.5F));
    const Tensor own = answer.first().cast(DType::float64);
    const Tensor wanted = leader.first().cast(DType::float64);
    are_comparable_ = are_comparable_ && own.size() == wanted.size();
    if (!are_comparable_) return;
    for (int64_t i = 0; i < own.size(); ++i) {
      distance_ += std::pow(own.values<double>()[i] - wanted.values<double>()[i], 2);
      size_ += std::pow(wanted.values<double>()[i], 2);
    }
    if (own.size() < 2 || std::ranges::count(own.shape(), own.size()) == 0) return;
    measure_ = "same_class";
    ++count_;
    const auto best = [](const Tensor& scores) { return top_classes(scores.reshaped({scores.size()}), 1)[0][0].index; };
    same_ += best(own) == best(wanted) ? 1 : 0;
  }

  void report(Json& row) const override {
    if (!measure_.empty()) row[measure_] = same_ / count_;
    if (measure_ != "same_boxes") row["error"] = are_comparable_ ? std::sqrt(distance_ / size_) : NAN;
  }

 private:
  void compare_boxes(const std::vector<Box>& own, const std::vector<Box>& wanted) {
    measure_ = "same_boxes";
    for (const Box& box : wanted) {
      ++count_;
      same_ += std::ranges::any_of(
                   own, [&](const Box& other) { return other.label == box.label && overlap(other, box) >= 0.5; })
                   ? 1
                   : 0;
    }
  }

  std::string measure_;
  double count_ = 0, same_ = 0, distance_ = 0, size_ = 0;
  bool are_comparable_ = true;
};

}  // namespace

std::unique_ptr<Scorer> class_scorer(const std::vector<Source>& sources) {
  return std::make_unique<ClassScorer>(sources);
}

std::unique_ptr<Scorer> box_scorer(std::shared_ptr<const Annotations> annotations,
                                   const std::vector<std::string>& labels, int64_t classes) {
  auto by_category = annotations->classes_for(labels, classes);
  return std::make_unique<BoxScorer>(std::move(annotations), std::move(by_category));
}

std::unique_ptr<Scorer> anomaly_scorer(const std::string& root) { return std::make_unique<AnomalyScorer>(root); }
std::unique_ptr<Scorer> agreement_scorer() { return std::make_unique<AgreementScorer>(); }

}  // namespace ingot::cli
