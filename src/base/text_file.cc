#include "base/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/file_kind.h"
#include "base/memory.h"
#include "ingot/text.h"

namespace ingot {
namespace {

Bytes utf16_to_utf8(std::string_view text) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  INGOT_CHECK(reinterpret_cast<intptr_t>(converter) != -1, unsupported, "this system cannot convert UTF-16 text");
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, iconv_close);
  const auto utf8 = std::make_shared<std::string>(text.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(text.data());
  char* to = utf8->data();
  size_t from_left = text.size();
  size_t to_left = utf8->size();
  iconv(converter, &from, &from_left, &to, &to_left);
  INGOT_CHECK(from_left == 0, invalid_model, "the UTF-16 text is damaged at byte {}", text.size() - from_left);
  return {std::as_bytes(std::span(utf8->data(), to)), utf8};
}

template <class Number, class... Base>
std::optional<Number> parse_whole_text(std::string_view text, Base... base) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, base...);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

}  // namespace

Bytes decode_text(Bytes bytes) {
  const std::string_view text = bytes.text();
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) return utf16_to_utf8(text);
  if (text.starts_with("\xef\xbb\xbf")) bytes.span = bytes.span.subspan(3);
  return bytes;
}

Bytes read_text(const std::string& path) {
  Bytes bytes = read_file(path);
  return with_context(path, [&] {
    if (!bytes.span.empty()) reject_foreign_file(bytes.text());
    return decode_text(std::move(bytes));
  });
}

std::optional<std::string_view> LineReader::next() {
  while (position_ < text_.size()) {
    if (next_feed_ < position_) next_feed_ = text_.find('\n', position_);
    std::string_view line = text_.substr(position_, next_feed_ - position_);
    line = line.substr(0, line.find('\r'));
    position_ += line.size();
    position_ += text_.substr(position_).starts_with("\r\n") ? 2 : 1;
    ++number_;
    if (line = trim(line); !line.empty()) return line;
  }
  return std::nullopt;
}

std::string_view trim(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view take_word(std::string_view& text) {
  const auto first = std::find_if_not(text.begin(), text.end(), is_space);
  const auto last = std::find_if(first, text.end(), is_space);
  text = {last, text.end()};
  return {first, last};
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLength = 40;
  std::string shown(text.substr(0, kLength));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kLength ? shown + "..." : shown;
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole_text<int64_t>(text); }

std::optional<double> parse_real(std::string_view text) { return parse_whole_text<double>(text); }

std::optional<uint64_t> parse_hex(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  return parse_whole_text<uint64_t>(text, 16);
}

std::vector<std::string> read_lines(const std::string& path) {
  const Bytes bytes = read_text(path);
  INGOT_CHECK(bytes.text().find('\0') == std::string_view::npos, invalid_argument,
              "{}: is not text in UTF-8, or in UTF-16 with a byte-order mark", path);
  std::vector<std::string> lines;
  MemoryCharge charge;
  LineReader reader(bytes.text());
  while (const auto line = reader.next()) {
    charge.add((reader.number() - lines.size()) * sizeof(std::string) + line->size());
    lines.resize(reader.number());
    lines.back() = *line;
  }
  return lines;
}

}  // namespace ingot
