#include "base/text_file.h"

#include "support/support.h"

namespace ingot {
namespace {

using namespace std::string_literals;
using TextLines = std::vector<std::string>;

TEST(TextFile, EveryEncodingGivesTheSameLines) {
  const test::TemporaryFolder folder;
  for (const std::string& contents : {"a\n\n\xc3\xa9\n"s, "\xef\xbb\xbf a\t\r\n \r\n\xc3\xa9"s, "a\r\r\xc3\xa9\r\r"s,
                                      "\xff\xfe\x61\0\r\0\n\0\n\0\xe9\0"s, "\xfe\xff\0\x61\0\n\0\n\0\xe9\0\n"s}) {
    EXPECT_EQ(read_lines(folder.write("labels", contents)), (TextLines{"a", "", "\xc3\xa9"}));
  }
  EXPECT_EQ(read_lines(folder.write("empty", "")), TextLines{});
}

TEST(TextFile, PlainTextIsNotCopied) {
  const std::string text = "\xef\xbb\xbfplain";
  EXPECT_EQ(decode_text({std::as_bytes(std::span(text)), nullptr}).text().data(), text.data() + 3);
}

TEST(TextFile, RefusesWhatIsNotText) {
  const test::TemporaryFolder folder;
  EXPECT_TRUE(test::fails_with([&] { read_lines(folder.write("odd", "\xff\xfe\x61\0\x62"s)); }, "odd: the UTF-16"));
  EXPECT_TRUE(test::fails_with([&] { read_lines(folder.write("bare", "a\0b\0"s)); }, "byte-order mark"));
}

TEST(TextFile, SplitsWordsAndCountsLines) {
  LineReader reader("\n\r\n one\t two \rthree");
  std::string_view line = reader.next().value();
  EXPECT_EQ(reader.number(), 3);
  EXPECT_EQ(take_word(line), "one");
  EXPECT_EQ(take_word(line), "two");
  EXPECT_EQ(take_word(line), "");
  EXPECT_EQ(reader.next(), "three");
  EXPECT_EQ(reader.number(), 4);
  EXPECT_FALSE(reader.next());
}

TEST(TextFile, NumbersMustFillTheirText) {
  EXPECT_EQ(parse_integer("+12"), 12);
  EXPECT_EQ(parse_real("-1.5E2"), -150);
  EXPECT_EQ(parse_hex("0X3F80aa"), 0x3f80aaU);
  for (const char* text : {"", "1,5", "+-1", "1 ", "1e999"}) EXPECT_FALSE(parse_real(text)) << text;
  for (const char* text : {"1.0", "99999999999999999999"}) EXPECT_FALSE(parse_integer(text)) << text;
  EXPECT_FALSE(parse_hex("-1"));
}

}  // namespace
}  // namespace ingot
