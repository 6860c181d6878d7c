#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "support/support.h"

namespace ingot::test {
namespace {

class InterruptedSave : public testing::Test {
 protected:
  static Engine adding(int64_t count) {
    Graph graph;
    graph.output("y", graph.input("x", {count}) + random_tensor({count}, 1));
    return Engine(graph);
  }

  void SetUp() override {
    adding(4).save(path);
    old_contents = map_file(path).text();
    getrlimit(RLIMIT_FSIZE, &usual);
  }

  /// A write past the limit raises SIGXFSZ, and fails as on a full disk.
  void save_with_little_room(void (*on_signal)(int)) {
    const Engine large = adding(10'000);
    const rlimit tight{20'000, usual.rlim_max};
    std::signal(SIGXFSZ, on_signal);
    setrlimit(RLIMIT_FSIZE, &tight);
    const std::unique_ptr<rlimit, void (*)(rlimit*)> restorer(&usual, [](rlimit* limit) {
      setrlimit(RLIMIT_FSIZE, limit);
      std::signal(SIGXFSZ, SIG_DFL);
    });
    large.save(path);
  }

  TemporaryFolder folder;
  const std::string path = folder.path("model.ingot");
  std::string old_contents;
  rlimit usual{};
};

TEST_F(InterruptedSave, ByAFullDiskLeavesTheOldFileAndNoOther) {
  EXPECT_TRUE(fails_with([&] { save_with_little_room(SIG_IGN); }, "model.ingot: cannot write"));
  EXPECT_EQ(map_file(path).text(), old_contents);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(InterruptedSave, ByAKillLeavesTheOldFile) {
  EXPECT_EXIT(save_with_little_room([](int) { raise(SIGKILL); }), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(map_file(path).text(), old_contents);
}

}  // namespace
}  // namespace ingot::test
