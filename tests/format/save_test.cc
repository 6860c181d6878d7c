#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <utility>

#include "base/file.h"
#include "support/support.h"

namespace ingot::test {
namespace {

/// The parameter says whether an engine is saved, or a calibration cache.
class InterruptedSave : public testing::TestWithParam<bool> {
 protected:
  static std::function<void(const std::string&)> saver(int64_t count) {
    Graph graph;
    graph.output("y", matmul(graph.input("x", {1, count}), random_tensor({count, 2}, 1)));
    if (GetParam()) return [engine = Engine(graph)](const std::string& path) { engine.save(path); };
    std::optional<TensorMap> batch = random_inputs(graph);
    const Calibration calibration =
        Calibration::measure(graph, {[&] { return std::exchange(batch, std::nullopt); }}, {.threads = 1});
    return [calibration](const std::string& path) { calibration.save(path); };
  }

  void SetUp() override {
    saver(4)(path);
    old_contents = read_file(path).text();
    getrlimit(RLIMIT_FSIZE, &usual);
  }

  /// A write past the limit raises SIGXFSZ, and fails as on a full disk.
  void save_with_little_room(void (*on_signal)(int)) {
    const auto save_large = saver(10'000);
    const rlimit tight{20'000, usual.rlim_max};
    std::signal(SIGXFSZ, on_signal);
    setrlimit(RLIMIT_FSIZE, &tight);
    const std::unique_ptr<rlimit, void (*)(rlimit*)> restorer(&usual, [](rlimit* limit) {
      setrlimit(RLIMIT_FSIZE, limit);
      std::signal(SIGXFSZ, SIG_DFL);
    });
    save_large(path);
  }

  TemporaryFolder folder;
  const std::string path = folder.path("saved");
  std::string old_contents;
  rlimit usual{};
};

TEST_P(InterruptedSave, ByAFullDiskLeavesTheOldFileAndNoOther) {
  EXPECT_TRUE(fails_with([&] { save_with_little_room(SIG_IGN); }, "saved: cannot write"));
  EXPECT_EQ(read_file(path).text(), old_contents);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_P(InterruptedSave, ByAKillLeavesTheOldFile) {
  EXPECT_EXIT(save_with_little_room([](int) { raise(SIGKILL); }), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_file(path).text(), old_contents);
}

INSTANTIATE_TEST_SUITE_P(EngineOrCache, InterruptedSave, testing::Bool());

TEST(Save, GoesThroughALinkAndTakesTheLongestName) {
  const TemporaryFolder folder;
  const std::string target = folder.write(std::string(255, 'a'), "old");
  std::filesystem::create_symlink(target, folder.path("link"));
  write_file(folder.path("link"), std::as_bytes(std::span(std::string_view("new"))));
  EXPECT_TRUE(std::filesystem::is_symlink(folder.path("link")));
  EXPECT_EQ(read_file(target).text(), "new");
}

}  // namespace
}  // namespace ingot::test
