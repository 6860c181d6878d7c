#include "support/support.h"

namespace ingot::test {
namespace {

using LabelList = std::vector<std::string>;

LabelList labels_in(std::string_view text, int64_t classes = 0) {
  const TemporaryFolder folder;
  return read_labels(folder.write("labels", text), classes);
}

TEST(Labels, EveryFormGivesTheSameNames) {
  for (
      const char* text : {
          "tabby, cat\n\n2 dogs\nowl",
          "\xEF\xBB\xBFtabby, cat\r\n \r\n 2 dogs\r\nowl\r\n\r\n",
          "0 tabby, cat\n2 2 dogs\n3 owl\n",
          "  3:\towl\n\n  0:\ttabby, cat\n  1:\n  2:\t2 dogs\n",
          "0. tabby, cat\n2) 2 dogs\n3 - owl\n",
          "id,name\r\n0,\"tabby, cat\"\r\n2,2 dogs\r\n3,owl\r\n",
          "sep=;\n\"id\";\"name\"\n\"0\";\"tabby, cat\"\n\"2\";\"2 dogs\"\n\"3\";\"owl\"\n",
          "0;tabby, cat\n;\n2;2 dogs\n3;owl",
          "names:\n  0: 'tabby, cat'\n  2: 2 dogs\n  3: owl\n",
          "\xEF\xBB\xBF[\r\n \"tabby, cat\",\r\n null, \"2 dogs\", \"\\u006fwl\"]",
          R"({"3": "owl", "0": "tabby, cat", "2": "2 dogs"})",
          R"({"0": ["n01", "tabby, cat"], "2": ["n02", "2 dogs"], "3": ["n03", "owl"]})",
          R"({"owl": 3, "tabby, cat": 0, "2 dogs": 2})",
          R"({"depth": 5, "id2label": {"0": "tabby, cat", "2": "2 dogs", "3": "owl"}})",
          R"({"categories": [{"id": 0, "name": "tabby, cat"}, {"id": 3, "name": "owl"}, {"id": 2, "name": "2 dogs"}]})",
      }) {
    for (const int64_t classes : {0, 4}) {
      EXPECT_EQ(labels_in(text, classes), (LabelList{"tabby, cat", "", "2 dogs", "owl"})) << text;
    }
  }
}

TEST(Labels, BlankLinesAreDroppedOnlyIfTheyCannotBeClasses) {
  EXPECT_EQ(labels_in("\ncat\ndog"), (LabelList{"", "cat", "dog"}));
  EXPECT_EQ(labels_in("\ncat\ndog", 2), (LabelList{"cat", "dog"}));
  EXPECT_EQ(labels_in("a\r\r\nb\r\r\nc\r\r\n"), (LabelList{"a", "b", "c"}));
  EXPECT_EQ(labels_in("a\n\nb\n\nc", 5), (LabelList{"a", "", "b", "", "c"}));
}

TEST(Labels, NumbersFromOneNeedTheCountOfClasses) {
  for (const char* text : {"1 cat\n2 dog", R"({"1": "cat", "2": "dog"})"}) {
    EXPECT_EQ(labels_in(text, 2), (LabelList{"cat", "dog"}));
    EXPECT_EQ(labels_in(text, 3), (LabelList{"", "cat", "dog"}));
    EXPECT_TRUE(fails_with([&] { labels_in(text); }, "'cat' may be class 0 or class 1"));
  }
  EXPECT_EQ(labels_in("1 cat\n3 dog"), (LabelList{"", "cat", "", "dog"}));
}

TEST(Labels, NamesMayLookLikeNumbersOrJson) {
  EXPECT_EQ(labels_in("3\n1\n2"), (LabelList{"3", "1", "2"}));
  EXPECT_EQ(labels_in("0-2\n4-6"), (LabelList{"0-2", "4-6"}));
  EXPECT_EQ(labels_in("1 euro\n2 euro"), (LabelList{"1 euro", "2 euro"}));
  EXPECT_EQ(labels_in("50 cents\n1 euro", 2), (LabelList{"50 cents", "1 euro"}));
  EXPECT_EQ(labels_in("[PAD]\n[UNK]"), (LabelList{"[PAD]", "[UNK]"}));
}

TEST(Labels, WhatCannotBeReadSaysWhy) {
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {"\n", "holds no labels"},
           {"[]", "holds no labels"},
           {R"(["cat", "dog")", "not valid JSON"},
           {"{0: 'cat',\n 1: 'dog'}", "Python"},
           {R"({"cat": "dog"})", "'cat' is not a class's number"},
           {R"([{"cat": 1}])", "entry 0 is a JSON object"},
           {R"({"99999999999": "cat"})", "cannot be the number of a class"},
           {"0 cat\n0 dog", "class 0 is named twice"},
           {"0 cat\n1 dog\nowl", "'owl' does not"},
           {"50 cents\n1 euro", "part of the names"},
           {"item {\n id: 1\n name: 'cat'\n}", "protobuf"},
           {"nc: 2\nnames: [cat, dog]", "YAML"},
       }) {
    EXPECT_TRUE(fails_with([&, contents = text] { labels_in(contents); }, cause));
  }
}

}  // namespace
}  // namespace ingot::test
