// A static graph as kernel launches. It is plain data, and making one needs no GPU.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "cuda/device/compiler.h"
#include "cuda/fusion/overflow_watch.h"
#include "graph/constant_cache.h"
#include "plan/memory.h"
#include "runtime/backend.h"

namespace ingot::cuda {

/// What kernels tell the host of a run.
struct RunStatus {
  static constexpr size_t kFlags = 4096;

  int bad_index = 0;  ///< 0, or 1 more than the position of a layer that met one.
  /// By a layer's position, modulo their number: a byte for each `Flag`.
  std::array<uint32_t, kFlags> overflows = {};
};

/// A place in memory that becomes a pointer once a worker binds the program.
struct Address {
  enum class Space : uint8_t { none, arena, input, output, constant, status };
  Space space = Space::none;
  int index = 0;
  size_t offset = 0;
};

/// How the copy engine reads a tensor. Axes are listed innermost first.
struct TensorMapSpec {
  Address address;
  int element_bytes = 0;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> stride_bytes;  ///< From the second axis on.
  unsigned box_bytes = 0, box_rows = 0;
  unsigned box_lines = 0;  ///< With four axes, makes a box a rectangle of pixels, with `box_rows` to a line.
  // With corners, a box is a run of pixels whose first taps lie between them, `steps` apart.
  std::vector<int> lower = {}, upper = {};
  std::array<unsigned, 5> steps = {1, 1, 1, 1, 1};
};

struct Launch {
  KernelSource kernel;
  std::array<unsigned, 2> grid = {1, 1};
  unsigned threads = 256;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;
  std::vector<std::byte> params;
  /// What is still to be filled in, by offset into `params`.
  std::vector<std::pair<size_t, Address>> pointers;
  std::vector<std::pair<size_t, TensorMapSpec>> tensor_maps;
};

struct Kernel;

/// One way to run a layer.
struct Variant {
  std::string name;
  std::vector<Launch> launches;
  double estimate = 0;          ///< Microseconds.
  const Kernel* row = nullptr;  ///< Null on the host, and for a custom operator.
};

struct Step {
  enum class Kind : uint8_t { kernels, custom, host };
  Kind kind = Kind::kernels;
  /// The first is the one that runs; the others are listed only on request.
  std::vector<Variant> variants;
  /// Layers with the same signature have the same best variant. For a step on the host, why it is there.
  std::string signature;
};

/// Weights as a kernel reads them.
struct Constant {
  std::string recipe;
  std::vector<Tensor> sources;
  std::function<Tensor()> make;
  size_t bytes = 0;
};

struct Program {
  Schedule schedule;
  MemoryPlan memory;
  std::vector<Step> steps;  ///< One per layer.
  std::vector<Constant> constants;
  std::map<int, Address> constant_slots;
  int sweeps = 0;            ///< Of the steps so far over their tensors, each the other way.
  size_t scratch_bytes = 0;  ///< After the arena.
  /// Every launch asks that a multiprocessor keep the most for shared memory, and so the least for its cache.
  bool prefers_shared_memory = false;
  bool has_joins = false;  ///< See `ProgramOptions::Joins`.
  OverflowWatch watch;
  std::vector<std::shared_ptr<const bool>> weight_findings;  ///< See `pin_layers_with_huge_weights`.
  std::vector<Tensor> findings;                              ///< See `Lowered`.

  Address address_of(int slot) const;
  std::set<KernelSource> kernels() const;
  PlanInfo describe() const;
};

/// What every program has besides its steps: it moves small inputs and outputs.
inline KernelSource transfer_kernel() { return {"transfer.cu", ""}; }

struct ProgramOptions {
  Target target;
  PlanOptions plan;
  /// The variants that tuning chose, by signature.
  const std::map<std::string, std::string>* tuned = nullptr;
  bool every_variant = false;
  /// No layer writes over what it reads, so each can be run again.
  bool repeatable = false;
  /// When layers are joined in ways that pay only at some batch sizes. The last two are for compiling ahead.
  enum class Joins : uint8_t { where_it_pays, also_for_few_rows, never } joins = Joins::where_it_pays;
};

/// Whether a row of the table takes the node, whose sizes are known.
bool has_kernel(const Node& node, const PlanOptions& options);
Program make_program(const Graph& graph, const ProgramOptions& options, ConstantCache& cache);

}  // namespace ingot::cuda
