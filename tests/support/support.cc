#include "support/support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "graph/graph.h"

namespace ingot::test {

Tensor random_tensor(const Shape& shape, unsigned seed, DType dtype, double scale) {
  Tensor result(dtype, shape);
  uint64_t state = seed;
  visit_dtype(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < result.size(); ++i) {
      uint64_t bits = state += 0x9e3779b97f4a7c15;  // SplitMix64
      bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
      bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
      T& element = static_cast<T*>(result.data())[i];
      if constexpr (std::is_same_v<T, bool>) {
        element = bits >> 63;
      } else if constexpr (!std::is_integral_v<T>) {
        element = convert<T>((static_cast<double>(bits >> 11) * 0x1p-52 - 1) * scale);
      } else if constexpr (sizeof(T) < 4) {
        element = static_cast<T>(bits >> 40);
      } else {
        element = static_cast<T>((bits >> 40) % 201 - (std::is_signed_v<T> ? 100 : 0));
      }
    }
  });
  return result;
}

TensorMap random_inputs(const Graph& graph, int64_t free_size, unsigned seed) {
  TensorMap inputs;
  for (const Value& input : graph.inputs()) {
    Shape shape = input.shape();
    std::replace(shape.begin(), shape.end(), kFree, free_size);
    inputs[input.name()] = random_tensor(shape, 7919 * seed++, input.dtype());
  }
  return inputs;
}

testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance) {
  if (!got || got.dtype() != want.dtype() || got.shape() != want.shape()) {
    return testing::AssertionFailure() << "got " << to_string(TensorType{got.dtype(), got.shape()}) << ", wanted "
                                       << to_string(TensorType{want.dtype(), want.shape()});
  }
  const CountedVector<double> a = to_doubles(got);
  const CountedVector<double> b = to_doubles(want);
  double largest = 0;
  for (const double value : b) largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  const double limit = is_float(want.dtype()) ? tolerance * largest : tolerance;
  size_t wrong = 0;
  size_t first = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i])) || std::abs(a[i] - b[i]) <= limit) continue;
    if (wrong++ == 0) first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} of {} elements are off by more than {:g}; element {} is {}, not {}", wrong, to_string(want.shape()),
             limit, first, a[first], b[first]);
}

TensorMap reference_outputs(const Graph& graph, const TensorMap& inputs) {
  std::vector<Tensor> ordered;
  for (const Value& input : graph.inputs()) ordered.push_back(inputs.at(input.name()));
  const std::vector<Tensor> results = interpret(graph, ordered);
  TensorMap outputs;
  for (const Value& output : graph.outputs()) outputs.emplace(output.name(), results[outputs.size()]);
  return outputs;
}

testing::AssertionResult fails_with(const std::function<void()>& work, const std::string& text) {
  try {
    work();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

std::string shared_data(const std::string& relative_path) {
  const char* root = std::getenv("INGOT_TEST_DATA");
  const std::string path = std::string(root ? root : "../shared") + "/" + relative_path;
  return std::filesystem::exists(path) ? path : "";
}

TemporaryFolder::TemporaryFolder() : root_(std::filesystem::temp_directory_path() / "ingot-XXXXXX") {
  INGOT_CHECK(mkdtemp(root_.data()), io, "cannot make {}", root_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view contents) const {
  write_file(path(name), std::as_bytes(std::span(contents)));
  return path(name);
}

}  // namespace ingot::test
