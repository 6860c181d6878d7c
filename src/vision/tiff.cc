// The first page of a TIFF, through libtiff.
#include <tiffio.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/memory.h"
#include "base/opened_library.h"
#include "base/shape.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

const OpenedLibrary& libtiff() {
  static const OpenedLibrary library("libtiff.so.6", "libtiff6");
  return library;
}

/// A file in memory, with the callbacks that libtiff reads it through.
struct TiffSource {
  static TiffSource& of(void* handle) { return *static_cast<TiffSource*>(handle); }

  static tmsize_t read(thandle_t handle, void* target, tmsize_t wanted) {
    TiffSource& source = of(handle);
    const PictureBytes rest = source.file.subspan(std::min<toff_t>(source.position, source.file.size()));
    const size_t count = std::min<size_t>(wanted, rest.size());
    std::copy_n(rest.begin(), count, static_cast<uint8_t*>(target));
    source.position += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffSource& source = of(handle);
    return source.position = offset + (origin == SEEK_SET ? 0 : origin == SEEK_CUR ? source.position : size(handle));
  }

  static toff_t size(thandle_t handle) { return of(handle).file.size(); }

  /// libtiff only reads what it maps.
  static int map(thandle_t handle, void** start, toff_t* bytes) {
    *start = const_cast<uint8_t*>(of(handle).file.data());
    *bytes = size(handle);
    return 1;
  }

  static int keep_error(TIFF* /*tiff*/, void* handle, const char* /*module*/, const char* format, va_list arguments) {
    std::vsnprintf(of(handle).message, sizeof message, format, arguments);
    return 1;
  }

  PictureBytes file;
  toff_t position = 0;
  char message[1024] = "the file is damaged";  // The length that libtiff expects.
};

using TiffFile = std::unique_ptr<TIFF, void (*)(TIFF*)>;

TiffFile open_tiff(TiffSource& source) {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
      INGOT_LIBRARY_FUNCTION(libtiff(), TIFFOpenOptionsAlloc)(),
      INGOT_LIBRARY_FUNCTION(libtiff(), TIFFOpenOptionsFree));
  if (!options) throw std::bad_alloc();
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFOpenOptionsSetErrorHandlerExtR)(options.get(), TiffSource::keep_error, &source);
  const auto ignore = [](TIFF*, void*, const char*, const char*, va_list) { return 1; };
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFOpenOptionsSetWarningHandlerExtR)(options.get(), ignore, nullptr);
  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto close = [](thandle_t) { return 0; };
  const auto unmap = [](thandle_t, void*, toff_t) {};
  const auto open = INGOT_LIBRARY_FUNCTION(libtiff(), TIFFClientOpenExt);
  TiffFile tiff(open("the file", "r", &source, TiffSource::read, write, TiffSource::seek, close, TiffSource::size,
                     TiffSource::map, unmap, options.get()),
                INGOT_LIBRARY_FUNCTION(libtiff(), TIFFClose));
  INGOT_CHECK(tiff, invalid_argument, "bad TIFF: {}", source.message);
  return tiff;
}

/// libtiff multiplies the colours by alpha, unless it believes that they have been multiplied already.
void keep_colours_under_alpha(TIFF* tiff) {
  uint16_t count = 0;
  const uint16_t* kinds = nullptr;
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFGetFieldDefaulted)(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds);
  if (count == 0) return;
  const std::vector<uint16_t> multiplied(count, EXTRASAMPLE_ASSOCALPHA);
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFSetField)(tiff, TIFFTAG_EXTRASAMPLES, count, multiplied.data());
}

/// libtiff holds one strip or tile at a time, of up to four planes.
size_t tiff_buffer_bytes(TIFF* tiff) {
  const bool tiled = INGOT_LIBRARY_FUNCTION(libtiff(), TIFFIsTiled)(tiff) != 0;
  const uint64_t bytes = tiled ? INGOT_LIBRARY_FUNCTION(libtiff(), TIFFTileSize64)(tiff)
                               : INGOT_LIBRARY_FUNCTION(libtiff(), TIFFStripSize64)(tiff);
  return std::min<uint64_t>(bytes, uint64_t{1} << 56) * 4;
}

}  // namespace

Tensor decode_tiff(PictureBytes file) {
  TiffSource source{file};
  const TiffFile tiff = open_tiff(source);
  uint16_t format = SAMPLEFORMAT_UINT;
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFGetFieldDefaulted)(tiff.get(), TIFFTAG_SAMPLEFORMAT, &format);
  INGOT_CHECK(format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID, unsupported,
              "a TIFF of signed or floating-point samples has no range from black to white; save it as a .npy array");
  keep_colours_under_alpha(tiff.get());

  TIFFRGBAImage image{};
  INGOT_CHECK(INGOT_LIBRARY_FUNCTION(libtiff(), TIFFRGBAImageBegin)(&image, tiff.get(), /*stop=*/1, source.message),
              unsupported, "this kind of TIFF is not supported: {}", source.message);
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> closer(
      &image, INGOT_LIBRARY_FUNCTION(libtiff(), TIFFRGBAImageEnd));
  const bool grey = image.photometric == PHOTOMETRIC_MINISBLACK || image.photometric == PHOTOMETRIC_MINISWHITE;
  INGOT_CHECK(!grey || image.samplesperpixel <= 2, unsupported,
              "a TIFF of {} bands is neither grey nor RGB; save it as a .npy array", image.samplesperpixel);
  const PictureSize size{image.height, image.width, grey ? 1 : 3};
  Tensor picture = new_picture(size);
  const MemoryCharge buffer(tiff_buffer_bytes(tiff.get()));
  // libtiff garbles a grey tile that the raster's right edge cuts, so the raster takes whole tiles.
  uint32_t tile_width = 1;
  INGOT_LIBRARY_FUNCTION(libtiff(), TIFFGetField)(tiff.get(), TIFFTAG_TILEWIDTH, &tile_width);
  const int64_t stride = round_up(size.width, std::max<int64_t>(tile_width, 1));
  check_picture_size({size.height, stride, 1});
  CountedVector<uint32_t> raster(size.height * stride);
  image.width = static_cast<uint32_t>(stride);
  image.req_orientation = image.orientation;  // libtiff can mirror a picture, but not turn it.
  const auto decode = INGOT_LIBRARY_FUNCTION(libtiff(), TIFFRGBAImageGet);
  INGOT_CHECK(decode(&image, raster.data(), image.width, image.height), invalid_argument, "bad TIFF: {}",
              source.message);
  uint8_t* sample = picture.values<uint8_t>().data();
  for (int64_t y = 0; y < size.height; ++y) {
    for (const uint32_t pixel : std::span(raster).subspan(y * stride, size.width)) {
      for (int64_t c = 0; c < size.channels; ++c) *sample++ = static_cast<uint8_t>(pixel >> (8 * c));
    }
  }
  return turn_upright(picture, image.orientation);
}

}  // namespace ingot
