// Ways to multiply floats whose left factor must first be brought into another form.
#pragma once

#include "cpu/steps/filters.h"

namespace ingot::cpu {

/// Packed weights, and the kernels for them. Each call's `staged` is scratch memory of `staged_size(capacity)` floats.
class StagedFactors {
 public:
  virtual ~StagedFactors() = default;

  virtual int64_t staged_size(int64_t capacity) const = 0;
  virtual void stage(const Runs& rows, float* staged, int64_t capacity) const = 0;
  /// Runs a product that lacks only its left factor, which starts `first_word` along the staged rows.
  virtual void multiply(Gemm<float>& gemm, int64_t panel, int64_t first_word, float* staged,
                        int64_t capacity) const = 0;

  /// Undoes the packing of panel `index`, into rows that are `pitch` apart. A form that rounds writes nothing.
  virtual void unpack(int64_t /*index*/, const Panel& /*panel*/, float* /*rows*/, int64_t /*pitch*/) const {}

  /// Of the staged rows: an odd number of cache lines, so that a tile's rows fall in different sets.
  int64_t pitch() const { return round_up(words, 16) | 16; }

  std::string_view name;
  const float* weights = nullptr;  ///< Panels of [`words`, width].
  int64_t words = 0;               ///< The depth.
  int64_t pass_multiple = 1;       ///< What `first_word` is a multiple of.
  int64_t row_multiple = 1;        ///< Fewer rows take as long.
};

/// Whether the form of a dense layer's weights depends on its input's shape.
inline bool pairs_only_many_rows(const Target& target) { return target.has_spare_adders && target.isa < Isa::avx512; }

/// Null if the layer is best multiplied plainly. Its weights are constant.
std::unique_ptr<StagedFactors> staged_factors(const StepContext& context, const Layer& layer, const Geometry& geometry,
                                              const FilterLayout& layout);

}  // namespace ingot::cpu
