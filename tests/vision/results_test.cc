#include <cmath>
#include <set>

#include "support/support.h"
#include "vision/font.h"

namespace ingot::test {
namespace {

TEST(TopClasses, TiesGoToTheLowerIndexAndNanComesLast) {
  const auto items = top_classes(Tensor::of<float>({2, 3, 1}, {NAN, 2, 2, 5, -1, 7}), 9);
  std::vector<int64_t> order;
  for (const auto& item : items) {
    for (const ClassScore& entry : item) order.push_back(entry.index);
  }
  EXPECT_EQ(order, (std::vector<int64_t>{1, 2, 0, 2, 0, 1}));
  EXPECT_EQ(top_classes(Tensor::of<uint8_t>({3}, {1, 200, 3}), 1).at(0).at(0).score, 200);
}

TEST(DetectedBoxes, OnlyThoseOfTheItemAboveTheThreshold) {
  const Tensor rows = Tensor::of<float>({4, 7}, {0, 1,  0.9F, 0, 0, 1, 1, 1, 2, 0.75F, 0.1F, 0.2F, 0.3F, 0.5F,
                                                 1, -1, 0.9F, 0, 0, 0, 0, 1, 3, 0.5F,  0,    0,    1,    1});
  const std::vector<Box> boxes = detected_boxes(rows, 1, 0.5F);
  ASSERT_EQ(boxes.size(), 1U);
  EXPECT_EQ(boxes[0].label, 2);
  EXPECT_EQ(boxes[0].bottom, 0.5F);
}

TEST(Draw, WildBoxesStayInsideAndThePictureIsUntouched) {
  const Tensor picture(DType::uint8, {3, 5, 3});
  const std::vector<Box> boxes = {{-5, NAN, NAN, -1e30F, INFINITY, 2}, {0, 1, 0.9F, 0.9F, 0.1F, 0.1F}};
  const Tensor drawn = draw_boxes(picture, boxes, {"caf\xC3\xA9 \x01" + std::string(500, 'x')});
  EXPECT_FALSE(is_close(drawn, picture));
  EXPECT_TRUE(is_close(picture, Tensor(DType::uint8, {3, 5, 3})));
}

TEST(Draw, HeatRunsFromDarkBlueToDarkRed) {
  const Tensor map = Tensor::of<float>({1, 1, 1, 4}, {-9, 3, INFINITY, NAN});
  EXPECT_TRUE(is_close(draw_heat_map(Tensor(DType::uint8, {1, 4, 1}), map, {.low = 2, .high = 4, .opacity = 1}),
                       Tensor::of<uint8_t>({1, 4, 3}, {0, 0, 128, 128, 255, 128, 128, 0, 0, 0, 0, 128})));
  EXPECT_TRUE(fails_with(
      [] {
        draw_heat_map(Tensor(DType::uint8, {1, 1, 1}), Tensor(DType::float32, {2, 2, 2}));
      },
      "[2, 2, 2]"));
}

TEST(Font, EveryCharacterLooksDifferent) {
  std::set<std::string> glyphs;
  for (int code = ' '; code < 128; ++code) {
    std::string glyph;
    for (int i = 0; i < kGlyphHeight * kGlyphWidth; ++i) {
      glyph += glyph_ink(static_cast<char>(code), i % kGlyphWidth, i / kGlyphWidth) ? '#' : '.';
    }
    EXPECT_TRUE(glyphs.insert(glyph).second) << code;
  }
}

}  // namespace
}  // namespace ingot::test
