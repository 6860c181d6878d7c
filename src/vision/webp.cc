// WebP, through libwebp. Its decoder for animations reads still pictures too.
#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "base/memory.h"
#include "base/opened_library.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

/// The chunk lives in the file's bytes.
PictureBytes webp_exif(const OpenedLibrary& webp, const WebPAnimDecoder* decoder) {
  const WebPDemuxer* chunks = INGOT_LIBRARY_FUNCTION(webp, WebPAnimDecoderGetDemuxer)(decoder);
  WebPChunkIterator found{};
  if (!INGOT_LIBRARY_FUNCTION(webp, WebPDemuxGetChunk)(chunks, "EXIF", 1, &found)) return {};
  const std::string_view text(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  // Some writers keep JPEG's prefix.
  return PictureBytes(found.chunk.bytes, text.size()).subspan(text.starts_with(kExifPrefix) ? kExifPrefix.size() : 0);
}

}  // namespace

Tensor decode_webp(PictureBytes file) {
  static const OpenedLibrary webp("libwebpdemux.so.2", "libwebpdemux2");
  int width = 0;
  int height = 0;
  INGOT_CHECK(INGOT_LIBRARY_FUNCTION(webp, WebPGetInfo)(file.data(), file.size(), &width, &height), invalid_argument,
              "bad WebP: its header is damaged or cut short");
  const PictureSize size{height, width, 3};
  Tensor picture = new_picture(size);
  const MemoryCharge canvases(size.pixels() * 4 * 3);  // The decoder's two, and a lossless frame.

  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      INGOT_LIBRARY_FUNCTION(webp, WebPAnimDecoderNewInternal)(&data, nullptr, WEBP_DEMUX_ABI_VERSION),
      INGOT_LIBRARY_FUNCTION(webp, WebPAnimDecoderDelete));
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int timestamp = 0;
  INGOT_CHECK(decoder && INGOT_LIBRARY_FUNCTION(webp, WebPAnimDecoderGetInfo)(decoder.get(), &canvas) &&
                  canvas.canvas_width == size.width && canvas.canvas_height == size.height &&
                  INGOT_LIBRARY_FUNCTION(webp, WebPAnimDecoderGetNext)(decoder.get(), &rgba, &timestamp),
              invalid_argument, "bad WebP: the file is damaged or cut short");
  uint8_t* pixels = picture.values<uint8_t>().data();
  for (int64_t i = 0; i < size.pixels(); ++i) std::copy_n(rgba + i * 4, 3, pixels + i * 3);
  return turn_upright(picture, webp_exif(webp, decoder.get()));
}

}  // namespace ingot
