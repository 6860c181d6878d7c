// Each kernel's one argument. Both the host and NVRTC compile this file, so it includes nothing.
#pragma once

namespace ingot::cuda {

/// Division of a number below 2^31 by multiplication: the quotient is (mulhi(n, multiplier) + n) >> shift.
struct Divisor {
  int value = 1;
  unsigned multiplier = 0;
  int shift = 0;
};

inline constexpr int kMostRowAxes = 7;
inline constexpr int kMostColumnRuns = 4;
inline constexpr int kMostOperands = 8;
inline constexpr int kMostNumbers = 24;

/// A tensor as rows and columns. Strides count elements, and the innermost row axis comes first.
struct Access {
  const void* data = nullptr;
  int row_strides[kMostRowAxes] = {};
  int column_stride = 0;
};

/// The tensors and numbers of one expression. The generated struct that goes with it knows their types.
struct Io {
  // Beside `result`, these three cost a kernel no further miss of its constant cache.
  unsigned char* overflow = nullptr;  ///< The layer's flags in `RunStatus`.
  int probe_flag = 0;
  int columns = 0;
  Access result;
  Access operands[kMostOperands];
  Divisor row_sizes[kMostRowAxes - 1];
  float numbers[kMostNumbers] = {};
  /// The result's columns move on by `by` more after each `every` of them.
  struct Jump {
    Divisor every;
    int by = 0;
  } jumps[kMostColumnRuns - 1];
};

struct MapParams {
  Io io;
  int items = 0;
  Divisor vectors;  ///< Per row.
  Divisor run;      ///< Neighbouring threads take this many rows before they move on to the next vector.
};

/// From `source`, which is [batch, height, width, channels], to dense [batch, rows, columns, depth]. Entry
/// `tap * channels + c` of pixel (y, x) is channel c at (y * stride + tap * dilation - top, x - left).
struct RepackParams {
  Io source;
  void* result = nullptr;
  Divisor vectors, columns, rows;
  Divisor run;  ///< Neighbouring threads take this many pixels before they move on to the next vector.
  int pixels = 0;
  int height = 1, width = 1;
  int stride = 1, dilation = 1, top = 0, left = 0;
  float fill = 0;
};

struct TransferParams {
  unsigned char* to = nullptr;
  const unsigned char* from = nullptr;
  int bytes = 0;
  int* arrived = nullptr;  ///< Null, or a flag for the host, which the only block sets once it can see the bytes.
};

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

struct Pair {
  int y = 0, x = 0;
};

/// The taps of one row of a kernel, for outputs `stride` pixels apart. Taps that far apart read the same pixels, one
/// output later, so one load serves them all. They are taken in that order, a step each.
struct Slide {
  int taps = 1, stride = 1;

  constexpr int tap(int step) const {
    int first = 0;
    for (; step > (taps - 1 - first) / stride; ++first) step -= (taps - 1 - first) / stride + 1;
    return first + step * stride;
  }
  /// In outputs. A step with none starts on a new load.
  constexpr int shift(int step) const { return tap(step) / stride; }
  constexpr int most_shift() const { return (taps - 1) / stride; }
  constexpr int loads() const { return taps < stride ? taps : stride; }
  /// Rows that are loaded for a tile: whole groups of 8 for each block of a pair.
  constexpr int loaded_rows(int tile_rows) const { return tile_rows + (most_shift() + 15) / 16 * 16; }
};

/// For a convolution of volumes. Each slice of its result is an image, whose channels are those of the slices under the
/// window, one after another.
struct Stack {
  Divisor outputs;  ///< Slices of one sample.
  int inputs = 1, stride = 1, dilation = 1, pad = 0;
  int slice_bytes = 0;  ///< Of one pixel.
};

/// The outputs along one axis of a picture, in kinds by the taps that lie in the padding. Those from `first_inner` to
/// `last_inner` are of one kind, and have none if they are several. Each other output is a kind of its own.
struct Border {
  int first_inner = 0, last_inner = 0, kinds = 1;

  constexpr int kind_of(int output) const {
    const int kind = output < first_inner ? output : first_inner + (output > last_inner ? output - last_inner : 0);
    return kind < kinds ? kind : kinds - 1;
  }
  constexpr int output_of(int kind) const { return kind <= first_inner ? kind : kind - first_inner + last_inner; }
  constexpr bool is_inner(int output) const {
    return output >= first_inner && output <= last_inner && first_inner < last_inner;
  }
};

/// A convolution as a matrix product: a row is an output pixel, and the depth runs over taps, then channels, in blocks.
struct GemmParams {
  TensorMap a_map, b_map;

  // What every launch reads comes first, in as few lines of the constant cache as it can.
  Divisor column_tiles, tiles_per_group;
  int group_columns = 0, group_b_rows = 0, group_a_bytes = 0;
  int tiles = 0;
  int backwards = 0;
  int stages = 0;
  Divisor split;   ///< Blocks of a cluster that share a tile, each with a part of the depth.
  int paired = 0;  ///< Clusters of two blocks take tiles side by side, and each loads half of their activations.
  int first_row = 0, rows = 0;  ///< The launch takes those from `first_row` up to `rows`, in each batch of its grid.
  int blocks = 0;  ///< Past the last tap they start again at the first, for integer weights that come in parts.
  int pace = 0;    ///< The least cycles from one load of weights to the next.
  Divisor blocks_per_tap, kernel_width, kernel_height;
  Divisor output_width, output_height;
  Pair stride, pad, dilation;
  /// Where taps slide over one load, rows count `output_width` to a line of the picture, of which this many are real.
  int real_width = 0;
  int activation_slots = 0;
  float epsilon = 0, depth_share = 1;  ///< For a norm of the rows; the second is one over their length.
  Io io;

  // Without the copy engine.
  const char* a = nullptr;
  const char* b = nullptr;
  long long a_image_bytes = 0, a_row_bytes = 0, b_batch_bytes = 0;
  int a_pixel_bytes = 0, b_row_bytes = 0;
  int channel_bytes = 0;  ///< Of one group, for one tap.
  Pair input;

  const int* row_places = nullptr;  ///< The epilogue's row for each of the product's, if they differ.
  Stack stack;
  Divisor blocks_per_slice;

  // With pooling, a row is a pooled pixel, and each place in the window is a phase with a product of its own.
  int phases = 1;
  Divisor pool_width;
  Pair phase_step, pool_stride, unpooled;
  float pool_scale = 1;

  const int* border_corrections = nullptr;
  Border border_y, border_x;
};

/// Two products in a row. The weights are those of `packed_weights`.
struct TandemParams {
  struct Matrix {
    const char* data = nullptr;
    int pitch = 0;  ///< In bytes.
  };
  Io io, second, side;
  Matrix x, side_x, first_weights, second_weights, side_weights;
  int rows = 0;
  int tiles = 0, backwards = 0;
  float epsilon = 0;
};

inline constexpr int kStripRows = 96, kStripThreads = 384;
/// Warps besides those threads. Starting a copy takes about as long as a small stage takes to multiply.
inline constexpr int kStripFeeders = 2;
/// A kernel's argument has at most 4 KiB.
inline constexpr int kMostStripParts = 6;

inline constexpr int kStripBarriers = 16, kMostStripStagesAhead = 12;

struct StripParams {
  /// For the products that give halves. A norm stands between each two of those.
  TensorMap results[kMostStripParts / 2];
  struct Part {
    Io io;
    const char* weights = nullptr;  ///< See `strip_weights`.
    float epsilon = 0;
    float codes_per_unit = 0, zero = 0;  ///< For a norm whose codes no epilogue makes.
  } parts[kMostStripParts];
  const void* x = nullptr;
  int rows = 0, pitch = 0;
};
static_assert(sizeof(StripParams) <= 4096);

struct PackedParams {
  Io io, source;
  const unsigned* codes = nullptr;
  const float *scales = nullptr, *zeros = nullptr;
  int words = 0, blocks = 0;  ///< Of a column. Its last block may have more words.
  Divisor block_words;
};

struct ThinParams {
  Io io;
  const void* x = nullptr;
  const float* weights = nullptr;
  int rows = 0, depth = 0, pitch = 0;
  int column_step = 0, depth_step = 0;  ///< Of the weights.
  int batches = 0;                      ///< Of the rows that a block takes at a time.
  int backwards = 0;
};

struct FewRowsParams {
  const void *x = nullptr, *weights = nullptr;
  int rows = 0, depth = 0, pitch = 0, weight_pitch = 0;
  Divisor across;                      ///< Blocks to a row.
  float epsilon = 0, depth_share = 1;  ///< As in `GemmParams`.
  Io io;
};

/// Depthwise convolution and pooling, channels last.
struct WindowParams {
  Io io;
  const void* x = nullptr;
  const void* weights = nullptr;  ///< See `depthwise_weights`.
  int items = 0;
  int backwards = 0;
  Divisor vectors, tiles_x, tiles_y;
  Pair input, output, pad;
  Pair counted_begin, counted_end;  ///< The places that count toward an average's divisor.
  int zero = 0;
  Stack stack;
};

/// The outputs of a block of halving.cu. Their cells are just under four for each thread.
inline constexpr Pair kHalvingTile = {14, 64};

inline constexpr int kMostPatchPieces = 4;

struct PatchParams {
  const char* weights = nullptr;
  struct Piece {
    const char* x = nullptr;
    int pixel_bytes = 0;
  } pieces[kMostPatchPieces];  ///< Of an input that is stored, side by side.
  Pair input, pad, unpooled, output;
  int tiles = 0, passes = 0, backwards = 0;
  Divisor tiles_x, tiles_y;
  int fill = 0;
  Stack stack;
  Io io;
  /// The input, if it is not stored: an expression in `source.io`, or a depthwise convolution.
  WindowParams source;
  /// Or a first convolution of that expression, with this epilogue, these weights, and the sizes in `source`.
  Io stem;
  const char* stem_weights = nullptr;
  void* sums = nullptr;  ///< See `sum_before_group_norms`.
  int sum_parts = 0;
};

struct PointwiseDepthwiseParams {
  TensorMap a_map, b_map;
  Io io;  ///< The pointwise convolution's epilogue.
  WindowParams window;
  Pair tile, frame;  ///< A block's outputs, and the places that their windows cover.
  Divisor patch_width;
  int patch_pixels = 0, patch_bytes = 0;  ///< The bytes are for one block of the depth.
  Divisor column_tiles, tiles_x, tiles_y;
  Divisor items_across;  ///< Threads' tiles in one line of the block's.
  int weight_offset = 0;
};

inline constexpr int kMostDirectAxes = 3;

/// Convolution, transposed convolution and pooling with up to three spatial axes, in either layout.
struct DirectParams {
  struct Axis {
    Divisor output;
    int input = 1, pad = 0, counted_begin = 0, counted_end = 1;
    int x_stride = 0;
  };
  Io io;
  const void *x = nullptr, *weights = nullptr, *x_zero = nullptr, *weights_zero = nullptr;
  int items = 0;
  int batch_stride = 0, channel_stride = 0, zero_stride = 0;
  Divisor channels, group_outputs;
  Axis axes[kMostDirectAxes];
};

/// A matrix product of any type.
struct DotParams {
  Io io, left, right;
  int rows = 0, columns = 0;
  Divisor down, across;  ///< Blocks on one matrix.
};

struct SmallProductParams {
  /// A block takes a square of the result, and that much of the depth at a time.
  static constexpr int kSide = 64, kDepth = 256, kThreads = 512, kVector = 4;
  static constexpr int kPanelElements = kDepth * (kSide + 8);

  Io io, left, right;
  int rows = 0, columns = 0, depth = 0;
  Divisor down, across;  ///< Blocks on one matrix.
};

/// Each result takes in `run` consecutive rows of `source`: their columns too, or each column on its own.
struct ReduceParams {
  Io io, source;
  void* codes = nullptr;  ///< A norm's second output, in 8 bits.
  float codes_per_unit = 1, zero = 0;
  const float* weights = nullptr;  ///< Of an expectation.
  int results = 0, backwards = 0;
  int run = 0;
  Divisor vectors;
  float epsilon = 0;
  /// With few results, the rows of a first launch's grid each leave a part of them here, and a second merges those.
  void* partials = nullptr;
  int merged_parts = 0;
  /// For rows that indices pick. Of the slices that they may name, those past the stored ones are zeros.
  struct {
    int slices = 0, stored = 0, stride = 0, error = 0;
    int* status = nullptr;
  } bag;
};

inline constexpr int kMostCascadeStages = 4;

struct PoolCascadeParams {
  struct Picture {
    void* data = nullptr;
    int pitch = 0;
  } x, results[kMostCascadeStages];
  Pair reaches[kMostCascadeStages];  ///< From a window's middle to its edges.
  int height = 0;
  Divisor width, vectors;
};

struct RowMomentParams {
  Io source;
  float *factors = nullptr, *offsets = nullptr;
  int rows = 0, backwards = 0;
  float epsilon = 0, depth_share = 1;
};

/// Of some numbers. Those of several sets can be merged without the cancellation that sums of squares suffer.
struct alignas(8) Moments {
  float mean = 0;
  float spread = 0;  ///< The sum of the squared distances from the mean.
};

/// Of [samples, pixels, channels]. A slab is a run of one sample's pixels.
struct GroupNormParams {
  Io io, source;
  Moments* slab_moments = nullptr;             ///< [samples, bundles, slabs]
  const void* sums = nullptr;                  ///< Or see `sum_before_group_norms`, with a part for each slab.
  float *means = nullptr, *factors = nullptr;  ///< [samples, channels]
  int items = 0;
  int slab_pixels = 0, backwards = 0;
  Divisor pixels, slabs, vectors, groups, group_channels, bundle;
  Divisor across, chunks;  ///< A block takes `across` vectors of a slab's pixels, which is one of `chunks`.
  float epsilon = 0;
};

/// See ops/recurrent.h. A turn is one product and what follows from it; a GRU that resets first takes two for a step.
struct RecurrentParams {
  struct Activation {
    float alpha = 0, beta = 0;
  };
  struct State {
    const void* first = nullptr;
    void* last = nullptr;
    int first_rows = 0;  ///< For each direction.
  };
  const void *shares = nullptr, *weights = nullptr, *lengths = nullptr;
  const float *bias = nullptr, *peepholes = nullptr;
  void* output = nullptr;
  State states[2];
  // What one launch leaves for the next: the cells, and two buffers of what its product reads.
  float* saved = nullptr;
  char* passed = nullptr;
  unsigned char* overflow = nullptr;
  int steps = 0, batch = 0, directions = 1, reverse = 0;
  int rows = 0;    ///< Of `saved` and each buffer of `passed`, where the turns are matrix products.
  int turn = 0;    ///< Of a launch that takes only one.
  Divisor blocks;  ///< That share a chain's units.
  Activation activations[2][3];
  float bound = 0;
};

/// One turn, as a matrix product.
struct TurnParams : GemmParams {
  RecurrentParams recurrence;
};

inline constexpr int kMostFourierPasses = 12;

/// What follows from the length of a transform.
struct FourierPlan {
  struct Pass {
    int radix = 0;
    Divisor done, span;  ///< The length of the transforms before it, and after.
    Divisor butterflies;
    int root_step = 0;
  };
  int whole_length = 0;   ///< Of the operator's lines.
  Divisor length, parts;  ///< Each of those takes `parts` of the kernel's lines, which have `length`.
  Divisor block_lines;
  int pitch = 0;  ///< Between lines in shared memory.
  int threads = 0;
  int pass_count = 0;
  Pass passes[kMostFourierPasses];

  /// Where a sample lies in shared memory. Threads write those that are a power of two apart, which would be in one
  /// bank.
  static constexpr int spaced(int sample) { return sample + (sample >> 4); }
};

/// See ops/fourier.h.
struct FourierParams {
  struct Side {
    int outer = 0, inner = 0, sample = 0;
    int count = 0;  ///< Of the samples that are read or written.
  };
  const float *x = nullptr, *window = nullptr;
  const void *roots = nullptr, *chirp = nullptr, *spectrum = nullptr;
  void* between = nullptr;  ///< What the first stage of a long line leaves for the second.
  float* y = nullptr;
  Side from, to;
  Divisor inner;
  int lines = 0;
  FourierPlan plan;
};

inline constexpr int kMostPointAxes = 4;

/// Sample and RoiAlign, of [pictures, sizes..., channels]. A row of the result is a point, or a bin of a region.
struct PointParams {
  Io io, source, positions;
  const void *places = nullptr, *pictures = nullptr;  ///< Of regions.
  int* status = nullptr;
  int error = 0;
  int items = 0;            ///< Points, or the bins of regions.
  Divisor vectors, points;  ///< For regions, the blocks that share a bin's channels. The points are of one picture.
  Divisor bins_y, bins_x;
  int picture_count = 0, sizes[kMostPointAxes] = {};
  int samples = 0, most_samples = 0;
  double scale = 1;
};

inline constexpr int kMostSampleAxes = 8;

/// Resize and Pad: on each axis, an output is a weighted sum of the inputs that a table names. -1 stands for `fill`.
struct SampleParams {
  struct Axis {
    Divisor size;
    int stride = 0;
    int table = 0;  ///< Where the axis starts in `indices` and `weights`.
  };
  Io io;
  const void *x = nullptr, *fill = nullptr;
  const int* indices = nullptr;
  const float* weights = nullptr;
  int items = 0;
  Axis axes[kMostSampleAxes];
};

inline constexpr int kMostIndexedAxes = 8;

/// The gather and scatter families. The operands of `source` give, for each moved element, its place in the data as if
/// every index were 0, and its first index.
inline constexpr int kScatterLineBytes = 2048;

struct IndexParams {
  Io io, source;
  int* status = nullptr;
  int error = 0;
  int items = 0;
  int run = 1;   ///< Scatter: consecutive rows that one thread takes in order, since they may meet.
  int team = 1;  ///< 32 if a warp takes them.
  Divisor vectors;
  Divisor rows_in_turn;  ///< Gather: neighbouring threads take this many rows before they move on to the next vector.
  int sizes[kMostIndexedAxes] = {}, strides[kMostIndexedAxes] = {};
};

inline constexpr int kMostLookups = 48;

/// Each row of the grid fills some columns of the result, from the rows of one table.
struct LookupParams {
  struct Table {
    const float* data = nullptr;
    const void* indices = nullptr;
    int index_stride = 0, rows = 0, first_column = 0;
    Divisor vectors;
  };
  Io io;
  int* status = nullptr;
  int error = 0, rows = 0;
  Table tables[kMostLookups];
};

/// Operators along one axis of a dense [outer, length, inner] tensor.
struct LaneParams {
  const void* x = nullptr;
  void* values = nullptr;
  long long* indices = nullptr;
  int lanes = 0, length = 0, inner = 0, k = 0;
  unsigned long long* keys = nullptr;  ///< [lanes, chunks, chunk_keys]
  int chunks = 1, chunk = 0, chunk_keys = 0;
};

struct NoiseParams {
  void* result = nullptr;
  int items = 0;
};

struct DetectionParams {
  const float *offsets = nullptr, *scores = nullptr, *priors = nullptr;
  unsigned long long* accepted = nullptr;  ///< [batch, classes, kept_per_class] sort keys; 0 for none.
  float* rows = nullptr;
  int* count = nullptr;
  int prior_count = 0, classes = 0, background = 0, top_k = 0, keep_top_k = 0, kept_per_class = 0;
  int code = 0, share_location = 0, variance_in_offsets = 0, clip = 0;
  float confidence_threshold = 0, nms_threshold = 0, eta = 1;
};

struct PartitionParams {
  const bool* flags = nullptr;
  int *chunk_counts = nullptr, *places = nullptr;
  long long* count = nullptr;
  int length = 0, chunk = 0;
};

struct SuppressParams {
  const float *boxes = nullptr, *scores = nullptr, *most_overlap = nullptr, *least_score = nullptr;
  const long long* most_boxes = nullptr;
  int* kept = nullptr;
  void* kept_boxes = nullptr;
  int count = 0, classes = 0, room = 0, centred = 0;
};

inline constexpr int kSpanQueries = 64;

/// What a mask leaves of the keys, for some queries. Those outside `begin` to `end` are hidden from them all, and those
/// from `plain_begin` to `plain_end` have no bias for any.
struct alignas(16) KeySpan {
  int begin, end, plain_begin, plain_end;

  constexpr KeySpan merged(const KeySpan& other) const {
    return {begin < other.begin ? begin : other.begin, end > other.end ? end : other.end,
            plain_begin > other.plain_begin ? plain_begin : other.plain_begin,
            plain_end < other.plain_end ? plain_end : other.plain_end};
  }
};

/// From a bias of [matrices, rows, keys] to spans of [matrices, blocks].
struct KeySpanParams {
  const void* bias = nullptr;
  KeySpan* spans = nullptr;
  int rows = 0, keys = 0;
  Divisor blocks;
};

struct AttentionParams {
  /// [batch, groups, heads, positions, depth] with the last axis dense; the bias ends in [queries, keys].
  struct Heads {
    const void* data = nullptr;
    int batch = 0, group = 0, head = 0, position = 0;
  };
  TensorMap q_map, k_map, v_map;
  Heads q, k, v, bias, result;
  Heads spans;  ///< Of the bias, if they are known. A position is `kSpanQueries` queries.

  int queries = 0, keys = 0, items = 0, backwards = 0;
  Divisor query_blocks, heads, groups;
  float scale = 1;  ///< Positive.
  float hides_from = 0;
  float codes_per_unit = 1, zero = 0;  ///< Of an 8-bit result.
  unsigned char* overflow = nullptr;   ///< As in `Io`.
};

inline constexpr int kMostChainLayers = 5;

/// Dense layers in a row. The first reads the pieces side by side; a piece with indices is a table to take rows from.
struct ChainParams {
  struct Piece {
    const void *data = nullptr, *indices = nullptr;
    int table_rows = 0;
  };
  struct Layer {
    Io io;
    const void* weights = nullptr;
  };
  Piece pieces[kMostOperands];
  Layer layers[kMostChainLayers];
  int* status = nullptr;
  int error = 0;
  int rows = 0;
};

}  // namespace ingot::cuda
