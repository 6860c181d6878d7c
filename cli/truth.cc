#include "truth.h"

#include <fmt/format.h>

#include <filesystem>
#include <numeric>
#include <sstream>

#include "ingot/text.h"
#include "parse.h"
#include "report.h"

namespace ingot::cli {
namespace {

/// ImageNet's folders are the first word of its labels, and some lists put synonyms after a comma.
bool names_class(const std::string& folder, const std::string& label) {
  const auto plain = [](const std::string& text) {
    std::string lower = lower_case(text);
    std::ranges::replace(lower, '_', ' ');
    return lower;
  };
  const bool is_synset = folder.size() == 9 && folder[0] == 'n' && label.starts_with(folder);
  return is_synset || plain(label) == plain(folder) || plain(label).starts_with(plain(folder) + ",");
}

/// A line is a class, and a box's centre and size or a polygon's corners.
TrueBox yolo_box(const std::string& line) {
  std::istringstream words(line);
  std::vector<float> numbers;
  for (std::string word; words >> word;) numbers.push_back(static_cast<float>(parse_number(word)));
  if (numbers.size() < 5 || numbers.size() % 2 == 0 || numbers[0] < 0 || numbers[0] > 1e9F)
    throw Error(ErrorCode::invalid_argument, "'" + line + "' is not a class and a box or polygon");
  const auto label = static_cast<int64_t>(numbers[0]);
  if (numbers.size() == 5)
    return {{label, 1, numbers[1] - numbers[3] / 2, numbers[2] - numbers[4] / 2, numbers[1] + numbers[3] / 2,
             numbers[2] + numbers[4] / 2}};
  Box box{label, 1, INFINITY, INFINITY, -INFINITY, -INFINITY};
  for (size_t i = 1; i < numbers.size(); i += 2)
    box = {label,
           1,
           std::min(box.left, numbers[i]),
           std::min(box.top, numbers[i + 1]),
           std::max(box.right, numbers[i]),
           std::max(box.bottom, numbers[i + 1])};
  return {box};
}

}  // namespace

std::string top_folder(const Source& source) {
  const size_t slash = source.name.find('/');
  return slash == std::string::npos ? "" : source.name.substr(0, slash);
}

std::map<std::string, int64_t> classes_of_folders(const std::vector<Source>& sources,
                                                  const std::vector<std::string>& labels, int64_t classes) {
  std::map<std::string, int64_t> folders;
  for (const Source& source : sources) folders[top_folder(source)] = 0;
  if (folders.contains("")) throw Error(ErrorCode::invalid_argument, "some pictures are in no class's folder");
  const auto assign = [&](const auto& class_of) {
    return std::ranges::all_of(folders, [&](auto& entry) { return (entry.second = class_of(entry.first)) < classes; });
  };
  const auto by_label = [&](const std::string& folder) {
    const auto names = [&](const std::string& label) { return names_class(folder, label); };
    return std::ranges::count_if(labels, names) == 1 ? std::ranges::find_if(labels, names) - labels.begin() : classes;
  };
  const auto by_number = [&](const std::string& folder) {
    return folder.size() < 10 && folder.find_first_not_of("0123456789") == std::string::npos ? parse_count(folder, 0)
                                                                                             : classes;
  };
  if (assign(by_label) || assign(by_number)) return folders;
  if (int64_t next = 0; std::ssize(folders) == classes && assign([&](const std::string&) { return next++; }))
    return folders;
  throw Error(
      ErrorCode::invalid_argument,
      fmt::format(
          "the {} folders are not the model's {} classes: name them by number, or give --labels with their names",
          folders.size(), classes));
}

std::string mask_path(const std::string& root, const Source& source) {
  const std::filesystem::path stem = (std::filesystem::path(root) / "ground_truth" / source.name).replace_extension();
  for (const char* ending : {"_mask.png", ".png"}) {
    if (std::error_code ignored; std::filesystem::exists(stem.string() + ending, ignored))
      return stem.string() + ending;
  }
  return "";
}

Annotations::Annotations(const std::string& path) : path_(path), is_coco_(!std::filesystem::is_directory(path)) {
  if (!is_coco_) return;
  std::string text;
  for (const std::string& line : read_lines(path)) text += line;
  try {
    const auto coco = nlohmann::json::parse(text);
    for (const auto& category : coco.at("categories"))
      categories_[category.at("id").get<int64_t>()] = category.value("name", "");
    std::map<std::string, std::vector<TrueBox>*> by_id;
    for (const auto& picture : coco.at("images"))
      by_id[picture.at("id").dump()] = &in_pixels_[picture.at("file_name").get<std::string>()];
    for (const auto& note : coco.at("annotations")) {
      const auto [left, top, width, height] = note.at("bbox").get<std::array<float, 4>>();
      const bool is_crowd = note.value("iscrowd", 0) != 0;
      if (const auto picture = by_id.find(note.at("image_id").dump()); picture != by_id.end())
        picture->second->push_back(
            {{note.at("category_id").get<int64_t>(), 1, left, top, left + width, top + height}, is_crowd});
    }
  } catch (const nlohmann::json::exception& error) {
    throw Error(ErrorCode::invalid_argument, fmt::format("{}: is not COCO's annotations: {:.200}", path, error.what()));
  }
}

std::string Annotations::beside(const std::string& pictures) {
  std::string path = std::filesystem::weakly_canonical(pictures).string() + "/";
  const size_t place = path.rfind("/images/");
  if (place == std::string::npos) return "";
  return std::filesystem::is_directory(path.replace(place, 8, "/labels/")) ? path : "";
}

std::map<int64_t, int64_t> Annotations::classes_for(const std::vector<std::string>& labels, int64_t classes) const {
  std::map<int64_t, int64_t> by_name;
  std::map<int64_t, int64_t> by_place;
  for (const auto& [id, name] : categories_) {
    const auto found =
        std::ranges::find_if(labels, [&, &name = name](const std::string& label) { return names_class(name, label); });
    if (found != labels.end()) by_name[id] = found - labels.begin();
    by_place.emplace(id, by_place.size());
  }
  if (by_name.size() == categories_.size()) return by_name;
  return std::ssize(categories_) == classes ? by_place : std::map<int64_t, int64_t>();
}

std::vector<TrueBox> Annotations::boxes(const Source& source, const Original& size) const {
  std::vector<TrueBox> boxes;
  if (!is_coco_) {
    const std::string path = (std::filesystem::path(path_) / source.name).replace_extension(".txt");
    if (!std::filesystem::exists(path)) return boxes;  // That is how YOLO marks a picture of nothing.
    for (const std::string& line : read_lines(path)) {
      if (!line.empty()) boxes.push_back(yolo_box(line));
    }
    return boxes;
  }
  auto found = in_pixels_.find(source.name);
  if (found == in_pixels_.end()) found = in_pixels_.find(std::filesystem::path(source.name).filename());
  if (found == in_pixels_.end()) throw Error(ErrorCode::invalid_argument, fmt::format("{} does not list it", path_));
  boxes = found->second;
  for (auto& [box, is_crowd] : boxes) {
    for (float* x : {&box.left, &box.right}) *x /= static_cast<float>(size.width);
    for (float* y : {&box.top, &box.bottom}) *y /= static_cast<float>(size.height);
  }
  return boxes;
}

}  // namespace ingot::cli
