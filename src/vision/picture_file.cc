// Picture files and folders of them.
#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/text.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

std::string picture_extension(const std::filesystem::path& path) { return lower_case(path.extension().string()); }

bool has_picture_extension(const std::filesystem::path& path) {
  constexpr std::array kExtensions = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".ppm", ".pgm", ".pnm"};
  return std::find(kExtensions.begin(), kExtensions.end(), picture_extension(path)) != kExtensions.end();
}

std::vector<uint8_t> encode_as(const std::string& extension, const Tensor& picture) {
  if (extension == ".png") return encode_png(picture);
  if (extension == ".jpg" || extension == ".jpeg") return encode_jpeg(picture);
  if (extension == ".ppm") return encode_pnm(with_channels(picture, 3));
  if (extension == ".pgm") return encode_pnm(with_channels(picture, 1));
  fail(ErrorCode::unsupported, "the name of a picture to write must end in .png, .jpg, .jpeg, .ppm or .pgm");
}

}  // namespace

uint32_t read_field(PictureBytes bytes, size_t offset, int size, bool big_endian) {
  INGOT_CHECK(offset + size <= bytes.size(), invalid_argument, "the picture is cut short");
  uint32_t value = 0;
  for (int i = 0; i < size; ++i) value = value << 8 | bytes[offset + (big_endian ? i : size - 1 - i)];
  return value;
}

Tensor decode_picture(std::span<const std::byte> bytes) {
  const PictureBytes file(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const std::string_view text = Bytes{bytes}.text();
  INGOT_CHECK(!text.empty(), invalid_argument, "the picture file is empty");
  if (text.starts_with("\xFF\xD8")) return decode_jpeg(file);
  if (text.starts_with("\x89PNG")) return decode_png(file);
  if (text.starts_with("BM")) return decode_bmp(file);
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (text.starts_with(magic)) return decode_pnm(file);
  }
  reject_foreign_file(text);
  fail(ErrorCode::unsupported, "not a JPEG, PNG, BMP, PPM or PGM picture");
}

Tensor read_picture(const std::string& path) {
  const Bytes file = map_file(path);
  return with_context(path, [&] { return decode_picture(file.span); });
}

void write_picture(const std::string& path, const Tensor& picture) {
  const std::vector<uint8_t> file = with_context(path, [&] { return encode_as(picture_extension(path), picture); });
  write_file(path, std::as_bytes(std::span(file)));
}

std::vector<std::string> list_pictures(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    std::error_code broken_link;
    if (has_picture_extension(path) && !path.filename().string().starts_with('.') &&
        entry->is_regular_file(broken_link)) {
      paths.push_back(path.string());
    }
  }
  INGOT_CHECK(!error, io, "{}: cannot list the folder: {}", folder, error.message());
  std::sort(paths.begin(), paths.end());
  return paths;
}

}  // namespace ingot
