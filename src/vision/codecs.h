// One decoder, and perhaps an encoder, for each picture format. Decoders are chosen by a file's first bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "vision/picture.h"

namespace ingot {

using PictureBytes = std::span<const uint8_t>;

/// What comes before the EXIF data in a JPEG file.
inline constexpr std::string_view kExifPrefix("Exif\0\0", 6);

Tensor decode_jpeg(PictureBytes file);
Tensor decode_png(PictureBytes file);
Tensor decode_webp(PictureBytes file);
Tensor decode_tiff(PictureBytes file);
Tensor decode_gif(PictureBytes file);
Tensor decode_bmp(PictureBytes file);
/// PPM and PGM, binary or plain.
Tensor decode_pnm(PictureBytes file);

std::vector<uint8_t> encode_jpeg(const Tensor& picture);
std::vector<uint8_t> encode_png(const Tensor& picture);
/// PPM for colour and PGM for grey.
std::vector<uint8_t> encode_pnm(const Tensor& picture);

/// `picture` turned as the orientation in `exif`, a TIFF structure, says. As it is if there is none to be read.
Tensor turn_upright(const Tensor& picture, PictureBytes exif);
/// The same for the orientation itself, from 1 to 8.
Tensor turn_upright(const Tensor& picture, uint32_t orientation);

/// An unsigned integer of `size` bytes. Throws if it lies past the end.
uint32_t read_field(PictureBytes bytes, size_t offset, int size, bool big_endian = false);

}  // namespace ingot
