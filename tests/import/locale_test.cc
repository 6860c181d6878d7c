// A program that uses the library may have set any locale. Turkish has a decimal comma, and its lower-case I is no i.
#include <clocale>
#include <cstdlib>

#include "base/file.h"
#include "support/support.h"

namespace ingot::test {
namespace {

class TurkishLocale : public testing::Test {
 protected:
  void SetUp() override {
    if (std::system(("localedef -i tr_TR -f ISO-8859-9 '" + folder.path("custom") + "'").c_str()) != 0) {
      GTEST_SKIP() << "needs the package 'locales'";
    }
    setenv("LOCPATH", folder.path().c_str(), 1);
    ASSERT_TRUE(std::setlocale(LC_ALL, "custom"));
    ASSERT_STREQ(std::localeconv()->decimal_point, ",");
  }
  void TearDown() override {
    std::setlocale(LC_ALL, "C");
    unsetenv("LOCPATH");
  }

  TemporaryFolder folder;
};

TEST_F(TurkishLocale, ChangesNothingThatIsReadOrWritten) {
  const Graph graph = import_model(folder.write("NET.PROTOTXT", R"(
      input: "x" input_shape { dim: 1 }
      layer { name: "y" type: "Power" bottom: "x" top: "y" power_param { scale: 1.5 shift: 2.5e-1 } })"));
  EXPECT_EQ(reference_outputs(graph, {{"x", Tensor::of<float>({1}, {2})}}).at("y").values<float>()[0], 3.25F);
  EXPECT_EQ(parse_precision("INT8"), Precision::int8);

  const std::string cache = "tests/format/format1/fp32.calibration";
  const Calibration calibration = Calibration::load(cache);
  EXPECT_EQ(copy_bytes(calibration.serialize()).text(), read_file(cache).text());
  EXPECT_TRUE(calibration.matches(Engine::load("tests/format/format1/fp32.ingot").graph()));
}

}  // namespace
}  // namespace ingot::test
