// A small bitmap font for labels.
#pragma once

namespace ingot {

constexpr int kGlyphWidth = 6;   ///< With the gap to the next glyph.
constexpr int kGlyphHeight = 8;  ///< With one row below the baseline.

/// Whether a glyph has ink at (x, y). A character outside printable ASCII is a hollow box.
bool glyph_ink(char character, int x, int y);

}  // namespace ingot
