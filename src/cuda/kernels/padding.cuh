// What a first layer stores for an element of its input. Set by the host: Element.
#pragma once

/// Codes are left unsaturated, since packing does that for nothing.
INLINE auto padded(const PatchParams& p, bool is_inside, Saturating<Element> code) {
  return Saturating<Element>{is_inside ? code.value : p.fill - code.kLowest};
}

template <class T>
INLINE Wide<Element> padded(const PatchParams& p, bool is_inside, T value) {
  return is_inside ? convert<Wide<Element>>(value) : Wide<Element>(sizeof(Element) == 1 ? p.fill : 0);
}

/// The pixel that is nearest to a place. Every load is made, from there, so that all can be in flight together.
INLINE Row<Source::kRowAxes> nearest_pixel(const PatchParams& p, int image, int y, int x) {
  // A line of the picture lies along the innermost axis.
  Row<Source::kRowAxes> pixel(p.source.io, (image * p.input.y + min(max(y, 0), p.input.y - 1)) * p.input.x);
  pixel.at[0] += min(max(x, 0), p.input.x - 1);
  return pixel;
}
