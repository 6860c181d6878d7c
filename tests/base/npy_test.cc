#include "support/support.h"

namespace ingot::test {
namespace {

using namespace std::string_literals;

std::string npy_file(const std::string& header, const std::string& elements) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

TEST(Npy, EveryTypeAndRankComesBack) {
  const TemporaryFolder folder;
  for (int code = 0; code <= static_cast<int>(DType::boolean); ++code) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{2, 3, 4}}) {
      const Tensor tensor = random_tensor(shape, code, static_cast<DType>(code));
      write_npy(folder.path("a.npy"), tensor);
      EXPECT_TRUE(is_close(read_npy(folder.path("a.npy"), tensor.dtype()), tensor));
    }
  }
}

TEST(Npy, ReadsFortranOrderBigEndianAndAnyOrderOfKeys) {
  const TemporaryFolder folder;
  const std::string file =
      npy_file("{\"shape\":(2L,3L),'fortran_order':True,'descr':'>i2'}", "\0\1\0\4\0\2\0\5\0\3\1\0"s);
  EXPECT_TRUE(is_close(read_npy(folder.write("a.npy", file)), Tensor::of<int16_t>({2, 3}, {1, 2, 3, 4, 5, 256})));
}

TEST(Npy, ConvertsOnlyWhatFits) {
  const TemporaryFolder folder;
  const std::string path = folder.path("a.npy");
  write_npy(path, Tensor::of<int64_t>({2}, {-1, INT32_MAX}));
  EXPECT_TRUE(is_close(read_npy(path, DType::int32), Tensor::of<int32_t>({2}, {-1, INT32_MAX})));
  EXPECT_TRUE(fails_with([&] { read_npy(path, DType::uint32); }, "element 0 is -1"));
  EXPECT_TRUE(fails_with([&] { read_npy(path, DType::float32); }, "holds int64, but float32 is needed"));
  write_npy(path, Tensor::of<int64_t>({1}, {int64_t{1} << 32}));
  EXPECT_TRUE(fails_with([&] { read_npy(path, DType::int32); }, "does not fit int32"));
}

TEST(Npy, RefusesEveryTruncationAndImpossibleShapes) {
  const TemporaryFolder folder;
  const auto with_shape = [](const std::string& sizes) {
    return npy_file("{'descr': '|u1', 'fortran_order': False, 'shape': (" + sizes + "), }\n", "abc");
  };
  const auto refused = [&](const std::string& file) {
    return fails_with([&] { read_npy(folder.write("a.npy", file)); }, "a.npy: ");
  };
  const std::string whole = with_shape("3,");
  EXPECT_EQ(read_npy(folder.write("a.npy", whole)).size(), 3);
  for (size_t length = 0; length < whole.size(); ++length) EXPECT_TRUE(refused(whole.substr(0, length))) << length;
  for (const char* sizes : {"2,", "-1,", "x", "4294967296, 4294967296", "99999999999999999999,", "4000000000,"}) {
    EXPECT_TRUE(refused(with_shape(sizes))) << sizes;
  }
}

}  // namespace
}  // namespace ingot::test
