// Pictures on their way into a network, and results drawn on them.
// A picture is a uint8 tensor [height, width, channels] with one channel (grey) or three (red, green, blue).
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ingot/context.h"
#include "ingot/engine.h"
#include "ingot/ops.h"

namespace ingot {

/// Reads a JPEG, PNG, WebP, TIFF, GIF, BMP, PPM or PGM file, whatever its name: of several frames, the first. It is
/// turned upright as its EXIF data says, 16-bit samples become 8, CMYK becomes RGB, and alpha is dropped.
INGOT_API Tensor read_picture(const std::string& path);
/// The same for a file's contents.
INGOT_API Tensor decode_picture(std::span<const std::byte> bytes);
/// Writes the format that the extension names: .png, .jpg, .jpeg, .ppm or .pgm. An old file stays whole on failure.
INGOT_API void write_picture(const std::string& path, const Tensor& picture);
/// The paths in a folder that have a picture's extension, in any case, sorted. Hidden files are left out, and with a
/// warning so are pictures of kinds that cannot be read.
INGOT_API std::vector<std::string> list_pictures(const std::string& folder);

struct ResizeOptions {
  Interpolation interpolation = Interpolation::linear;
  /// True averages when shrinking, as Pillow and torchvision do. False only samples, as OpenCV does.
  bool antialias = true;
};

INGOT_API Tensor resize_picture(const Tensor& picture, int64_t height, int64_t width,
                                const ResizeOptions& options = {});
INGOT_API Tensor crop_picture(const Tensor& picture, int64_t top, int64_t left, int64_t height, int64_t width);

/// How a picture is brought to the size of an input.
enum class Fit {
  stretch,           ///< All of it is resized, whatever that does to its proportions.
  crop,              ///< It is resized in proportion until it covers the input, and the centre is cut out.
  letterbox,         ///< It is resized in proportion until it fits, and padded on both sides.
  letterbox_corner,  ///< The same, padded only to the right or below.
};

enum class ChannelOrder { rgb, bgr };

/// Where an input has its channels.
enum class PictureLayout {
  automatic,       ///< On the axis that has size 1 or 3; planar if both could be.
  channels_first,  ///< [batch, channels, height, width]
  channels_last,   ///< [batch, height, width, channels]
};

/// How pictures become a network's input. Each element is (pixel - mean) * scale, for pixels from 0 to 255.
struct Preprocessing {
  Fit fit = Fit::stretch;
  /// With `Fit::crop`, the share of the resized picture that is kept: 0.875 resizes to 256 and cuts out 224.
  double crop_fraction = 1;
  ResizeOptions resize = {};
  ChannelOrder order = ChannelOrder::rgb;
  PictureLayout layout = PictureLayout::automatic;
  /// One value, or one for each channel in the network's order.
  std::vector<float> mean = {0};
  std::vector<float> scale = {1};
  /// Caffe's mean of each pixel, [channels, height, width] at the input's size. It is subtracted as well as `mean`.
  Tensor mean_picture = {};
  /// The pixel of a letterbox's border.
  uint8_t padding = 114;
  /// The height and width for an input that leaves them free. If empty, they are the picture's own.
  Shape size = {};
};

/// The tensor for `input` that holds `pictures` as its batch, whatever batch size `input` declares. Colour becomes
/// grey, or grey colour, as the input needs. A free height or width is that of the pictures, which must agree on it.
/// For an integer input the values are rounded and saturated. An input with three axes is one picture, or a batch of
/// grey ones.
INGOT_API Tensor preprocess(const std::vector<Tensor>& pictures, const Port& input, const Preprocessing& how = {});

/// A copy of `graph` whose input of that name (empty for the only one) takes uint8 [batch, height, width, channels],
/// and does layout, channel order, mean and scale on the device. Pictures still have to come in the input's size:
/// `preprocess` with the default order, mean and scale gives them so.
INGOT_API Graph add_preprocessing(const Graph& graph, const Preprocessing& how, const std::string& input = "");

/// Keeps `how` in the graph's metadata, and so in its engine file.
INGOT_API void remember_preprocessing(Graph& graph, const Preprocessing& how);
INGOT_API std::optional<Preprocessing> stored_preprocessing(const Metadata& metadata);
INGOT_API void remember_labels(Graph& graph, const std::vector<std::string>& labels);
/// Those that were remembered, or else the class names that the model came with. None if it has neither.
INGOT_API std::vector<std::string> stored_labels(const Metadata& metadata);

/// The name of each class, empty if it has none. The file has a name on each line, perhaps after its class's number, or
/// is JSON; docs/pictures.md lists the forms. `classes`, if it is known, settles what the file alone leaves open, and
/// any other count draws a warning.
INGOT_API std::vector<std::string> read_labels(const std::string& path, int64_t classes = 0);

struct ClassScore {
  int64_t index = 0;
  float score = 0;
};

/// For each item of a batch of scores, [batch, classes...] or just [classes], the best `count`, best first.
INGOT_API std::vector<std::vector<ClassScore>> top_classes(const Tensor& scores, int64_t count);

/// Something found in a picture. Its edges are fractions of the picture's width and height.
struct Box {
  int64_t label = 0;
  float score = 0;
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
};

/// The boxes of picture `item` of the batch that score above `threshold`, in the order of `rows`. Those are
/// DetectionOutput's, [..., 7]: item, label, score, left, top, right, bottom.
INGOT_API std::vector<Box> detected_boxes(const Tensor& rows, int64_t item, float threshold);

/// Where `preprocess` puts a picture, in fractions of the input's width and height.
struct PictureArea {
  double left = 0;
  double top = 0;
  double width = 1;
  double height = 1;
};

INGOT_API PictureArea place_picture(const Tensor& picture, const Port& input, const Preprocessing& how);
/// From fractions of the input to fractions of the picture, cut off at its edges. The best box comes first.
INGOT_API std::vector<Box> boxes_in_picture(std::vector<Box> boxes, const PictureArea& placement);

/// A family of detectors whose outputs have one form. docs/detectors.md describes each.
enum class Detector { yolox, yolov5, yolov8, detr, rtdetr, ssd };

/// From its name as it is written above.
INGOT_API Detector parse_detector(std::string_view name);
INGOT_API Preprocessing usual_preprocessing(Detector family, const Graph& graph);
/// A copy of `graph` that decodes and suppresses its boxes. Its one output, "detections", has DetectionOutput's rows. A
/// box goes if its IoU with a better one of its class is above `overlap`; the default is the family's. The copy
/// remembers the family's pre-processing, unless `graph` has its own.
INGOT_API Graph add_detector(const Graph& graph, Detector family, std::optional<double> overlap = {});
/// Runs an engine that gives detections on a picture, with the pre-processing that it remembers.
INGOT_API std::vector<Box> detect(Context& context, const Tensor& picture, float threshold = 0.5F);

/// A colour copy of `picture` with each box, its score and its name; a label past the end of `labels` shows as a
/// number.
INGOT_API Tensor draw_boxes(const Tensor& picture, const std::vector<Box>& boxes,
                            const std::vector<std::string>& labels = {});

struct HeatMapOptions {
  float low = 0;   ///< This value and all below it are dark blue.
  float high = 1;  ///< This value and all above it are dark red.
  float opacity = 0.5F;
};

/// A colour copy of `picture` under `map`, which is stretched over it. `map` is [height, width], give or take axes of
/// size 1. The colours are those of the "jet" scale.
INGOT_API Tensor draw_heat_map(const Tensor& picture, const Tensor& map, const HeatMapOptions& options = {});
/// A colour copy of `picture` under a segmenter's result, which is stretched over it: the class of each pixel as
/// [height, width], or its scores as [classes, height, width]. Class 0, the background, is left clear.
INGOT_API Tensor draw_classes(const Tensor& picture, const Tensor& classes, float opacity = 0.5F);

}  // namespace ingot
