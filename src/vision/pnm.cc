// PPM and PGM: P6 and P5 with binary samples, P3 and P2 with decimal ones.
#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

constexpr std::string_view kPnmSpace = " \t\r\n\v\f";

void skip_pnm_comment(std::string_view& text) {
  if (text.starts_with('#')) text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
}

/// Takes the next number from `text`, with the white space and comments before it.
uint32_t take_pnm_number(std::string_view& text, std::string_view what) {
  do {
    skip_pnm_comment(text);
    text.remove_prefix(std::min(text.find_first_not_of(kPnmSpace), text.size()));
  } while (text.starts_with('#'));
  INGOT_CHECK(!text.empty(), invalid_argument, "the picture is cut short");
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  INGOT_CHECK(error == std::errc(), invalid_argument, "bad PPM or PGM: {} is not a valid number", what);
  text.remove_prefix(end - text.data());
  return number;
}

/// The `bytes` of binary samples in `text`, which starts right after the header's last number.
PictureBytes pnm_raster(std::string_view text, size_t bytes) {
  skip_pnm_comment(text);
  // One byte ends the header. A Windows line end is two, and the length tells it from a first sample of 10.
  const size_t separator = text.starts_with("\r\n") && text.size() >= bytes + 2 ? 2 : 1;
  INGOT_CHECK(text.size() >= separator + bytes, invalid_argument, "the picture is cut short");
  INGOT_CHECK(kPnmSpace.find(text[0]) != std::string_view::npos, invalid_argument,
              "bad PPM or PGM: no white space follows the header");
  return {reinterpret_cast<const uint8_t*>(text.data()) + separator, bytes};
}

}  // namespace

Tensor decode_pnm(PictureBytes file) {
  const bool binary = file[1] >= '5';
  std::string_view text(reinterpret_cast<const char*>(file.data()) + 2, file.size() - 2);
  const int64_t width = take_pnm_number(text, "the width");
  const int64_t height = take_pnm_number(text, "the height");
  const uint32_t largest = take_pnm_number(text, "the largest sample");
  INGOT_CHECK(largest >= 1 && largest <= 65535, invalid_argument,
              "bad PPM or PGM: the largest sample is given as {}, not 1 to 65535", largest);

  Tensor picture = new_picture({height, width, file[1] == '3' || file[1] == '6' ? 3 : 1});
  const std::span<uint8_t> samples = picture.values<uint8_t>();
  const int sample_bytes = largest > 255 ? 2 : 1;
  const PictureBytes raster = binary ? pnm_raster(text, samples.size() * sample_bytes) : PictureBytes();
  if (binary && largest == 255) {
    std::copy(raster.begin(), raster.end(), samples.begin());
    return picture;
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    const uint32_t sample = binary ? read_field(raster, i * sample_bytes, sample_bytes, /*big_endian=*/true)
                                   : take_pnm_number(text, "a sample");
    INGOT_CHECK(sample <= largest, invalid_argument, "bad PPM or PGM: a sample is {}, but the largest is given as {}",
                sample, largest);
    samples[i] = scale_sample(sample, largest);
  }
  return picture;
}

std::vector<uint8_t> encode_pnm(const Tensor& picture) {
  const PictureSize size = picture_size(picture);
  const std::string header = fmt::format("P{}\n{} {}\n255\n", size.channels == 1 ? 5 : 6, size.width, size.height);
  const std::span<const uint8_t> samples = picture.values<uint8_t>();
  std::vector<uint8_t> file(header.begin(), header.end());
  file.insert(file.end(), samples.begin(), samples.end());
  return file;
}

}  // namespace ingot
