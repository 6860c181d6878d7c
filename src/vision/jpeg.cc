// JPEG, through libjpeg.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>

// These need <cstdio>, and the second needs the first.
#include <jpeglib.h>

#include <jerror.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/opened_library.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

const OpenedLibrary& jpeg_library() {
  // The headers' version 80 is the library's 8.
  static const OpenedLibrary library(JPEG_LIB_VERSION == 62   ? "libjpeg.so.62"
                                     : JPEG_LIB_VERSION == 80 ? "libjpeg.so.8"
                                                              : "libjpeg.so.9",
                                     JPEG_LIB_VERSION == 62 ? "libjpeg62-turbo" : "libjpeg-turbo8");
  return library;
}
#define INGOT_JPEG(name) INGOT_LIBRARY_FUNCTION(jpeg_library(), name)

/// A libjpeg compressor or decompressor. The library reports errors by a long jump, which `call` turns into an `Error`.
template <class State>
class JpegCodec {
 public:
  JpegCodec() {
    state.err = INGOT_JPEG(jpeg_std_error)(&errors_);
    state.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = [](j_common_ptr common, int level) {
      // Other warnings are about missing or corrupt pixels, which libjpeg would make up.
      const int code = common->err->msg_code;
      const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                            code == JWRN_NOT_SEQUENTIAL;
      if (level < 0 && !harmless) stop(common);
    };
  }
  JpegCodec(const JpegCodec&) = delete;
  JpegCodec& operator=(const JpegCodec&) = delete;
  ~JpegCodec() { destroy_(common()); }

  /// The jump skips destructors, so `step` may hold no object that has one while it is inside libjpeg.
  template <class Step>
  void call(Step&& step) {
    if (setjmp(return_point_) == 0) return step();
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(common(), message);
    fail(ErrorCode::invalid_argument, "bad JPEG: {}", message);
  }

  State state{};

 private:
  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(&state); }
  [[noreturn]] static void stop(j_common_ptr common) {
    std::longjmp(static_cast<JpegCodec*>(common->client_data)->return_point_, 1);
  }

  void (*destroy_)(j_common_ptr) = INGOT_JPEG(jpeg_destroy);
  jpeg_error_mgr errors_{};
  std::jmp_buf return_point_{};
};

/// Each scan of a progressive file costs a pass over the picture, so a tiny file could ask for hours of work.
void limit_jpeg_scans(j_common_ptr common) {
  constexpr int kMostScans = 500;
  if (reinterpret_cast<j_decompress_ptr>(common)->input_scan_number <= kMostScans) return;
  common->err->msg_code = JERR_BAD_SCAN_SCRIPT;
  common->err->msg_parm.i[0] = kMostScans;
  common->err->error_exit(common);
}

PictureBytes jpeg_exif(const jpeg_decompress_struct& state) {
  for (jpeg_saved_marker_ptr marker = state.marker_list; marker; marker = marker->next) {
    const std::string_view text(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (text.starts_with(kExifPrefix)) return PictureBytes(marker->data, text.size()).subspan(kExifPrefix.size());
  }
  return {};
}

/// libjpeg holds a whole picture's coefficients if they come in several scans.
size_t jpeg_coefficient_bytes(const jpeg_decompress_struct& state) {
  if (!state.progressive_mode && state.comps_in_scan == state.num_components) return 0;
  size_t blocks = 0;
  for (const jpeg_component_info& channel : std::span(state.comp_info, state.num_components)) {
    blocks += size_t{channel.width_in_blocks} * channel.height_in_blocks;
  }
  return blocks * sizeof(JBLOCK);
}

/// Each ink is stored inverted, as Adobe's programs write it. Pillow and OpenCV assume so even without Adobe's marker.
void cmyk_to_rgb(const uint8_t* inks, int64_t pixels, uint8_t* rgb) {
  for (int64_t x = 0; x < pixels; ++x, inks += 4) {
    for (int c = 0; c < 3; ++c) *rgb++ = static_cast<uint8_t>((inks[c] * inks[3] + 127) / 255);
  }
}

}  // namespace

Tensor decode_jpeg(PictureBytes file) {
  JpegCodec<jpeg_decompress_struct> codec;
  jpeg_decompress_struct& state = codec.state;
  jpeg_progress_mgr progress{.progress_monitor = limit_jpeg_scans};
  codec.call([&] {
    INGOT_JPEG(jpeg_CreateDecompress)(&state, JPEG_LIB_VERSION, sizeof(state));
    state.progress = &progress;
    INGOT_JPEG(jpeg_mem_src)(&state, file.data(), file.size());
    INGOT_JPEG(jpeg_save_markers)(&state, JPEG_APP0 + 1, 0xFFFF);
    INGOT_JPEG(jpeg_read_header)(&state, TRUE);
  });
  const bool cmyk = state.out_color_space == JCS_CMYK;
  INGOT_CHECK(cmyk || state.out_color_space == JCS_RGB || state.out_color_space == JCS_GRAYSCALE, unsupported,
              "a JPEG with {} channels is not supported", state.num_components);
  const PictureSize size{state.image_height, state.image_width, state.out_color_space == JCS_GRAYSCALE ? 1 : 3};
  Tensor picture = new_picture(size);
  const MemoryCharge coefficients(jpeg_coefficient_bytes(state));
  uint8_t* pixels = picture.values<uint8_t>().data();
  auto* const read_rows = INGOT_JPEG(jpeg_read_scanlines);
  std::vector<uint8_t> inks(cmyk ? size.width * 4 : 0);
  codec.call([&] {
    INGOT_JPEG(jpeg_start_decompress)(&state);
    for (int64_t y = 0; y < size.height; ++y) {
      uint8_t* row = pixels + y * size.row_bytes();
      JSAMPROW target = cmyk ? inks.data() : row;
      read_rows(&state, &target, 1);
      if (cmyk) cmyk_to_rgb(target, size.width, row);
    }
  });
  return turn_upright(picture, jpeg_exif(state));
}

std::vector<uint8_t> encode_jpeg(const Tensor& picture) {
  constexpr int kQuality = 92;
  const PictureSize size = picture_size(picture);
  // libjpeg takes rows that are not const, but only reads them.
  auto* pixels = const_cast<uint8_t*>(picture.values<uint8_t>().data());
  struct Output {
    ~Output() { std::free(data); }
    unsigned char* data = nullptr;
    unsigned long size = 0;
  } output;
  auto* const write_rows = INGOT_JPEG(jpeg_write_scanlines);
  JpegCodec<jpeg_compress_struct> codec;
  jpeg_compress_struct& state = codec.state;
  codec.call([&] {
    INGOT_JPEG(jpeg_CreateCompress)(&state, JPEG_LIB_VERSION, sizeof(state));
    INGOT_JPEG(jpeg_mem_dest)(&state, &output.data, &output.size);
    state.image_height = static_cast<JDIMENSION>(size.height);
    state.image_width = static_cast<JDIMENSION>(size.width);
    state.input_components = static_cast<int>(size.channels);
    state.in_color_space = size.channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    INGOT_JPEG(jpeg_set_defaults)(&state);
    INGOT_JPEG(jpeg_set_quality)(&state, kQuality, TRUE);
    INGOT_JPEG(jpeg_start_compress)(&state, TRUE);
    for (int64_t y = 0; y < size.height; ++y) {
      JSAMPROW row = pixels + y * size.row_bytes();
      write_rows(&state, &row, 1);
    }
    INGOT_JPEG(jpeg_finish_compress)(&state);
  });
  return {output.data, output.data + output.size};
}

}  // namespace ingot
