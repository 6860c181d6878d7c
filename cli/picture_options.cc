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

}  // namespace

void add_picture_options(CLI::App& command, Options& options) {
  Preprocessing& how = options.pictures;
  command.option_defaults()->group("Pictures, which become (pixel - mean) * scale for pixels from 0 to 255");
  // CLI11 applies flags in the order they are added, so the later ones can adjust this recipe.
  command.add_flag_callback(
      "--imagenet", [&] { use_imagenet_recipe(options); }, "ImageNet's usual crop (0.875), mean and deviation");
  add_choice(command, "--resize", how.fit, {{"stretch", Fit::stretch}, {"crop", Fit::crop}},
             "Fit the whole picture to the input (the default), or its centre")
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
  add_choice(command, "--channel-order", how.order, {{"rgb", ChannelOrder::rgb}, {"bgr", ChannelOrder::bgr}},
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
}

}  // namespace ingot::cli
