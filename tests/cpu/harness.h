// Runs graphs on the CPU backend directly, for every instruction set that this machine has.
#pragma once

#include "cpu/segment.h"
#include "cpu/steps/winograd.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {

/// Each instruction set on one thread with large caches, and on three with caches so small that all blocking happens.
std::vector<cpu::Target> cpu_targets();

/// Inputs and outputs lie against pages that fault, at their ends or else at their starts.
std::vector<Tensor> run_guarded(const std::shared_ptr<const cpu::CpuSegment>& segment,
                                const std::vector<Tensor>& inputs, const std::vector<Tensor>& like_outputs,
                                bool guard_ends);

struct Expected {
  std::string kernel;  ///< Part of the name of some layer's kernel.
  double tolerance = 0;
  std::vector<Tensor> inputs = {};  ///< Random if empty.
  std::function<void(cpu::CpuSegment&, const cpu::Target&)> adjust = {};
  bool allows_reference = kernel == "reference";
  Precision precision = Precision::fp32;  ///< BF16 leaves out the targets that lack it.
};

/// Makes `result` an output of its graph, and compares all outputs with the reference on all targets.
testing::AssertionResult runs_right(const Value& result, const Expected& expected);

/// For `adjust`: replaces the step of the first layer, whatever the cost model chose.
std::function<void(cpu::CpuSegment&, const cpu::Target&)> forced_winograd(const cpu::WinogradPlan& plan);

/// Sums of a few hundred products in float32.
inline constexpr double kSumTolerance = 2e-6;

/// Rows, depths and columns that leave each kind of remainder of AMX's tiles of 16 by 32 by 16, taken two by two.
inline constexpr int64_t kMatrixUnitShapes[][3] = {{4, 530, 64},  {16, 96, 41}, {17, 161, 32},
                                                   {32, 26, 100}, {45, 290, 9}, {83, 64, 80}};

/// A constant of random values in the graph of `beside`.
Value random_constant(const Value& beside, const Shape& shape, DType dtype = DType::float32, double scale = 1);
/// The input of a new graph.
inline Value new_input(const Shape& shape, DType dtype = DType::float32) { return Graph().input("x", shape, dtype); }

inline Value with_residual(const Value& y) { return y + y.graph().input("residual", y.shape()); }

/// A convolution of a channels-last input, so that the kernel itself touches the caller's memory.
struct ConvCase {
  Shape input;  ///< [batch, height, width, channels].
  int64_t outputs;
  Ints kernel = {1, 1};
  Ints strides = {1, 1};
  Ints pads = {0, 0, 0, 0};
  Ints dilations = {1, 1};
  int64_t groups = 1;

  Shape weight_shape() const { return {outputs, input[3] / groups, kernel[0], kernel[1]}; }
  Attributes attributes() const {
    return {{"strides", strides}, {"pads", pads}, {"dilations", dilations}, {"groups", groups}};
  }
  std::string text() const {
    return to_string(input) + " " + to_string(weight_shape()) + " " + to_string(attributes());
  }
  /// With random weights and bias. The result is channels first.
  Value build() const;
};
/// With borders that are multiplied apart, and windows that Winograd's method does not take.
inline const ConvCase kPaddedPictures[] = {{{2, 7, 7, 64}, 64, {3, 2}, {1, 1}, {1, 1, 1, 1}},
                                           {{1, 14, 13, 96}, 130, {3, 3}, {2, 2}, {1, 1, 1, 1}},
                                           {{1, 15, 14, 128}, 128, {2, 3}, {1, 1}, {0, 2, 3, 2}, {3, 2}, 2}};
inline Value channels_first(const Value& x) { return transpose(x, {0, 3, 1, 2}); }
inline Value channels_last(const Value& x) { return transpose(x, {0, 2, 3, 1}); }

}  // namespace ingot::test
