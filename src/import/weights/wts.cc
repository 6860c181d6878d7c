#include "import/weights/wts.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/shape.h"
#include "base/text_file.h"

namespace ingot {
namespace {

constexpr size_t kFullWord = 8;

int64_t wts_count(std::string_view word, std::string_view what) {
  const auto count = parse_integer(word);
  INGOT_CHECK(count && *count >= 0, invalid_model, "expected {}, but found '{}'", what, excerpt(word));
  return *count;
}

DType wts_type(std::string_view word) {
  constexpr DType kTypes[] = {DType::float32, DType::float16, DType::int8, DType::int32};
  const int64_t code = wts_count(word, "a type");
  INGOT_CHECK(code < std::ssize(kTypes), invalid_model, "there is no type {}", code);
  return kTypes[code];
}

void add_wts_tensor(TensorMap& tensors, std::string_view name, Tensor tensor) {
  INGOT_CHECK(tensors.emplace(name, std::move(tensor)).second, invalid_model, "the name is used twice");
}

/// Nothing marks the style, so this asks which reading of a record, after its name, counts its words rightly.
bool has_type_column(std::string_view record) {
  const auto first = parse_integer(take_word(record));
  if (!first || *first > 3) return false;
  const std::string_view second = take_word(record);
  if (second.empty()) return false;
  int64_t rest = 0;
  while (!take_word(record).empty()) ++rest;
  // Where both readings count rightly, only tensorrtx pads its words with zeros.
  if (*first == rest + 1) return parse_integer(second) == rest && second.size() < kFullWord;
  return *first == 0 || parse_integer(second) == rest;
}

/// Decodes eight hex digits at once, each byte of a 64-bit word being a lane. False if one is not a digit.
bool decode_full_word(const char* digits, uint32_t& value) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kTops = 0x80 * kOnes;
  uint64_t bytes = 0;
  std::memcpy(&bytes, digits, sizeof bytes);
  const auto within = [](uint64_t lanes, char low, char high) {
    return (lanes + (0x80 - low) * kOnes) & ~(lanes + (0x7f - high) * kOnes) & kTops;
  };
  const uint64_t letters = within(bytes | 0x20 * kOnes, 'a', 'f');
  if ((bytes & kTops) != 0 || (letters | within(bytes, '0', '9')) != kTops) return false;
  uint64_t nibbles = (bytes & 0x0f * kOnes) + (letters >> 7) * 9;
  nibbles = (nibbles << 4 | nibbles >> 8) & 0x00ff00ff00ff00ff;
  nibbles = (nibbles << 8 | nibbles >> 16) & 0x0000ffff0000ffff;
  value = static_cast<uint32_t>(nibbles << 16 | nibbles >> 32);
  return true;
}

/// Adds to `short_words` the number of words that have fewer than eight digits.
Tensor parse_hex_words(std::string_view words, DType dtype, int64_t count, int64_t& short_words) {
  // Every word takes two characters, which bounds what a false count can allocate.
  Tensor tensor(dtype, {std::min(count, std::ssize(words) / 2)});
  const size_t width = size_of(dtype);
  auto* out = static_cast<char*>(tensor.data());
  int64_t found = 0;
  for (; !words.empty(); ++found) {
    uint32_t bits = 0;
    if (width == sizeof bits && words.size() > kFullWord + 1 && words[0] == ' ' && words[kFullWord + 1] == ' ' &&
        decode_full_word(&words[1], bits)) {
      words.remove_prefix(kFullWord + 1);
    } else {
      const std::string_view word = take_word(words);
      const auto value = parse_hex(word);
      INGOT_CHECK(value && *value >> (8 * width) == 0, invalid_model, "value {}, '{}', is not a hex word for {}",
                  found + 1, excerpt(word), to_string(dtype));
      bits = static_cast<uint32_t>(*value);
      short_words += word.size() < kFullWord ? 1 : 0;
    }
    if (found >= tensor.size()) continue;
    if (width == sizeof bits) {
      std::memcpy(out + found * sizeof bits, &bits, sizeof bits);
    } else {
      std::memcpy(out + found * width, &bits, width);
    }
  }
  INGOT_CHECK(found == count, invalid_model, "declares {} values, but has {}", count, found);
  return tensor;
}

/// Removes a Python tuple, such as "(784, 256)" or "(256,)", from the start of `text`.
Shape take_tuple(std::string_view& text) {
  const size_t close = text.find(')');
  INGOT_CHECK(text.starts_with(" (") && close != std::string_view::npos, invalid_model,
              "expected a shape, but found '{}'", excerpt(text));
  std::string sizes(text.substr(2, close - 2));
  text.remove_prefix(close + 1);
  // Python 2 writes "784L".
  std::replace_if(
      sizes.begin(), sizes.end(), [](char c) { return c == ',' || c == 'L'; }, ' ');
  Shape shape;
  for (std::string_view rest = trim(sizes); !rest.empty();) shape.push_back(wts_count(take_word(rest), "a size"));
  return shape;
}

}  // namespace

TensorMap parse_wts(std::string_view text) {
  LineReader lines(text);
  const int64_t declared = wts_count(lines.next().value_or(""), "the number of tensors on the first line");
  TensorMap tensors;
  bool typed = false;
  int64_t short_words = 0;
  while (auto line = lines.next()) {
    const std::string_view name = take_word(*line);
    with_context(fmt::format("line {}: '{}'", lines.number(), name.substr(0, 200)), [&] {
      if (tensors.empty()) typed = has_type_column(*line);
      const DType dtype = typed ? wts_type(take_word(*line)) : DType::float32;
      const int64_t count = wts_count(take_word(*line), "a count");
      add_wts_tensor(tensors, name, parse_hex_words(*line, dtype, count, short_words));
    });
  }
  INGOT_CHECK(std::ssize(tensors) == declared, invalid_model, "declares {} tensors, but has {}", declared,
              tensors.size());
  const size_t last_word = text.size() - 1 - text.find_last_of(" \t\r\n");
  INGOT_CHECK(typed || short_words != 1 || last_word == 0 || last_word >= kFullWord, invalid_model,
              "the file is cut short inside its last value");
  return tensors;
}

TensorMap parse_wts2(std::string_view bytes) {
  const int64_t declared = wts_count(take_word(bytes), "the number of tensors on the first line");
  TensorMap tensors;
  while (std::ssize(tensors) < declared) {
    const std::string_view name = take_word(bytes);
    INGOT_CHECK(!name.empty(), invalid_model, "declares {} tensors, but has {}", declared, tensors.size());
    with_context(fmt::format("'{}'", name.substr(0, 200)), [&] {
      const DType dtype = wts_type(take_word(bytes));
      const Shape shape = take_tuple(bytes);
      check_shape(shape, dtype);
      const size_t size = element_count(shape) * size_of(dtype);
      INGOT_CHECK(bytes.starts_with(' ') && bytes.size() > size, invalid_model, "the file ends inside its {} bytes",
                  size);
      add_wts_tensor(tensors, name, Tensor::copy_of(dtype, shape, std::as_bytes(std::span(bytes).subspan(1, size))));
      bytes.remove_prefix(1 + size);
      INGOT_CHECK(bytes.empty() || bytes[0] == '\n', invalid_model,
                  "its values do not end after {} bytes; was this binary file copied as text?", size);
    });
  }
  INGOT_CHECK(trim(bytes).empty(), invalid_model, "declares {} tensors, but has more", declared);
  return tensors;
}

}  // namespace ingot
