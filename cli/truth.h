// What a folder's layout, or a file of annotations, says is in each picture.
#pragma once

#include "metrics.h"
#include "stream.h"

namespace ingot::cli {

/// The first folder in a source's name; empty if it has none.
std::string top_folder(const Source& source);
/// The class of each top folder: by the model's labels, by its number, or else by its place among all `classes`.
std::map<std::string, int64_t> classes_of_folders(const std::vector<Source>& sources,
                                                  const std::vector<std::string>& labels, int64_t classes);
/// In MVTec's layout, where `root` holds `ground_truth`. Empty if there is none.
std::string mask_path(const std::string& root, const Source& source);

/// A COCO file, or a folder of YOLO's text files.
class Annotations {
 public:
  explicit Annotations(const std::string& path);

  /// YOLO's folder of labels that goes with a folder of pictures. Empty if there is none.
  static std::string beside(const std::string& pictures);
  /// The model's class for each of COCO's categories, by name, or else by place if it has as many, or else by number.
  std::map<int64_t, int64_t> classes_for(const std::vector<std::string>& labels, int64_t classes) const;
  std::vector<TrueBox> boxes(const Source& source, const Original& size) const;

 private:
  std::string path_;
  bool is_coco_;
  std::map<int64_t, std::string> categories_;
  std::map<std::string, std::vector<TrueBox>> in_pixels_;  ///< By the picture's file name.
};

}  // namespace ingot::cli
