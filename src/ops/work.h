// What a node asks of a kernel, with every attribute and parameter resolved to numbers. Backends see only these.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "ingot/ops.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/fourier.h"
#include "ops/recurrent.h"
#include "ops/resize.h"
#include "ops/slice.h"
#include "ops/window.h"

namespace ingot {
namespace work {

/// Nothing but the layer's expression.
struct Map {};

/// One elementwise function of the inputs, on types that expressions do not hold.
struct Arithmetic {
  Function function = Function::add;
  double alpha = 0, beta = 0;
};

/// The window along the depth of a volume. See plan/stacks.h.
struct Slices {
  int64_t inputs = 1, outputs = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
};

/// (x, weights, bias?), or if `integer`, (x, weights, x_zero?, weights_zero?).
struct Product {
  enum class Kind : uint8_t { matrices, convolution, transposed_convolution };
  Kind kind = Kind::matrices;
  bool integer = false;
  /// Every input but the first is a constant; and for matrices, the second has two axes.
  bool constant_weights = false;
  bool channels_last = false;
  Window window = {};  ///< Unless it multiplies matrices.
  Slices slices = {};  ///< If a backend has given it the volume that its images are made of.

  bool is_matrices() const { return kind == Kind::matrices; }
  bool is_convolution() const { return kind == Kind::convolution; }
  bool is_planar() const { return channels_last && window.input.size() == 2; }
};

struct Pool {
  Window window;
  bool is_max = true;
  bool counts_padding = false;
  bool channels_last = false;

  bool is_planar() const { return channels_last && window.input.size() == 2; }
};

/// Of each window's first maximum, among all the elements of an input whose channels are first.
struct PoolIndices {
  Window window;
};

/// (x, codes, scales, zero points): a product with weights of a few bits, in blocks along the depth.
struct PackedProduct {
  int64_t bits = 4, block = 32;
};

/// (x, regions, batch indices), averaged. Layout puts the channels of x and of the result last.
struct Regions {
  double scale = 1;
  int64_t samples = 0;  ///< Along each side of a bin; 0 means about one per pixel.
  bool aligned = true;

  static constexpr int64_t kMostSamples = 4096;
};

/// (x, positions)
struct Sample {
  enum class Padding : uint8_t { zeros, border, reflection };

  Interpolation mode = Interpolation::linear;
  Padding padding = Padding::zeros;
  bool aligned = false;  ///< A reflection is about the middles of the outermost pixels, not their edges.
};

struct Reduce {
  Reduction kind = Reduction::sum;
  std::vector<bool> reduced;  ///< By axis.
};

struct Softmax {
  int axis = 0;
  bool log = false;
};

/// Over all axes from `axis` on.
struct Norm {
  int axis = 0;
  double epsilon = 0;
  bool centres = true;  ///< False for the root mean square.
};

/// Over each sample's groups of channels. Layout leaves it only on tensors whose channels are last.
struct GroupNorm {
  int64_t groups = 1;
  double epsilon = 0;
};

/// Some elements of a dense tensor.
struct Part {
  Shape shape, strides;
  int64_t offset = 0;
};

/// (queries, keys, values, bias?), to which a backend may add the bias's `KeySpans`.
struct Attention {
  static constexpr int kResult = 3;
  static constexpr int kBias = 3, kSpans = 4;

  double scale = 1;
  bool zero_nan = false;
  double hides_from = 0;
  /// For the first three inputs and the result, unless it is the whole tensor as that is stored.
  std::array<std::optional<Part>, 4> parts = {};
};

struct Reshape {};
struct Expand {};

struct Transpose {
  Shape permutation;
};

struct Slice {
  SliceRanges ranges;
};

struct Concat {
  int axis = 0;
};

/// (x, pads, value?)
struct Pad {
  enum class Mode : uint8_t { constant, reflect, edge, wrap };
  Mode mode = Mode::constant;
  Ints pads;  ///< Before each axis, then after each.

  /// For each place along an axis of the result, the input's place that it holds, or -1 for the value.
  CountedVector<int64_t> sources(size_t axis, int64_t size) const;
};

struct Resize {
  std::shared_ptr<const std::vector<ResizeAxis>> tables;
  bool nearest = false;
  std::optional<double> extrapolation;  ///< Set if samples may lie outside the input.
};

/// What one index picks: a whole slice along `axis`, one element along it, or with a tuple, a slice from `axis` on.
enum class Picks : uint8_t { slices, elements, tuples };

/// (x, indices)
struct Gather {
  Picks picks = Picks::slices;
  int axis = 0;
};

/// (x, indices, updates)
struct Scatter {
  Picks picks = Picks::elements;
  int axis = 0;
  std::optional<Reduction> merge;  ///< Nothing if an update replaces the element.
};

/// The best elements along an axis. The last result is their indices.
struct Select {
  int axis = 0;
  bool largest = true;
  bool gives_values = false;  ///< As its first result. NaN is then the largest; otherwise it always wins.
  bool last = false;          ///< Of equals.
};

struct RunningSum {
  int axis = 0;
  bool exclusive = false, reverse = false;
};

struct Partition {};

/// (boxes, scores, most boxes, most overlap, least score)
struct Suppress {
  bool centred = false;
};

/// Drawn anew on every run.
struct Noise {
  bool uniform = false;
};

/// A user's operator that can queue itself on a CUDA stream.
struct Custom {};

/// No kernel knows it.
struct Reference {};

// The rest come from backends' fusions.

/// (weights, table, indices, table, indices...): the gathered rows, side by side, times the weights.
struct Embedding {};

/// The layer's `parts`, each of which reads the one before.
struct Chain {};

/// Dense layers and norms, each of which reads the one before. The first output is the last one's result.
struct Strip {};

/// (table, indices, table, indices...): the gathered rows, side by side.
struct Lookups {};

/// (bias): which keys it hides from each block of queries.
struct KeySpans {};

/// (x): what a norm multiplies each row by and, if there is a second result, what it adds then.
struct RowMoments {
  Norm norm;
};

/// (x, weights): the sum of the weights by the softmax of each row. The result has the axes of x in this order.
struct Expectation {
  Shape order;
};

/// (x): maximum pools that keep the size, each of the one before. All are results.
struct PoolCascade {
  std::vector<Window> windows;
};

}  // namespace work

struct Work {
  std::variant<work::Map, work::Arithmetic, work::Product, work::Pool, work::PoolIndices, work::PackedProduct,
               work::Regions, work::Sample, work::Reduce, work::Softmax, work::Norm, work::GroupNorm, work::Attention,
               Recurrence, Fourier, work::Reshape, work::Expand, work::Transpose, work::Slice, work::Concat, work::Pad,
               work::Resize, work::Gather, work::Scatter, work::Select, work::RunningSum, work::Partition,
               work::Suppress, work::Noise, Detection, work::Custom, work::Reference, work::Embedding, work::Chain,
               work::Strip, work::Lookups, work::KeySpans, work::RowMoments, work::Expectation, work::PoolCascade>
      kind;
  double flops = 0;  ///< Of its products.
};

}  // namespace ingot
