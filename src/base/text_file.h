// The one way that text files are read: encodings, line ends, words and numbers. Nothing depends on the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace ingot {

/// `bytes` as UTF-8 with no byte-order mark. Text marked as UTF-16 is converted; any other is not copied.
Bytes decode_text(Bytes bytes);
/// Maps and decodes a file. Errors name the path.
Bytes read_text(const std::string& path);

/// Walks through text whose lines end in LF, CRLF or CR. The last line needs no end.
class LineReader {
 public:
  explicit LineReader(std::string_view text) : text_(text), next_feed_(text.find('\n')) {}

  /// The next line that is not blank, without the white space around it.
  std::optional<std::string_view> next();
  /// Of the line that `next` gave last, from 1.
  int64_t number() const { return number_; }

 private:
  std::string_view text_;
  size_t position_ = 0;
  size_t next_feed_;  ///< Remembered, or a file of CRs would be searched to its end for every line.
  int64_t number_ = 0;
};

constexpr bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
std::string_view trim(std::string_view text);
/// Removes the first word from `text` and returns it; empty if there is none.
std::string_view take_word(std::string_view& text);
/// A short, printable start of `text`, for quoting a file's contents in a message.
std::string excerpt(std::string_view text);

// Each gives nothing unless all of `text` is one number in range.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);
/// Digits of either case, with or without "0x".
std::optional<uint64_t> parse_hex(std::string_view text);

}  // namespace ingot
