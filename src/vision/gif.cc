// The first frame of a GIF, through giflib.
#include <gif_lib.h>

#include <algorithm>

#include "base/memory.h"
#include "base/opened_library.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

const OpenedLibrary& giflib() {
  static const OpenedLibrary library("libgif.so.7", "libgif7");
  return library;
}

class GifReader {
 public:
  explicit GifReader(PictureBytes file) : rest_(file), close_(INGOT_LIBRARY_FUNCTION(giflib(), DGifCloseFile)) {
    int error = 0;
    gif_ = INGOT_LIBRARY_FUNCTION(giflib(), DGifOpen)(this, take, &error);
    if (!gif_) stop(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { close_(gif_, nullptr); }

  Tensor read() {
    find_frame();
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* palette = frame.ColorMap ? frame.ColorMap : gif_->SColorMap;
    if (!palette) stop(D_GIF_ERR_NO_COLOR_MAP);
    const PictureSize size{std::max(gif_->SHeight, frame.Top + frame.Height),
                           std::max(gif_->SWidth, frame.Left + frame.Width), 3};
    Tensor picture = new_picture(size);
    // As in Pillow, what the frame leaves uncovered has the transparent colour, or else the palette's first.
    CountedVector<uint8_t> indices(size.pixels(), static_cast<uint8_t>(std::max(control_.TransparentColor, 0)));
    read_rows(indices.data() + frame.Top * size.width + frame.Left, size.width);
    uint8_t* pixel = picture.values<uint8_t>().data();
    for (const uint8_t index : indices) {
      const GifColorType colour = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
      for (const uint8_t sample : {colour.Red, colour.Green, colour.Blue}) *pixel++ = sample;
    }
    return picture;
  }

 private:
  void find_frame() {
    const auto next_record = INGOT_LIBRARY_FUNCTION(giflib(), DGifGetRecordType);
    const auto first_block = INGOT_LIBRARY_FUNCTION(giflib(), DGifGetExtension);
    const auto next_block = INGOT_LIBRARY_FUNCTION(giflib(), DGifGetExtensionNext);
    const auto read_control = INGOT_LIBRARY_FUNCTION(giflib(), DGifExtensionToGCB);
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    for (check(next_record(gif_, &record)); record == EXTENSION_RECORD_TYPE; check(next_record(gif_, &record))) {
      int kind = 0;
      GifByteType* block = nullptr;  // Its length, and then its bytes.
      check(first_block(gif_, &kind, &block));
      if (block && kind == GRAPHICS_EXT_FUNC_CODE) read_control(block[0], block + 1, &control_);
      while (block) check(next_block(gif_, &block));
    }
    if (record != IMAGE_DESC_RECORD_TYPE) stop(D_GIF_ERR_NO_IMAG_DSCR);
    check(INGOT_LIBRARY_FUNCTION(giflib(), DGifGetImageDesc)(gif_));
    check_picture_size({gif_->Image.Height, gif_->Image.Width, 1});
  }

  void read_rows(uint8_t* corner, int64_t stride) {
    const auto read_row = INGOT_LIBRARY_FUNCTION(giflib(), DGifGetLine);
    const GifImageDesc& frame = gif_->Image;
    const auto read_pass = [&](int first, int step) {
      for (int y = first; y < frame.Height; y += step) check(read_row(gif_, corner + y * stride, frame.Width));
    };
    if (!frame.Interlace) return read_pass(0, 1);
    read_pass(0, 8);
    for (const int step : {8, 4, 2}) read_pass(step / 2, step);
  }

  void check(int status) const {
    if (status != GIF_OK) stop(gif_->Error);
  }

  [[noreturn]] static void stop(int error) {
    const char* message = INGOT_LIBRARY_FUNCTION(giflib(), GifErrorString)(error);
    fail(ErrorCode::invalid_argument, "bad GIF: {}",
         message && error != D_GIF_ERR_READ_FAILED ? message : "the file is damaged or cut short");
  }

  static int take(GifFileType* gif, GifByteType* target, int wanted) {
    PictureBytes& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const size_t count = std::min<size_t>(wanted, rest.size());
    std::copy_n(rest.begin(), count, target);
    rest = rest.subspan(count);
    return static_cast<int>(count);
  }

  PictureBytes rest_;
  decltype(DGifCloseFile)* close_;
  GifFileType* gif_ = nullptr;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

Tensor decode_gif(PictureBytes file) { return GifReader(file).read(); }

}  // namespace ingot
