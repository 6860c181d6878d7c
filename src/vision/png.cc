// PNG, through libpng.
#include <png.h>

#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/opened_library.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

const OpenedLibrary& png_library() {
  static const OpenedLibrary library("libpng16.so.16", "libpng16-16");
  return library;
}
#define INGOT_PNG(name) INGOT_LIBRARY_FUNCTION(png_library(), name)

/// libpng's low-level reader. Its simplified one would apply gamma, which no training pipeline does.
class PngReader {
 public:
  explicit PngReader(PictureBytes file) : rest_(file) {
    png = INGOT_PNG(png_create_read_struct)(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, png_const_charp) {});
    info = INGOT_PNG(png_create_info_struct)(png);
    if (!info) {
      destroy_(&png, nullptr, nullptr);
      throw std::bad_alloc();
    }
    INGOT_PNG(png_set_read_fn)(png, this, take);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { destroy_(&png, &info, nullptr); }

  /// Errors come as a long jump, so `step` may hold no object with a destructor while it is inside libpng.
  template <class Step>
  void call(Step&& step) {
    if (setjmp(*INGOT_PNG(png_set_longjmp_fn)(png, std::longjmp, sizeof(std::jmp_buf))) == 0) return step();
    fail(ErrorCode::invalid_argument, "bad PNG: {}", message_);
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void stop(png_structp png, png_const_charp message) {
    auto* reader = static_cast<PngReader*>(INGOT_PNG(png_get_error_ptr)(png));
    std::snprintf(reader->message_, sizeof(message_), "%s", message);
    INGOT_PNG(png_longjmp)(png, 1);
  }

  static void take(png_structp png, png_bytep target, size_t count) {
    PictureBytes& rest = static_cast<PngReader*>(INGOT_PNG(png_get_io_ptr)(png))->rest_;
    if (count > rest.size()) INGOT_PNG(png_error)(png, "the file is cut short");
    std::memcpy(target, rest.data(), count);
    rest = rest.subspan(count);
  }

  decltype(&png_destroy_read_struct) destroy_ = INGOT_PNG(png_destroy_read_struct);
  PictureBytes rest_;
  char message_[128] = {};
};

}  // namespace

Tensor decode_png(PictureBytes file) {
  PngReader reader(file);
  png_structp png = reader.png;
  png_infop info = reader.info;
  reader.call([&] {
    // Text and colour profiles may unpack to a thousand times their size. Only EXIF matters beside the pixels.
    INGOT_PNG(png_set_keep_unknown_chunks)(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    INGOT_PNG(png_set_keep_unknown_chunks)
    (png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    INGOT_PNG(png_read_info)(png, info);
  });
  const bool colour = (INGOT_PNG(png_get_color_type)(png, info) & PNG_COLOR_MASK_COLOR) != 0;
  const PictureSize size{INGOT_PNG(png_get_image_height)(png, info), INGOT_PNG(png_get_image_width)(png, info),
                         colour ? 3 : 1};
  Tensor picture = new_picture(size);
  uint8_t* pixels = picture.values<uint8_t>().data();
  reader.call([&] {
    INGOT_PNG(png_set_expand)(png);
    INGOT_PNG(png_set_scale_16)(png);
    INGOT_PNG(png_set_strip_alpha)(png);
    const int passes = INGOT_PNG(png_set_interlace_handling)(png);
    INGOT_PNG(png_read_update_info)(png, info);
    auto* const read_row = INGOT_PNG(png_read_row);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < size.height; ++y) read_row(png, pixels + y * size.row_bytes(), nullptr);
    }
    INGOT_PNG(png_read_end)(png, info);
  });
  png_bytep exif = nullptr;
  png_uint_32 exif_bytes = 0;
  INGOT_PNG(png_get_eXIf_1)(png, info, &exif_bytes, &exif);
  return turn_upright(picture, {exif, exif_bytes});
}

std::vector<uint8_t> encode_png(const Tensor& picture) {
  const PictureSize size = picture_size(picture);
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = static_cast<png_uint_32>(size.height);
  image.width = static_cast<png_uint_32>(size.width);
  image.format = size.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<uint8_t> file(bytes);
  INGOT_CHECK(INGOT_PNG(png_image_write_to_memory)(&image, file.data(), &bytes, 0, picture.data(), 0, nullptr),
              invalid_argument, "cannot make a PNG: {}", image.message);
  file.resize(bytes);
  return file;
}

}  // namespace ingot
