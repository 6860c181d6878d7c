// Windows and OS/2 bitmaps: palettes, run lengths, and 16, 24 or 32 bits with any channel masks.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/error.h"
#include "base/shape.h"
#include "vision/codecs.h"

namespace ingot {
namespace {

constexpr size_t kBmpFileHeaderBytes = 14;
constexpr uint32_t kBmpCoreHeaderBytes = 12;  // OS/2's header, with 16-bit sizes and 3-byte palette entries.

enum BmpCompression : uint32_t { kBmpPlain = 0, kBmpRuns8 = 1, kBmpRuns4 = 2, kBmpMasks = 3, kBmpAlphaMasks = 6 };

class BmpDecoder {
 public:
  explicit BmpDecoder(PictureBytes file) : file_(file), header_bytes_(field(kBmpFileHeaderBytes, 4)) {
    const bool core = header_bytes_ == kBmpCoreHeaderBytes;
    INGOT_CHECK(core || header_bytes_ >= 40, unsupported, "a BMP header of {} bytes is not supported", header_bytes_);
    const int64_t height = core ? int64_t{field(20, 2)} : static_cast<int32_t>(field(22, 4));
    size_ = {std::abs(height), core ? int64_t{field(18, 2)} : static_cast<int32_t>(field(18, 4)), 3};
    top_down_ = height < 0;
    bits_ = static_cast<int>(field(core ? 24 : 28, 2));
    compression_ = core ? kBmpPlain : field(30, 4);
    check_format();
    if (bits_ <= 8) {
      read_palette(core ? 0 : field(46, 4), core ? 3 : 4);
    } else {
      read_masks();
    }
  }

  Tensor decode() {
    picture_ = new_picture(size_);
    const size_t start = field(10, 4);
    if (has_runs()) {
      decode_runs(start);
    } else {
      decode_rows(start);
    }
    const auto is_grey = [](const Colour& colour) { return colour[0] == colour[1] && colour[1] == colour[2]; };
    return with_channels(picture_, bits_ <= 8 && std::all_of(palette_.begin(), palette_.end(), is_grey) ? 1 : 3);
  }

 private:
  using Colour = std::array<uint8_t, 3>;

  uint32_t field(size_t offset, int size) const { return read_field(file_, offset, size); }
  bool has_runs() const { return compression_ == kBmpRuns8 || compression_ == kBmpRuns4; }
  bool has_masks() const { return compression_ == kBmpMasks || compression_ == kBmpAlphaMasks; }

  void check_format() const {
    const bool plain = bits_ == 24 || (bits_ <= 32 && std::has_single_bit(static_cast<unsigned>(bits_)));
    INGOT_CHECK((compression_ == kBmpPlain && plain) || (has_masks() && (bits_ == 16 || bits_ == 32)) ||
                    (has_runs() && bits_ == (compression_ == kBmpRuns8 ? 8 : 4)),
                unsupported, "a BMP with {} bits per pixel and compression {} is not supported", bits_, compression_);
  }

  void read_palette(uint32_t declared_count, size_t entry_bytes) {
    const uint32_t most = 1U << bits_;
    palette_.resize(declared_count == 0 ? most : std::min(declared_count, most));
    for (size_t i = 0; i < palette_.size(); ++i) {
      const uint32_t entry = field(kBmpFileHeaderBytes + header_bytes_ + i * entry_bytes, 3);
      for (int c = 0; c < 3; ++c) palette_[i][c] = static_cast<uint8_t>(entry >> (16 - 8 * c));
    }
  }

  void read_masks() {
    if (bits_ == 16) masks_ = {0x7C00, 0x03E0, 0x001F};
    if (has_masks()) masks_ = {field(54, 4), field(58, 4), field(62, 4)};
    INGOT_CHECK(masks_[0] && masks_[1] && masks_[2], invalid_argument, "bad BMP: a channel's mask is empty");
  }

  /// Pixel `index` of those packed from `offset`. Within a byte the leftmost pixel has the highest bits.
  uint32_t packed_pixel(size_t offset, int64_t index) const {
    const int64_t bit = index * bits_;
    if (bits_ >= 8) return field(offset + bit / 8, bits_ / 8);
    return field(offset + bit / 8, 1) >> (8 - bits_ - bit % 8) & ((1U << bits_) - 1);
  }

  /// `row` counts in the file's order. Runs may reach into a row's padding, which is dropped.
  void put(int64_t row, int64_t x, uint32_t pixel) {
    if (x >= size_.width) return;
    const int64_t y = top_down_ ? row : size_.height - 1 - row;
    uint8_t* rgb = static_cast<uint8_t*>(picture_.data()) + y * size_.row_bytes() + x * 3;
    if (bits_ <= 8) {
      INGOT_CHECK(pixel < palette_.size(), invalid_argument, "bad BMP: colour {} is not in its palette of {}", pixel,
                  palette_.size());
      std::copy_n(palette_[pixel].begin(), 3, rgb);
    } else {
      for (int c = 0; c < 3; ++c) {
        const int shift = std::countr_zero(masks_[c]);
        rgb[c] = scale_sample((pixel & masks_[c]) >> shift, masks_[c] >> shift);
      }
    }
  }

  void decode_rows(size_t start) {
    const int64_t stride = round_up(size_.width * bits_, 32) / 8;
    for (int64_t row = 0; row < size_.height; ++row) {
      for (int64_t x = 0; x < size_.width; ++x) put(row, x, packed_pixel(start + row * stride, x));
    }
  }

  /// Pairs of bytes: a count and the pixels to repeat, or zero and an escape.
  void decode_runs(size_t offset) {
    enum Escape : uint32_t { kEndOfRow, kEndOfPicture, kSkip };
    for (int64_t row = 0, x = 0; row < size_.height;) {
      const uint32_t count = field(offset, 1);
      const uint32_t code = field(offset + 1, 1);
      offset += 2;
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i) put(row, x++, packed_pixel(offset - 1, i % (8 / bits_)));
      } else if (code == kEndOfRow) {
        x = 0;
        ++row;
      } else if (code == kEndOfPicture) {
        return;
      } else if (code == kSkip) {
        x += field(offset, 1);
        row += field(offset + 1, 1);
        offset += 2;
      } else {
        for (uint32_t i = 0; i < code; ++i) put(row, x++, packed_pixel(offset, i));
        offset += round_up(int64_t{code} * bits_, 16) / 8;
      }
    }
  }

  PictureBytes file_;
  uint32_t header_bytes_;
  PictureSize size_;
  bool top_down_ = false;
  int bits_ = 0;
  uint32_t compression_ = kBmpPlain;
  std::vector<Colour> palette_;
  std::array<uint32_t, 3> masks_ = {0xFF0000, 0x00FF00, 0x0000FF};
  Tensor picture_;
};

}  // namespace

Tensor decode_bmp(PictureBytes file) { return BmpDecoder(file).decode(); }

}  // namespace ingot
