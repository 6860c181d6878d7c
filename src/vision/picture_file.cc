// Picture files and folders of them.
#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/log.h"
#include "base/text.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

std::string picture_extension(const std::filesystem::path& path) { return lower_case(path.extension().string()); }

bool names_unreadable_picture(const std::filesystem::path& path) {
  // A download often has no extension.
  constexpr std::array kExtensions = {"",      ".arw",  ".avif", ".cr2", ".cr3", ".dcm", ".dds", ".dng", ".exr", ".hdr",
                                      ".heic", ".heif", ".ico",  ".j2k", ".jp2", ".jxl", ".nef", ".orf", ".pam", ".pbm",
                                      ".pcx",  ".pfm",  ".psd",  ".qoi", ".raf", ".rw2", ".svg", ".tga"};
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

bool has_picture_extension(const std::string& path) {
  constexpr std::array kExtensions = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp",
                                      ".tif", ".tiff", ".gif", ".bmp",  ".ppm", ".pgm", ".pnm"};
  return std::find(kExtensions.begin(), kExtensions.end(), picture_extension(path)) != kExtensions.end();
}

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
  if (text.starts_with("RIFF") && text.size() >= 12 && text.substr(8, 4) == "WEBP") return decode_webp(file);
  // Either byte order; a plus marks BigTIFF.
  for (const char* magic : {"II*\0", "MM\0*", "II+\0", "MM\0+"}) {
    if (text.starts_with(std::string_view(magic, 4))) return decode_tiff(file);
  }
  if (text.starts_with("GIF8")) return decode_gif(file);
  if (text.starts_with("BM")) return decode_bmp(file);
  for (const char* magic : {"P2", "P3", "P5", "P6"}) {
    if (text.starts_with(magic)) return decode_pnm(file);
  }
  reject_foreign_file(text);
  fail(ErrorCode::unsupported, "not a JPEG, PNG, WebP, TIFF, GIF, BMP, PPM or PGM picture");
}

Tensor read_picture(const std::string& path) {
  const Bytes file = read_file(path);
  return with_context(path, [&] { return decode_picture(file.span); });
}

void write_picture(const std::string& path, const Tensor& picture) {
  const std::vector<uint8_t> file = with_context(path, [&] { return encode_as(picture_extension(path), picture); });
  write_file(path, std::as_bytes(std::span(file)));
}

std::vector<std::string> list_pictures(const std::string& folder) {
  std::vector<std::string> paths;
  std::vector<std::string> left_out;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    std::error_code broken_link;
    if (path.filename().string().starts_with('.') || entry->is_directory(broken_link)) continue;
    if (has_picture_extension(path) && entry->is_regular_file(broken_link)) {
      paths.push_back(path.string());
    } else if (has_picture_extension(path) || names_unreadable_picture(path)) {
      left_out.push_back(path.filename().string());
    }
  }
  INGOT_CHECK(!error, io, "{}: cannot list the folder: {}", folder, error.message());
  if (!left_out.empty()) {
    log_message(LogLevel::warning,
                fmt::format("{}: leaving out {}{}: not named as a kind of picture that Ingot reads, or a broken link",
                            folder, *std::min_element(left_out.begin(), left_out.end()),
                            left_out.size() > 1 ? fmt::format(" and {} more", left_out.size() - 1) : ""));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

}  // namespace ingot
