#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"
#include "cuda/steps/expression_code.h"
#include "plan/stacks.h"
#include "plan/views.h"

namespace ingot::cuda {
namespace {

class ProductPreparer {
 public:
  ProductPreparer(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache)
      : lowered_(lowered),
        schedule_(lowered.schedule),
        options_(options),
        cache_(cache),
        writers_(schedule_.writers()),
        private_writers_(schedule_.private_writers()),
        dense_slots_(schedule_.outputs.begin(), schedule_.outputs.end()) {
    for (const Layer& layer : schedule_.layers) {
      if (keeps_rows(schedule_, layer)) {
        reshapes_of_[owner_of_rows(layer.inputs[0])].push_back(layer.outputs[0]);
      } else if (!lowered.takes_pitch(layer)) {
        for (const int slot : layer.reads()) dense_slots_.insert(slot);
        dense_slots_.insert(layer.outputs.begin(), layer.outputs.end());
      }
    }
  }

  void run() {
    for (Layer layer : schedule_.layers) {
      if (layer.is<work::Attention>()) narrow_attention_inputs(layer);
      if (is_matrix_product(schedule_, layer)) prepare(layer);
      prepared_at_.push_back(layers_.size());
      layers_.push_back(std::move(layer));
    }
    schedule_.layers = std::move(layers_);
    schedule_.remove_unused_layers();
  }

 private:
  struct Repacked {
    Shape axes;
    RepackForm form;
    int result;
  };

  /// A layer that is the expression "this slot".
  Layer copy_of(int slot, const Layer& reader) const {
    const DType stored = schedule_.slot(slot).dtype;
    return {.name = reader.name,
            .epilogue = {{Function::operand, is_half(stored) ? DType::float32 : stored, {0, -1, -1}}},
            .operands = {slot},
            .precision = reader.precision};
  }

  const Layer* writer_of(int slot) const { return writers_[slot] < 0 ? nullptr : &schedule_.layers[writers_[slot]]; }

  /// The slot, or what it is a Reshape of that keeps the rows.
  int owner_of_rows(int slot) const {
    while (writer_of(slot) && keeps_rows(schedule_, *writer_of(slot))) slot = writer_of(slot)->inputs[0];
    return slot;
  }

  /// An expression for `source` seen through `axes`, for the layer that writes `result`. It reads through a Transpose,
  /// and takes over an expression that nothing else needs.
  Layer read_through(const Layer& reader, int source, Shape axes, int result) {
    if (const Layer* transpose = writer_of(source);
        transpose && transpose->is<work::Transpose>() && transpose->epilogue.empty()) {
      axes = permuted(transpose->get<work::Transpose>().permutation, axes);
      source = transpose->inputs[0];
    }
    const Layer* map = writer_of(source);
    const bool absorbs = map && map->is<work::Map>() && private_writers_[source] >= 0;
    Layer layer = absorbs ? *map : copy_of(source, reader);
    for (const int operand : layer.operands) lowered_.notes[result].axes[operand] = axes;
    return layer;
  }

  /// Copies `source`, seen through `axes` and broadcast to `shape`, into `form`.
  int repack(const Layer& reader, int source, const Shape& axes, const Shape& shape, const RepackForm& form,
             DType element) {
    for (const Repacked& made : repacked_[source]) {
      if (made.axes == axes && made.form == form && schedule_.slot(made.result).dtype == element) {
        return made.result;
      }
    }
    const int result = schedule_.add_slot({"", element, form.shape});
    repacked_[source].push_back({axes, form, result});
    Layer layer = read_through(reader, source, axes, result);
    layer.members.emplace_back("Repack");
    layer.outputs = {result};
    Note& note = lowered_.notes[result];
    note.repack = form;
    note.source_shape = shape;

    layers_.push_back(std::move(layer));
    return result;
  }

  /// The same rows, each padded to a multiple of 16 bytes; or of 32, as in `align_rows`, if the weights are constant.
  int repack_rows(const Layer& reader, int source, const Shape& axes, const Shape& shape, DType element) {
    const int64_t rows = element_count(shape, 0, rank_of(shape) - 1);
    const int64_t chunk = 16 / static_cast<int64_t>(size_of(element));
    const bool has_weights = reader.get<work::Product>().constant_weights;
    const int64_t depth = round_up(shape.back(), has_weights && shape.back() > chunk ? 2 * chunk : chunk);
    return repack(reader, source, axes, shape, {{1, 1, rows, depth}, 1, static_cast<int>(rows)}, element);
  }

  /// Whether the slot's rows are aligned to 16 bytes, or the layer that writes them can align them. It then goes for
  /// 32, since the copy engine is several times slower on rows that start inside a sector. Rows of 16 bytes are
  /// left as they are, since that would double them.
  bool align_rows(int slot) {
    const Slot& stored = schedule_.slot(slot);
    const int64_t pitch = round_up(stored.shape.back(), 32 / static_cast<int64_t>(size_of(stored.dtype)));
    if (pitch == stored.shape.back() || stored.shape.back() * size_of(stored.dtype) == 16) return true;
    std::vector<int> same_rows = reshapes_of_[owner_of_rows(slot)];
    same_rows.push_back(owner_of_rows(slot));
    if (!writer_of(same_rows.back()) ||
        std::ranges::any_of(same_rows, [&](int each) { return dense_slots_.contains(each); }))
      return stored.shape.back() * size_of(stored.dtype) % 16 == 0;
    for (const int each : same_rows) lowered_.pitches[each] = pitch;
    return true;
  }

  int readable_rows(const Layer& reader, int slot, const Shape& shape, DType element) {
    const Slot stored = schedule_.slot(slot);
    const bool as_it_is =
        stored.dtype == element && element_count(stored.shape) == element_count(shape) && align_rows(slot);
    return as_it_is ? slot : repack_rows(reader, slot, axis_range(0, rank_of(stored.shape)), shape, element);
  }

  void prepare_two_activations(Layer& layer, DType element) {
    Shape shape = schedule_.slot(layer.outputs[0]).shape;
    const int64_t columns = std::exchange(shape.back(), schedule_.slot(layer.inputs[0]).shape.back());
    layer.inputs[0] = readable_rows(layer, layer.inputs[0], shape, element);
    shape[shape.size() - 2] = columns;
    Shape axes = axis_range(0, rank_of(schedule_.slot(layer.inputs[1]).shape));
    std::swap(axes[axes.size() - 2], axes.back());
    if (const Tensor weights = schedule_.slot(layer.inputs[1]).constant;
        weights && weights.size() == element_count(shape) && shape.back() * size_of(element) % 16 == 0) {
      const Tensor turned = cache_.tensor("turned to " + type_name(element), {weights}, [&] {
        return evaluate(Op::Transpose, {weights.cast(element)}, {{attr::permutation, axes}})[0];
      });
      layer.inputs[1] = schedule_.add_slot({"", element, shape, turned.reshaped(shape)});
      return;
    }
    const Layer* turn = writer_of(layer.inputs[1]);
    const bool is_stored_so = turn && turn->is<work::Transpose>() && turn->get<work::Transpose>().permutation == axes &&
                              schedule_.slot(turn->inputs[0]).shape == shape;
    layer.inputs[1] = is_stored_so ? readable_rows(layer, turn->inputs[0], shape, element)
                                   : repack_rows(layer, layer.inputs[1], axes, shape, element);
  }

  bool absorb_depthwise(Layer& layer, Note& note) {
    const int between = layer.inputs[0];
    const Layer* depthwise = writer_of(between);
    if (!depthwise || !is_planar_depthwise(schedule_, *depthwise) || private_writers_[between] < 0) return false;
    const Shape& filters = schedule_.slot(depthwise->inputs[1]).shape;
    if (schedule_.slot(between).dtype != note.patch->element || filters[2] * filters[3] > 9) return false;
    if (!pays_to_absorb_depthwise(*note.patch, options_.plan.units)) return false;
    note.depthwise = *depthwise;
    lowered_.give_inputs_of(layer, *depthwise);
    return true;
  }

  bool absorb_stem(Layer& layer, Note& note) {
    const int between = layer.inputs[0];
    if (private_writers_[between] < 0 || schedule_.slot(between).dtype != note.patch->element) return false;
    // Layers are prepared in order, so this is the writer with its prologue.
    const Layer& stem = layers_[prepared_at_[private_writers_[between]]];
    const Note& first = lowered_.note(stem);
    if (!first.patch || first.pool || !can_absorb_stem(*note.patch, *first.patch, options_.target)) return false;
    Layer source = stem;
    source.epilogue = first.prologue;
    source.operands.assign(stem.inputs.begin() + Note::kPrologueInputs, stem.inputs.end());
    if (!has_only_channel_operands(schedule_, stem) || share_an_operand(source, layer)) return false;
    note.stem = stem;
    note.axes = first.axes;
    lowered_.give_prologue(layer, source, first.source_shape);
    return true;
  }

  bool read_volume(Layer& layer, Note& note) {
    const GemmForm& form = *note.gemm;
    if (!is_convolution(layer) || form.repack || form.corrects_border || window_of(layer).groups > 1 || form.parts > 1)
      return false;
    const std::optional<StackedVolume> volume = stacked_volume(schedule_, writers_, layer.inputs[0]);
    if (!volume || schedule_.slot(volume->slot).dtype != form.element) return false;
    const auto slice_bytes = static_cast<int>(schedule_.slot(volume->slot).shape.back()) * form.element_bytes();
    if (slice_bytes % (note.patch ? 16 : 32) != 0) return false;
    note.gemm = with_stack(form, stack_of(volume->slices, slice_bytes));
    layer.inputs[0] = volume->slot;
    layer.operation = {};
    return true;
  }

  /// Only a prologue's operands are seen through other axes, so the epilogue must not share one of them.
  static bool share_an_operand(const Layer& a, const Layer& b) {
    return std::ranges::find_first_of(a.operands, b.operands) != a.operands.end();
  }

  /// Whether a patch could copy the slot's pixels as they are, with no layer before it that it might have spared.
  bool is_stored_in_chunks(int slot, DType element) const {
    const Slot& x = schedule_.slot(slot);
    const Layer* writer = writer_of(slot);
    return x.dtype == element && x.shape.back() * size_of(element) % 16 == 0 && writer &&
           !writer->is<work::Transpose>() && !writer->is<work::Map>();
  }

  /// With one tap a patch saves no loads, but the copy engine is slow on short rows.
  static bool has_narrow_rows(const PatchForm& form) {
    constexpr int kMostChunks = 4;
    return !form.from_source && form.planes <= kMostChunks && form.columns * form.passes <= 256;
  }

  void prepare(Layer& layer) {
    const Slot x = schedule_.slot(layer.inputs[0]);
    const DType element = is_8bit(x.dtype) ? x.dtype : float_type(layer.factors);
    Note& note = lowered_.notes[layer.outputs[0]];
    const auto patch_for = [&](const GemmForm& form) {
      return patch_form(layer, form, note.pool ? &note.pool->window : nullptr, options_.target);
    };
    GemmForm form = gemm_form(schedule_, layer, element, false);
    if (!is_stored_in_chunks(layer.inputs[0], element) || !patch_for(form)) form = gemm_form(schedule_, layer, element);
    note.gemm = form;
    note.patch = patch_for(form);
    if (input_zero_point(schedule_, layer) != 0) correct_for_zero_point(schedule_, layer, cache_);
    if (form.batches > 0) return prepare_two_activations(layer, element);
    if (read_volume(layer, note)) return;
    if (note.patch && !note.pool && absorb_depthwise(layer, note)) return;
    const bool has_one_tap = note.patch && element_count(note.patch->window.kernel) == 1;
    if (has_one_tap && !has_narrow_rows(*note.patch)) note.patch.reset();
    if (note.patch && !has_one_tap && absorb_stem(layer, note)) return;
    if (note.patch && note.patch->from_source) {
      const Layer map = read_through(layer, layer.inputs[0], axis_range(0, 4), layer.outputs[0]);
      if (!share_an_operand(map, layer)) return lowered_.give_prologue(layer, map, x.shape);
      note.axes.clear();
      note.patch.reset();
    }
    layer.inputs[0] = form.repack ? repack(layer, layer.inputs[0], axis_range(0, 4), x.shape, *form.repack, element)
                                  : readable_rows(layer, layer.inputs[0], x.shape, element);
  }

  void narrow_attention_inputs(Layer& attention) {
    const DType element = float_type(attention.factors);
    for (int i = 0; i < 3; ++i) {
      const int source = attention.inputs[i];
      if (schedule_.slot(source).dtype == element) continue;
      attention.inputs[i] = schedule_.add_slot({"", element, schedule_.slot(source).shape});
      Layer& cast = layers_.emplace_back(copy_of(source, attention));
      cast.outputs = {attention.inputs[i]};
      cast.members = {"Cast"};
    }
  }

  Lowered& lowered_;
  Schedule& schedule_;
  const ProgramOptions& options_;
  ConstantCache& cache_;
  std::vector<int> writers_, private_writers_;
  std::set<int> dense_slots_;                    ///< Their rows can have no gaps between them.
  std::map<int, std::vector<int>> reshapes_of_;  ///< By `owner_of_rows`.
  std::vector<Layer> layers_;
  std::vector<size_t> prepared_at_;                ///< Where each of the schedule's layers is in `layers_`.
  std::map<int, std::vector<Repacked>> repacked_;  ///< By the slot that they copy.
};

}  // namespace

void prepare_products(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache) {
  ProductPreparer(lowered, options, cache).run();
}

}  // namespace ingot::cuda
