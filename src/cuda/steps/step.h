// From layers to launches: what each family of kernels provides, and what it has to work with.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/fusion/lowered.h"
#include "cuda/steps/expression_code.h"

namespace ingot::cuda {

/// One layer of a program that is being made.
class LayerScope {
 public:
  LayerScope(Program& program, const Lowered& lowered, const ProgramOptions& options, int index);

  const Layer& layer;
  const Note& note;
  const Schedule& schedule;
  const ProgramOptions& options;
  const int index;

  /// The scope of a layer that this one has absorbed, with that layer's own note.
  LayerScope of(const Layer& part) const { return {program_, lowered_, options, index, part}; }

  const Slot& input(size_t position) const { return schedule.slot(layer.inputs[position]); }
  const Slot& output() const { return schedule.slot(layer.outputs[0]); }
  bool has_input(size_t position) const { return layer.has_input(position); }
  int64_t pitch(int slot) const { return program_.memory.placements[slot].pitch; }
  bool is_in_place(size_t part) const { return ingot::is_in_place(schedule, program_.memory, layer, part); }
  /// Whether results are rounded to fewer bits than FP32's anyway.
  bool fast_math() const { return layer.precision != Precision::fp32; }
  const Description& speeds() const { return *options.target.speeds; }

  /// Every other layer starts at the end of its tensors, where the data that the one before it wrote is still cached.
  bool runs_backwards() const { return program_.sweeps % 2 == 1; }

  Address address(int slot);
  Address add_constant(Constant constant);
  /// For a small table that is made anew for each plan.
  Address add_table(const Tensor& table);
  Address add_scratch(size_t bytes);
  Address overflow_flag() const;
  std::optional<Flag> probe(const Layer& part) const;
  /// The slot's own shape and strides, after any permutation in the note.
  Shape shape_of(int slot) const;
  Strided strided(int slot);
  Strided strided(int slot, const OperandView& view);
  /// The same, broadcast to `shape`.
  Strided strided(int slot, const Shape& shape);
  /// The layer's epilogue, over its output. A scalar counts as one column.
  ExpressionSpec epilogue() { return epilogue_of(layer); }
  /// The same for a layer that this one has absorbed.
  ExpressionSpec epilogue_of(const Layer& part);
  /// The layer's first input: its prologue, or else just that tensor.
  ExpressionSpec prologue();
  /// What a Repack copies.
  ExpressionSpec repacked();

 private:
  LayerScope(Program& program, const Lowered& lowered, const ProgramOptions& options, int index, const Layer& layer);

  Program& program_;
  const Lowered& lowered_;
};

/// Collects a launch's definitions, and the pointers in its parameters.
class LaunchDraft {
 public:
  LaunchDraft(const LaunchDraft&) = delete;
  LaunchDraft& operator=(const LaunchDraft&) = delete;

  void define(std::string_view name, int64_t value);
  void define_type(std::string_view name, DType dtype);
  void add_code(std::string_view text) { definitions_ += text; }
  /// `field` is a member of the parameters, as are the `io` and `map` below.
  template <class T>
  void point(T*& field, const Address& address) {
    launch_.pointers.emplace_back(offset_of(&field), address);
  }
  void add_expression(std::string_view name, Io& io, const ExpressionSpec& spec, bool fast_quantize = false);
  void add_tensor_map(TensorMap& map, const TensorMapSpec& spec) {
    launch_.tensor_maps.emplace_back(offset_of(&map), spec);
  }

  Launch finish(const std::string& file, int64_t blocks, int threads = 256, size_t shared_bytes = 0) const;
  /// With one thread per item.
  Launch finish_for_items(const std::string& file, int64_t items, int threads = 256) const;

 protected:
  LaunchDraft(const LayerScope& scope, const void* params, size_t size);
  ~LaunchDraft() = default;

 private:
  size_t offset_of(const void* field) const { return static_cast<const std::byte*>(field) - params_; }

  const std::byte* params_;
  size_t size_;
  Address overflow_;
  std::string definitions_;
  Launch launch_;
};

template <class Params>
struct Draft : LaunchDraft {
  explicit Draft(const LayerScope& scope) : LaunchDraft(scope, &p, sizeof(Params)) {}
  Params p = {};
};

/// A variant that is yet to be made. A layer offers the same kernels at every batch, so that they can all be compiled
/// ahead; only the estimates differ.
struct Offer {
  std::string name;     ///< Empty for that of its row.
  double estimate = 0;  ///< Microseconds; 0 means by the rates of its tier.
  std::function<std::vector<Launch>()> make;
  const Kernel* row = nullptr;
};
using Offers = std::vector<Offer>;

Offers only(std::vector<Launch> launches);

/// An expression with a result, as a launch of its own.
Launch map_launch(const LayerScope& scope, ExpressionSpec spec);
/// The threads (a power of two up to 32, or 256) that share `items` pieces of work.
int team_size(int64_t items);

}  // namespace ingot::cuda
