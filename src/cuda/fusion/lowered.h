// A schedule with what the GPU's own rewrites have decided, and those rewrites in order.
#pragma once

#include <map>
#include <optional>

#include "cuda/fusion/patch_form.h"
#include "cuda/program.h"
#include "ops/window.h"

namespace ingot::cuda {

/// Part of the input of a `work::Chain`: a slot, or the rows of it that `indices` names.
struct ChainPiece {
  int data = -1, indices = -1;
};

/// A convolution that reads one pixel for each of its own, and the depthwise one after it.
struct PointwiseDepthwise {
  Layer pointwise, depthwise;
  GemmForm form;  ///< Of the first.
};

/// Two dense layers or pointwise convolutions, of which the second reads the first.
struct Tandem {
  struct Part {
    Layer layer;
    GemmForm form;
    FoldedNorm norm;
  } first, second;
  /// A third whose result is one of the first's operands, as the projection of a residual is.
  std::optional<Part> side = {};
  int side_operand = -1;

  /// The first one's columns are taken this many at a time.
  static constexpr int kPassColumns = 64;
  /// For the weights, with the same to spare as a patch has.
  int64_t shared_bytes() const {
    const int depths = first.form.group_channels + second.form.group_b_rows() + (side ? side->form.group_channels : 0);
    return int64_t{first.form.group_columns} * depths * first.form.element_bytes() + 2048;
  }
};

/// The layers of a `work::Strip`. Each reads at one end of shared memory, and writes at the other. A product's last
/// halves may lie over what it reads.
struct Strip {
  struct Part {
    Layer layer;
    Expression codes;  ///< See `Note`.
    int64_t read_bytes = 0, written_bytes = 0;
  };
  std::vector<Part> parts;
  int64_t shared_bytes = 0;  ///< Without the ring of weights.

  /// With its barriers. A shorter one would not cover the cache's latency.
  static constexpr int64_t kLeastRingBytes = 41 << 10;
};

/// An operand as the moves before it would give it.
struct OperandView {
  work::Part part;
  /// If not 0, each two runs of this many columns, a and b, are read as -b and a, as for rotary embeddings.
  int64_t turn = 0;
};

/// The slices along `axis` that indices may name. Those past the data's own are zeros.
struct Bag {
  int axis = 0;
  int64_t slices = 0;
};

/// What a layer does beyond its operator and epilogue.
struct Note {
  /// Chain: what its first part reads, side by side.
  std::vector<ChainPiece> pieces;
  /// Lookups: for each table, the column of its indices' tensor that it reads; -1 for all of that.
  std::vector<int64_t> index_columns;
  /// Depthwise Conv: computes both of these. What the first reads is in `inputs[kPrologueInputs...]`.
  std::optional<PointwiseDepthwise> pair;
  /// Conv: pools its results.
  std::optional<work::Pool> pool;
  /// Conv and MatMul: runs as this matrix product.
  std::optional<GemmForm> gemm;
  /// MatMul: what it does of a norm before it.
  FoldedNorm norm;
  /// MatMul: none, or for each row of its first factor, the row of the result and operands that goes with it.
  Tensor row_places;
  /// Conv: may run on the patch kernel, and must if that reads from a source.
  std::optional<PatchForm> patch;
  /// Conv on the patch kernel: computes this layer for input 0. What that reads is in `inputs[kPrologueInputs...]`.
  std::optional<Layer> depthwise;
  /// Conv on the patch kernel: computes this first convolution for input 0. The prologue is then that one's input.
  std::optional<Layer> stem;
  /// Conv on the patch kernel: input 0 is `inputs[kPrologueInputs...]` side by side. Each pixel of one is repeated
  /// 2^shift times.
  std::vector<Pair> piece_shifts;
  /// Conv on the patch kernel: has the second output of `sum_before_group_norms`.
  bool sums = false;
  /// Conv and MatMul: computes both of these. What they read is in `inputs[kPrologueInputs...]` and the operands.
  std::optional<Tandem> tandem;
  std::optional<Strip> strip;
  /// MatMul: its two factors are in `inputs[kPrologueInputs...]`. It does what these Repacks would do to them.
  std::vector<std::optional<Layer>> repacks;
  /// Sample: computes this Map for input 1. What that reads is in `inputs[kPrologueInputs...]`.
  std::optional<Layer> positions;
  /// Reduce and Conv: takes this expression of `inputs[kPrologueInputs...]`, of shape `source_shape`, for input 0.
  Expression prologue;
  /// Reduce: its prologue is a Gather of these, with the data and the indices as its operands.
  std::optional<Bag> bag;
  /// Norm: what becomes of its result in a second output.
  Expression codes;
  /// Repack, which is a Map: its expression has this shape, and its output that form.
  Shape source_shape;
  std::optional<RepackForm> repack;
  /// The kernel sees stored axis `axes[i]` of these slots as its axis i.
  std::map<int, Shape> axes;
  /// Map: by their position, the operands that it does not read as they are.
  std::map<int, OperandView> views;

  static constexpr size_t kPrologueInputs = 4;
  /// For kernels/pool.cuh.
  int pool_kind() const { return !pool ? 0 : pool->is_max ? 1 : 2; }
};

/// In bytes, as `MemoryRules` has it.
inline constexpr size_t kViewAlignment = 16;

/// Rows of so few columns are read or written as well with any stride.
inline constexpr int64_t kFewColumns = 4;

struct Lowered {
  Schedule schedule;
  std::map<int, Note> notes;  ///< By the layer's first output.
  OverflowWatch watch;
  std::map<int, int64_t> pitches;  ///< Slots whose rows are padded.
  bool has_joins = false;          ///< See `ProgramOptions::Joins`.
  std::vector<Tensor> findings;    ///< About the weights, which stay in the cache while a program holds them.

  const Note& note(const Layer& layer) const;
  /// Whether its kernel takes rows with gaps between them.
  bool takes_pitch(const Layer& layer) const;
  bool reads_view_of(const Layer& layer, int slot) const;
  /// Whether it can write its result with these runs, at no great cost.
  bool takes_spread(const Layer& layer, const std::vector<Spread>& axes) const;
  /// Makes `layer` compute its first input itself, as the expression of `map`, whose result has `shape`.
  void give_prologue(Layer& layer, const Layer& map, const Shape& shape);
  /// The same for a convolution, which the layer's note must hold. The prologue has only what that reads.
  void give_inputs_of(Layer& layer, const Layer& convolution);
};

/// Whether all that a convolution's epilogue reads is constant, and the same for every pixel.
bool has_only_channel_operands(const Schedule& schedule, const Layer& layer);

/// An integer kernel multiplies the activations as they are stored. This has its epilogue take their zero point out.
void correct_for_zero_point(Schedule& schedule, Layer& layer, ConstantCache& cache);

/// Whether the layer's work gives whole rows of its first input.
bool moves_rows(const Schedule& schedule, const Layer& layer);

/// Pools into the convolutions before them, expressions and gathers into reductions, and quantisation into attention
/// and norms.
void fuse_neighbours(Lowered& lowered);
/// Joins small dense layers, with the embeddings that they start from.
void fuse_dense_chains(Lowered& lowered);
/// Makes one layer of the embeddings that lie side by side in a Concat.
void fuse_lookups(Lowered& lowered);
/// Has dense layers do the moves around them that only reorder their rows.
void place_rows(Lowered& lowered);
/// On Hopper, moves norms over the last axis into the dense layers after them.
void fold_norms(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache);
/// Makes one layer of a softmax and a product of one column after it.
void fuse_expectations(Lowered& lowered);
/// Gives each matrix product its form, and inputs that it can read.
void prepare_products(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache);
/// Gives narrow convolutions before group norms a second output, and those norms a second input: parts of the sums of
/// each channel and of its squares, as [samples, channels, parts, 2].
void sum_before_group_norms(Lowered& lowered, const ProgramOptions& options);
/// Has one layer find what each mask hides, for all the attention layers that share it.
void add_key_spans(Lowered& lowered);
/// Joins prepared pointwise convolutions to the depthwise ones after them, where launches cost more than arithmetic.
void pair_pointwise_with_depthwise(Lowered& lowered, const ProgramOptions& options);
/// On Hopper, joins prepared 8-bit dense layers and the norms between them, if a strip of their rows fits in shared
/// memory and there is one for most multiprocessors.
void join_into_strips(Lowered& lowered, const ProgramOptions& options);
/// On Hopper, joins a prepared dense layer that widens many rows to the one that narrows them again, if the weights of
/// both fit in shared memory. The layer's last output is the second's. The first's comes before it, if others read it.
void join_dense_layers(Lowered& lowered, const ProgramOptions& options);
/// Has small 16-bit products of two activations convert and turn their factors themselves.
void read_factors_in_place(Lowered& lowered, const ProgramOptions& options);
/// Has narrow convolutions of large pictures do the Concat of narrow parts before them, and a Resize that repeats.
void read_in_pieces(Lowered& lowered, const ProgramOptions& options);
/// Makes one layer of maximum pools that keep a small picture's size, each of the one before.
void join_pools(Lowered& lowered);
/// Has expressions and slices read their rows through moves that would be copies.
void read_through_moves(Lowered& lowered);
/// Has a Sample compute its positions, and read a picture of few channels in its planes.
void fuse_sample_inputs(Lowered& lowered);
/// Makes a map of each `work::Arithmetic`, and one of a run of them on integers. Its operands may have fewer axes than
/// its result, which the other rewrites do not expect.
void map_arithmetic(Lowered& lowered);

}  // namespace ingot::cuda
