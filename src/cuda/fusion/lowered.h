// A schedule with what the GPU's own rewrites have decided, and those rewrites in order.
#pragma once

#include <map>
#include <optional>

#include "cuda/fusion/patch_form.h"
#include "cuda/program.h"
#include "ops/window.h"

namespace ingot::cuda {

struct FusedPool {
  Window window;
  bool is_max = true;
};

/// Small dense layers, each of which reads the one before.
struct Chain {
  /// Part of the first one's input: a slot, or the rows of it that `indices` names.
  struct Piece {
    int data = -1, indices = -1;
  };
  std::vector<Layer> links;
  std::vector<Piece> pieces;
};

/// A convolution that reads one pixel for each of its own, and the depthwise one after it.
struct PointwiseDepthwise {
  Layer pointwise, depthwise;
  GemmForm form;  ///< Of the first.
};

/// What a layer does beyond its operator and epilogue.
struct Note {
  /// DenseChain, whose inputs are all that this reads.
  std::optional<Chain> chain;
  /// Depthwise Conv: computes both of these. What the first reads is in `inputs[kPrologueInputs...]`.
  std::optional<PointwiseDepthwise> pair;
  /// Conv: pools its results.
  std::optional<FusedPool> pool;
  /// Conv and MatMul: runs as this matrix product.
  std::optional<GemmForm> gemm;
  /// Conv: may run on the patch kernel, and must if that reads from a source.
  std::optional<PatchForm> patch;
  /// Conv on the patch kernel: computes this layer for input 0. What that reads is in `inputs[kPrologueInputs...]`.
  std::optional<Layer> depthwise;
  /// Conv on the patch kernel: computes this first convolution for input 0. The prologue is then that one's input.
  std::optional<Layer> stem;
  /// Reduce and Conv: takes this expression of `inputs[kPrologueInputs...]`, of shape `source_shape`, for input 0.
  Expression prologue;
  /// Repack, which is a layer with no operator: its expression has this shape, and its output that form.
  Shape source_shape;
  std::optional<RepackForm> repack;
  /// The kernel sees stored axis `axes[i]` of these slots as its axis i.
  std::map<int, Shape> axes;

  static constexpr size_t kPrologueInputs = 4;
  /// For kernels/pool.cuh.
  int pool_kind() const { return !pool ? 0 : pool->is_max ? 1 : 2; }
};

struct Lowered {
  Schedule schedule;
  std::map<int, Note> notes;  ///< By the layer's first output.
  OverflowWatch watch;
  std::map<int, int64_t> pitches;  ///< Slots whose rows are padded.

  const Note& note(const Layer& layer) const;
  int add_slot(Slot slot);
  /// Makes `layer` compute its first input itself, as the expression of `map`, whose result has `shape`.
  void give_prologue(Layer& layer, const Layer& map, const Shape& shape);
  /// Drops the layers whose results nothing needs.
  void remove_unused_layers();
};

/// Whether the layer is to compute in FP16: the plan asks for it, and the layer is not pinned.
bool computes_in_fp16(const Layer& layer, const PlanOptions& options);
/// Finds the layers that another could absorb, in a schedule whose slots keep their readers and writers.
class PrivateWriters {
 public:
  PrivateWriters(const Lowered& lowered, const PlanOptions& options)
      : schedule_(lowered.schedule), options_(options), writers_(schedule_.private_writers()) {}

  /// The layer that writes `slot`, if only `reader` needs it and both have one precision; else null.
  const Layer* of(int slot, const Layer& reader) const;

 private:
  const Schedule& schedule_;
  const PlanOptions& options_;
  std::vector<int> writers_;
};

/// Whether all that a convolution's epilogue reads is constant, and the same for every pixel.
bool has_only_channel_operands(const Schedule& schedule, const Layer& layer);
/// Whether the layer's kernel takes rows with gaps between them.
bool takes_pitch(const Layer& layer);

/// Pools into the convolutions before them, expressions into reductions, and transposes into attention.
void fuse_neighbours(Lowered& lowered, const PlanOptions& options);
/// Stores tensors in FP16 where that is safe.
void choose_storage(Lowered& lowered, const PlanOptions& options);
/// Joins small dense layers, with the embeddings that they start from.
void fuse_dense_chains(Lowered& lowered, const PlanOptions& options);
/// Gives each matrix product its form, and inputs that it can read.
void prepare_products(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache);
/// Joins prepared pointwise convolutions to the depthwise ones after them, where launches cost more than arithmetic.
void pair_pointwise_with_depthwise(Lowered& lowered, const ProgramOptions& options);

}  // namespace ingot::cuda
