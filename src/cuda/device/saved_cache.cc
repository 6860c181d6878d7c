#include "cuda/device/saved_cache.h"

#include <cstdint>
#include <cstring>
#include <span>

#include "base/error.h"

namespace ingot::cuda {
namespace {

// A cache is two maps, kernels' code and tuning's winners. Each is a count, then keys and values with their lengths.

void write_map(const TextMap& map, std::vector<std::byte>& bytes) {
  const auto write_size = [&](uint64_t size) {
    const auto raw = std::as_bytes(std::span(&size, 1));
    bytes.insert(bytes.end(), raw.begin(), raw.end());
  };
  write_size(map.size());
  for (const auto& [key, value] : map) {
    for (const std::string* text : {&key, &value}) {
      const auto raw = std::as_bytes(std::span(*text));
      write_size(raw.size());
      bytes.insert(bytes.end(), raw.begin(), raw.end());
    }
  }
}

TextMap read_map(std::string_view& rest) {
  const auto take = [&](size_t size) {
    INGOT_CHECK(size <= rest.size(), invalid_model, "it is cut short");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  };
  const auto take_size = [&] {
    uint64_t size = 0;
    std::memcpy(&size, take(sizeof(size)).data(), sizeof(size));
    return size;
  };
  TextMap map;
  for (uint64_t count = take_size(); count > 0; --count) {
    const std::string key(take(take_size()));
    map[key] = take(take_size());
  }
  return map;
}

}  // namespace

std::vector<std::byte> write_saved_cache(const SavedCache& cache) {
  std::vector<std::byte> bytes;
  write_map(cache.code, bytes);
  write_map(cache.winners, bytes);
  return bytes;
}

SavedCache read_saved_cache(std::string_view bytes) {
  SavedCache cache{read_map(bytes), read_map(bytes)};
  INGOT_CHECK(bytes.empty(), invalid_model, "other data follows its end");
  return cache;
}

}  // namespace ingot::cuda
