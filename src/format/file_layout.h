// What the reader and the writer of .ingot files share.
#pragma once

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "ingot/tensor.h"

namespace ingot {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian, and are read in place");

/// The high bit and the line ending show a file that was transferred as text.
inline constexpr std::array<char, 8> kEngineMagic = {'\x89', 'I', 'N', 'G', 'O', 'T', '\r', '\n'};
inline constexpr uint32_t kEngineFormat = 1;
inline constexpr size_t kSectionAlignment = 64;

/// Every format starts with the magic and its number.
struct EngineHeader {
  std::array<char, 8> magic;
  uint32_t format;
  uint32_t index_bytes;
  uint64_t index_checksum;
};
static_assert(sizeof(EngineHeader) == 24);

/// The number of zero bytes between `offset` and a section that follows it.
constexpr size_t section_padding(size_t offset) { return -offset % kSectionAlignment; }

inline uint64_t section_checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

inline std::span<const std::byte> section_bytes(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.bytes()};
}

}  // namespace ingot
