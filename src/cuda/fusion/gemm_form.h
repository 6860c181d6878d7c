// A convolution or matrix product as the matrix kernels see it, and its weights as they read them.
#pragma once

#include <optional>

#include "cuda/kernels/params.h"
#include "cuda/program.h"

namespace ingot::cuda {

/// See `RepackParams`.
struct RepackForm {
  Shape shape;  ///< [images, rows, columns, depth].
  int height = 1, width = 1;
  int taps = 0;  ///< Kernel rows folded into a pixel; 0 if pixels keep their channels.
  int stride = 1, dilation = 1, top = 0, left = 0;
  float fill = 0;

  bool operator==(const RepackForm&) const = default;
};

/// A norm before a dense layer, whose weights take in what they can of it.
struct FoldedNorm {
  Tensor scale;          ///< For each row of the weights, or none.
  bool centres = false;  ///< Each column of the weights then adds up to 0, so that a row's mean has no effect.
  /// Set if the layer reads the norm's input, and divides by each row's spread itself.
  std::optional<double> epsilon = {};

  /// For kernels/row_norm.cuh.
  int kind() const { return !epsilon ? 0 : centres ? 1 : 2; }
};

struct GemmForm {
  DType element = DType::float32;  ///< Of the activations. Integer weights are int8.
  int images = 1;
  Pair input = {1, 1}, output = {1, 1}, kernel = {1, 1}, stride = {1, 1}, pad, dilation = {1, 1};
  /// Narrow groups are merged, with zeros between their weights; these count the merged ones.
  int groups = 1, group_channels = 0, group_columns = 0;
  int block_bytes = 128;
  /// The neighbouring columns that the order of the packed weights gives to one thread: 2, 8 or 16.
  int lane_columns = 8;
  /// Integer weights less their zero point may not fit int8. They are then split into a sum of this many parts.
  int parts = 1;
  /// Or, for a kernel that can take it out of the sums again, they are stored whole with this added.
  int weight_offset = 0;
  /// With a second factor that is not constant: that many products, each with `input.x / batches` rows.
  int batches = 0;

  /// The kernels pad with zeros, so with another zero point they add `border_corrections` to their sums.
  bool corrects_border = false;

  /// What must be done to the activations first, whatever their storage.
  std::optional<RepackForm> repack;
  /// Set if the input is a volume. The other sizes are then those of the images that it stands for.
  std::optional<Stack> stack;
  /// For few channels, a "pixel" is a whole row of the kernel. Pixels then overlap, and are this many elements apart.
  int folded_pitch = 0;
  /// Elements between the packed weights of neighbouring kernel rows and columns.
  Pair tap_offsets;

  /// A first layer counts too, once its windows have been folded into pixels.
  bool is_pointwise() const {
    return kernel.y * kernel.x * stride.y * stride.x * groups == 1 && pad.y == 0 && pad.x == 0 && input.y == output.y &&
           input.x == output.x;
  }
  int element_bytes() const { return static_cast<int>(size_of(element)); }
  int tap_bytes() const { return (group_channels * element_bytes() + block_bytes - 1) / block_bytes * block_bytes; }
  int depth_bytes() const { return parts * kernel.y * kernel.x * tap_bytes(); }
  int group_b_rows() const { return (group_columns + 31) / 32 * 32; }
};

inline Pair pair_of(const Shape& values) { return {static_cast<int>(values[0]), static_cast<int>(values[1])}; }

inline bool is_convolution(const Layer& layer) {
  return layer.is<work::Product>() && layer.get<work::Product>().is_convolution();
}
inline bool is_float_matmul(const Layer& layer) {
  const auto* product = layer.as<work::Product>();
  return product && product->is_matrices() && !product->integer;
}
/// Of a convolution or a pool.
inline const Window& window_of(const Layer& layer) {
  return layer.is<work::Pool>() ? layer.get<work::Pool>().window : layer.get<work::Product>().window;
}

/// Whether the layer runs on the matrix kernels.
bool is_matrix_product(const Schedule& schedule, const Layer& layer);
/// Whether the layer runs on the window kernel.
bool is_depthwise(const Schedule& schedule, const Layer& layer);
/// The same, but not for a volume.
bool is_planar_depthwise(const Schedule& schedule, const Layer& layer);

/// `may_fold`: see `folded_pitch`.
GemmForm gemm_form(const Schedule& schedule, const Layer& layer, DType element, bool may_fold = true);
Border border_of(const Window& window, int axis);

Stack stack_of(const work::Slices& slices, int slice_bytes = 0);
/// For an input that is still a volume, with blocks that stay inside one slice. Only a patch can take blocks of 16
/// bytes.
GemmForm with_stack(GemmForm form, const Stack& stack);
/// With the weights in one part. Nothing if they have several zero points, and so no common offset.
std::optional<GemmForm> with_whole_weights(GemmForm form, const Schedule& schedule, const Layer& layer);

/// In bytes.
struct ActivationStrides {
  int64_t pixel = 0, row = 0, image = 0;
};

/// For the first factor, whose own rows are `pitch` elements apart.
ActivationStrides activation_strides(const GemmForm& form, const Slot& stored, int64_t pitch);

// For the copy engine, with boxes that are one block wide.

/// The caller says which pixels make a box.
TensorMapSpec pixels_map(const GemmForm& form, const Address& address, const ActivationStrides& strides);
TensorMapSpec weights_map(const GemmForm& form, const Address& address, int box_rows);

/// The activations' zero point; 0 for floats.
int input_zero_point(const Schedule& schedule, const Layer& layer);

/// A unit's gates are neighbouring columns. A GRU's fourth is spare.
inline int unit_columns(const Recurrence& r) { return r.gates() == 1 ? 1 : 4; }

/// [groups * group_b_rows, depth_bytes], with the rows in the order of `WarpTile`.
Constant packed_weights(const Schedule& schedule, const Layer& layer, const GemmForm& form, bool round_to_tf32,
                        const FoldedNorm& norm = {});
/// The same for a recurrence, with a group for each direction and `unit_columns` for each unit.
Constant turn_weights(const Tensor& weights, const Recurrence& r, const GemmForm& form, bool round_to_tf32);
/// Of an 8-bit dense layer, as the first operand of wgmma: [groups of 64 columns, chunks of the depth, 64, 16]. A
/// thread's two rows of that operand are neighbouring columns.
Constant strip_weights(const Schedule& schedule, const Layer& layer);
/// Float32 [taps, channels]. Integers are less their zero point, in the low half of an int32 for even channels and the
/// high half for odd ones; and one more row has their `zero_point_correction`.
Constant depthwise_weights(const Schedule& schedule, const Layer& layer);
/// Int32 [columns]: what the activations' zero point adds to each sum, negated.
Tensor zero_point_correction(const Schedule& schedule, const Layer& layer, ConstantCache& cache);
/// Int32 [kinds of row, kinds of column, columns rounded up to 8], for the kinds of `border_of`: what padding with the
/// zero point would add to each sum.
Constant border_corrections(const Schedule& schedule, const Layer& layer);

}  // namespace ingot::cuda
