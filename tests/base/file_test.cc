#include "base/file.h"

#include <filesystem>
#include <fstream>

#include "support/support.h"

namespace ingot::test {
namespace {

TEST(InputFile, WhatWasReadOutlastsTheFile) {
  const TemporaryFolder folder;
  const std::string contents(100'000, 'a');
  const std::string path = folder.write("file", contents);
  const Bytes bytes = read_file(path);
  std::ofstream(path) << "b";
  EXPECT_EQ(bytes.text(), contents);
}

TEST(InputFile, ReadsPartsUntilTheFileChanges) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", "0123456789");
  const InputFile file(path);
  EXPECT_EQ(file.read(2, 3).text(), "234");
  EXPECT_EQ(file.read(8, 100).text(), "89");
  EXPECT_EQ(file.read(100, 1).text(), "");

  const auto written = std::filesystem::last_write_time(path);
  std::ofstream(path) << "abcdefghij";
  std::filesystem::last_write_time(path, written + std::chrono::seconds(1));
  EXPECT_TRUE(fails_with([&] { file.read(0, 1); }, "file: was changed while it was being read"));
  std::filesystem::resize_file(path, 4);
  std::filesystem::last_write_time(path, written);
  EXPECT_TRUE(fails_with([&] { file.read(0, 10); }, "file: was changed while it was being read"));
}

TEST(InputFile, KeepsToAFileThatIsReplacedByRenaming) {
  const TemporaryFolder folder;
  const InputFile file(folder.write("file", "old"));
  std::filesystem::rename(folder.write("other", "newer"), folder.path("file"));
  EXPECT_EQ(file.read(0, 10).text(), "old");
}

}  // namespace
}  // namespace ingot::test
