// The kinds of file that Pillow writes are checked against it in tests/cli. These are the others, and damaged files.
#include <png.h>

#include <random>

#include "base/file.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using namespace std::string_literals;

Tensor decoded(const std::string& file) { return decode_picture(std::as_bytes(std::span(file))); }

std::string little_endian(std::initializer_list<int64_t> fields) {
  std::string bytes;
  for (const int64_t field : fields) {
    for (int i = 0; i < 4; ++i) bytes += static_cast<char>(field >> (8 * i));
  }
  return bytes;
}

/// `table` is the palette, or the masks.
std::string bmp_file(int width, int height, int bits, int compression, const std::string& table,
                     const std::string& pixels) {
  const int64_t colours = bits <= 8 ? std::ssize(table) / 4 : 0;
  return "BM" +
         little_endian(
             {0, 0, 54 + std::ssize(table), 40, width, height, bits << 16 | 1, compression, 0, 0, 0, colours, 0}) +
         table + pixels;
}

const std::string kGreyPalette = little_endian({0x000000, 0x0A0A0A, 0x141414});
const std::string kRunsBmp = bmp_file(4, 2, 8, 1, kGreyPalette, "\0\3\1\2\1\0\1\2\0\0\0\2\1\0\3\1\0\1"s);

TEST(Pnm, CommentsLineEndsPlainSamplesAndOtherRanges) {
  const Tensor want = Tensor::of<uint8_t>({1, 3, 1}, {10, 35, 255});
  for (const std::string& file :
       {"P5 3 1 255\n\n#\xFF"s, "P5\r\n# GIMP\r\n3 1\r\n255\r\n\n#\xFF"s, "P5#a\n3#b\n#c\n\t1\n255#d\n\n#\xFF"s,
        "P5 3 1 255\r\n#\xFF"s, "P2\n3 1\n255\n10 # x\n35\n255"s, "P2 3 1 51 2 7 51"s}) {
    EXPECT_TRUE(is_close(decoded(file), want)) << file;
  }
  EXPECT_TRUE(is_close(decoded("P3 1 1 255 10 35 255\n"), want.reshaped({1, 1, 3})));
  EXPECT_TRUE(fails_with([] { decoded("P2 1 1 15 16"); }, "a sample is 16"));
  EXPECT_TRUE(fails_with([] { decoded("P5 1 1 0\n\1"); }, "largest sample"));
  EXPECT_TRUE(fails_with([] { decoded("P6 4000000000 4000000000 255\n"); }, "past the limit"));
}

TEST(Bmp, RunLengths) {
  EXPECT_TRUE(is_close(decoded(kRunsBmp), Tensor::of<uint8_t>({2, 4, 1}, {0, 10, 10, 10, 10, 20, 10, 20})));
  EXPECT_TRUE(is_close(decoded(bmp_file(6, 1, 4, 2, kGreyPalette, "\3\x12\0\3\x20\x10\0\1"s)),
                       Tensor::of<uint8_t>({1, 6, 1}, {10, 20, 10, 20, 0, 10})));
}

TEST(Bmp, MasksTopDownRowsAndTheOldHeader) {
  const Tensor red_over_green = Tensor::of<uint8_t>({2, 1, 3}, {255, 0, 0, 0, 255, 0});
  const std::string masks = little_endian({0xF800, 0x07E0, 0x001F});
  EXPECT_TRUE(is_close(decoded(bmp_file(1, -2, 16, 3, masks, little_endian({0xF800, 0x07E0}))), red_over_green));
  EXPECT_TRUE(is_close(decoded(bmp_file(1, 2, 16, 0, "", little_endian({0x03E0, 0x7C00}))), red_over_green));
  EXPECT_TRUE(is_close(decoded("BM" + little_endian({0, 0, 26, 12, 2 << 16 | 1, 24 << 16 | 1, 0x00FF00, 0xFF0000})),
                       red_over_green));
  EXPECT_TRUE(fails_with([] { decoded(bmp_file(1, 1, 8, 0, kGreyPalette, "\3\0\0\0"s)); }, "not in its palette"));
}

TEST(Png, Interlaced) {
  Tensor picture = random_tensor({9, 11, 3}, 1, DType::uint8);
  std::vector<png_bytep> rows;
  for (int y = 0; y < 9; ++y) rows.push_back(&picture.values<uint8_t>()[y * 33]);
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp writer, png_bytep data, size_t count) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(data, data + count);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, 11, 9, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_ADAM7, 0, 0);
  png_set_gAMA(png, info, 1.0);  // Samples are taken as they are stored.
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, PNG_TRANSFORM_IDENTITY, nullptr);
  png_destroy_write_struct(&png, &info);
  EXPECT_TRUE(is_close(decoded(file), picture));
}

TEST(PictureFile, WhatIsWrittenIsReadBack) {
  const TemporaryFolder folder;
  for (const auto& [name, channels, steps] : {std::tuple("a.png", 3, 0),
                                              {"a.PNG", 1, 0},
                                              {"a.ppm", 3, 0},
                                              {"a.pgm", 1, 0},
                                              {"a.jpg", 3, 8},
                                              {"a.jpeg", 1, 3}}) {
    const Tensor picture = resize_picture(random_tensor({2, 2, channels}, 1, DType::uint8), 300, 401);
    write_picture(folder.path(name), picture);
    EXPECT_TRUE(is_close(read_picture(folder.path(name)), picture, steps)) << name;
  }
  EXPECT_TRUE(fails_with([&] { write_picture(folder.path("a.gif"), Tensor(DType::uint8, {1, 1, 3})); }, "a.gif: "));
  EXPECT_TRUE(fails_with([&] { write_picture(folder.path("a.png"), Tensor(DType::float32, {1, 1, 3})); }, "float32"));
  EXPECT_TRUE(fails_with([&] { write_picture(folder.path("a.jpg"), Tensor(DType::uint8, {1, 70000, 1})); }, "JPEG"));
}

TEST(PictureFile, DamageGivesAnErrorOrAPicture) {
  const TemporaryFolder folder;
  std::vector<std::string> files = {kRunsBmp,
                                    bmp_file(2, 1, 32, 3, little_endian({0xFF, 0xFF00, 0xFF0000}), "abcdefgh")};
  for (const char* name : {"a.png", "a.jpg", "a.ppm"}) {
    write_picture(folder.path(name), random_tensor({9, 9, 3}, 1, DType::uint8));
    files.emplace_back(read_file(folder.path(name)).text());
  }
  const Limits usual = limits();
  set_limits({.picture_pixels = 1 << 16});
  std::minstd_rand random(1);
  for (const std::string& whole : files) {
    // The last two bytes may be an end marker, without which the pixels are still whole.
    for (size_t length = 0; length + 2 < whole.size(); ++length) EXPECT_THROW(decoded(whole.substr(0, length)), Error);
    for (int trial = 0; trial < 500; ++trial) {
      std::string file = whole;
      for (int i = 0; i < 2; ++i) file[random() % file.size()] = static_cast<char>(random());
      try {
        EXPECT_EQ(decoded(file).shape().size(), 3U);
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::internal);
      }
    }
  }
  set_limits(usual);
}

TEST(PictureFile, AFolderListsOnlyItsPictures) {
  const TemporaryFolder folder;
  for (const char* name : {"b.JPG", "a.png", "._a.png", "Thumbs.db", "png"}) folder.write(name, "");
  EXPECT_EQ(list_pictures(folder.path()), (std::vector{folder.path("a.png"), folder.path("b.JPG")}));
  EXPECT_TRUE(fails_with([&] { list_pictures(folder.path("absent")); }, "absent: cannot list"));
}

}  // namespace
}  // namespace ingot::test
