// The flags that fill in a `Preprocessing`.
#include "options.h"
#include "parse.h"

namespace ingot::cli {
namespace {

void set_mean(const std::string& text, Options& options) {
  const std::string extension = extension_of(text);
  if (extension == ".npy" || extension == ".binaryproto") {
    options.pictures.mean_picture = extension == ".npy" ? read_npy(text) : read_binaryproto(text);
    options.mean_file = text;
    options.resize_pictures = true;
  } else {
    options.pictures.mean = parse_numbers(text);
  }
}

std::vector<float> reciprocals(std::vector<float> deviations) {
  for (float& value : deviations) {
    if (value == 0) throw Error(ErrorCode::invalid_argument, "a standard deviation cannot be 0");
    value = 1 / value;
  }
  return deviations;
}

void use_imagenet_recipe(Options& options) {
  Preprocessing& how = options.pictures;
  options.resize_pictures = true;
  how.fit = Fit::crop;
  how.crop_fraction = 224.0 / 256;
  how.mean = {0.485F * 255, 0.456F * 255, 0.406F * 255};
  how.scale = reciprocals({0.229F * 255, 0.224F * 255, 0.225F * 255});
}

bool apply_flags(const CLI::App& command, const Preprocessing& given, Preprocessing& own) {
  bool any = false;
  const auto has = [&](std::initializer_list<const char*> flags) {
    const bool found = std::ranges::any_of(flags, [&](const char* flag) { return command.count(flag) > 0; });
    any = any || found;
    return found;
  };
  // A family that pads into the corner keeps doing so.
  if (has({"--imagenet", "--resize", "--crop"}) && !(given.fit == Fit::letterbox && own.fit == Fit::letterbox_corner)) {
    own.fit = given.fit;
    own.crop_fraction = given.crop_fraction;
  }
  if (has({"--interpolation"})) own.resize.interpolation = given.resize.interpolation;
  if (has({"--no-antialias"})) own.resize.antialias = false;
  if (has({"--channel-order"})) own.order = given.order;
  if (has({"--layout"})) own.layout = given.layout;
  if (has({"--imagenet", "--mean"})) std::tie(own.mean, own.mean_picture) = std::tie(given.mean, given.mean_picture);
  if (has({"--imagenet", "--scale", "--std"})) own.scale = given.scale;
  if (has({"--padding"})) own.padding = given.padding;
  return any;
}

}  // namespace

void add_picture_options(CLI::App& command, Options& options) {
  Preprocessing& how = options.pictures;
  command.option_defaults()->group("Pictures, which become (pixel - mean) * scale for pixels from 0 to 255");
  // CLI11 applies flags in the order they are added, so the later ones can adjust this recipe.
  command.add_flag_callback(
      "--imagenet", [&] { use_imagenet_recipe(options); }, "ImageNet's usual crop (0.875), mean and deviation");
  add_choice(command, "--resize", how.fit,
             {{"stretch", Fit::stretch},
              {"crop", Fit::crop},
              {"letterbox", Fit::letterbox},
              {"letterbox-corner", Fit::letterbox_corner}},
             "Fit the whole picture to the input (the default), its centre, or all of it with a border")
      ->each([&](const std::string&) { options.resize_pictures = true; });
  add_parsed_option(command, "--crop", "FRACTION", "Crop, keeping this share of the resized picture",
                    [&](const std::string& text) {
                      how.fit = Fit::crop;
                      how.crop_fraction = parse_number(text, 0.01, 1);
                      options.resize_pictures = true;
                    })
      ->excludes("--resize");
  add_choice(command, "--interpolation", how.resize.interpolation,
             {{"linear", Interpolation::linear}, {"cubic", Interpolation::cubic}, {"nearest", Interpolation::nearest}},
             "How to resize (linear)");
  command.add_flag_callback(
      "--no-antialias", [&] { how.resize.antialias = false; }, "Shrink as OpenCV does, not as Pillow does");
  add_choice(command, "--channel-order,--order", how.order, {{"rgb", ChannelOrder::rgb}, {"bgr", ChannelOrder::bgr}},
             "What the model expects (rgb)");
  add_choice(command, "--layout", how.layout,
             {{"nchw", PictureLayout::channels_first}, {"nhwc", PictureLayout::channels_last}},
             "Where the input has its channels (seen from its shape)");
  add_parsed_option(command, "--mean", "A[,B,C]|FILE", "For all channels, for each, or for each pixel (0)",
                    [&](const std::string& text) { set_mean(text, options); });
  add_parsed_option(command, "--scale", "A[,B,C]", "Numbers or fractions, such as 1/255 (1)",
                    [&](const std::string& text) { how.scale = parse_numbers(text); });
  add_parsed_option(command, "--std", "A[,B,C]", "Divide by these, in place of a scale", [&](const std::string& text) {
    how.scale = reciprocals(parse_numbers(text));
  })->excludes("--scale");
  add_parsed_option(command, "--padding", "PIXEL", "The grey of a letterbox's border (114)",
                    [&](const std::string& text) { how.padding = static_cast<uint8_t>(parse_count(text, 0, 255)); });
  add_parsed_option(command, "--detector", "FAMILY",
                    "Decode the boxes of yolox, yolov5, yolov8, detr, rtdetr or ssd, with its usual pre-processing",
                    [&](const std::string& text) {
                      options.detector = parse_detector(text);
                      options.resize_pictures = true;
                    });
  add_parsed_option(command, "--overlap", "IOU", "Suppress a box that overlaps a better one by more than this",
                    [&](const std::string& text) { options.overlap = parse_number(text, 0, 1); })
      ->needs("--detector");
  options.apply_picture_flags = [&](Preprocessing& own) { return apply_flags(command, how, own); };
}

}  // namespace ingot::cli
