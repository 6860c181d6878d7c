#include "cuda/device/disk_cache.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "support/support.h"

namespace ingot::cuda {
namespace {

class DiskCache : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* chosen = std::getenv("INGOT_CACHE_DIR")) before_ = chosen;
    setenv("INGOT_CACHE_DIR", folder.path("new/folder").c_str(), 1);
  }
  void TearDown() override { before_ ? setenv("INGOT_CACHE_DIR", before_->c_str(), 1) : unsetenv("INGOT_CACHE_DIR"); }

  const test::TemporaryFolder folder;

 private:
  std::optional<std::string> before_;
};

TEST_F(DiskCache, TakesADamagedKernelForAMissingOneAndReplacesIt) {
  const std::string code("two\nlines\0of code", 17);
  const std::string path = folder.path("new/folder/key.kernel");
  const std::function<void()> damages[] = {
      [&] { std::filesystem::resize_file(path, 0); },
      [&] { std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1); },
      [&] { std::fstream(path).seekp(-2, std::ios::end).put('?'); },
      [&] {
        write_cached_kernel("other", code);
        std::filesystem::rename(folder.path("new/folder/other.kernel"), path);
      },
  };
  for (const auto& damage : damages) {
    write_cached_kernel("key", code);
    EXPECT_EQ(read_cached_kernel("key"), code);
    damage();
    EXPECT_EQ(read_cached_kernel("key"), "");
  }
}

TEST_F(DiskCache, DoesWithoutAFolderThatCannotBeMade) {
  std::ofstream(folder.path("new")) << "a file";
  write_cached_kernel("key", "code");
  EXPECT_EQ(read_cached_kernel("key"), "");
}

}  // namespace
}  // namespace ingot::cuda
