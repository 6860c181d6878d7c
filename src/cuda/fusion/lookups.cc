#include <algorithm>

#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

class LookupFuser {
 public:
  explicit LookupFuser(Lowered& lowered) : lowered_(lowered), schedule_(lowered.schedule), writers_(schedule_) {}

  void run() {
    for (Layer layer : schedule_.layers) {
      if (layer.is<work::Concat>()) join_parts(layer);
      layers_.push_back(std::move(layer));
    }
    schedule_.layers = std::move(layers_);
    schedule_.remove_unused_layers();
  }

 private:
  int before_reshapes(int slot, const Layer& reader) const {
    while (const Layer* reshape = writers_.of<work::Reshape>(slot, reader)) slot = reshape->inputs[0];
    return slot;
  }

  /// The layer that gives the part one row of a constant table for each place before the Concat's axis.
  const Layer* lookup_of(int part, const Layer& concat) const {
    const Layer* gather = writers_.of<work::Gather>(before_reshapes(part, concat), concat);
    if (!gather || !gather->epilogue.empty()) return nullptr;
    const auto [picks, axis] = gather->get<work::Gather>();
    const Slot& table = schedule_.slot(gather->inputs[0]);
    const Shape& shape = schedule_.slot(part).shape;
    const bool suits = picks == work::Picks::slices && axis == 0 && table.constant && table.dtype == DType::float32 &&
                       table.shape.size() == 2 && bytes_of(table) > 0 && bytes_of(schedule_.slot(part)) > 0 &&
                       element_count(shape, concat.get<work::Concat>().axis, rank_of(shape)) == table.shape[1];
    return suits ? gather : nullptr;
  }

  /// Reads the indices where they are, if they were cut out of a matrix as a column.
  void add_table(Layer& lookups, const Layer& gather, std::vector<int64_t>& columns) const {
    const Layer* slice = writers_.of<work::Slice>(before_reshapes(gather.inputs[1], gather), gather);
    bool is_column = false;
    if (slice) {
      const SliceRanges& ranges = slice->get<work::Slice>().ranges;
      Shape column = schedule_.slot(slice->inputs[0]).shape;
      column.back() = 1;
      is_column = ranges.counts == column && std::ranges::count(ranges.steps, 1) == rank_of(column);
    }
    lookups.inputs.insert(lookups.inputs.end(), {gather.inputs[0], is_column ? slice->inputs[0] : gather.inputs[1]});
    columns.push_back(is_column ? slice->get<work::Slice>().ranges.starts.back() : -1);
  }

  /// Returns the slot that stands for these parts.
  int join(const Layer& concat, std::span<const int> parts) {
    const int axis = concat.get<work::Concat>().axis;
    const Layer& first = *lookup_of(parts[0], concat);
    Layer lookups{
        .name = first.name, .work = {work::Lookups()}, .members = first.members, .precision = concat.precision};
    std::vector<int64_t> columns;
    Shape shape = schedule_.slot(parts[0]).shape;
    shape[axis] = 0;
    for (const int part : parts) {
      add_table(lookups, *lookup_of(part, concat), columns);
      if (part != parts[0]) lookups.members.push_back(lookup_of(part, concat)->members[0]);
      shape[axis] += schedule_.slot(part).shape[axis];
    }
    const DType dtype = schedule_.slot(parts[0]).dtype;
    const int rows =
        schedule_.add_slot({"", dtype, {element_count(shape, 0, axis), element_count(shape, axis, rank_of(shape))}});
    const int joined = schedule_.add_slot({"", dtype, shape});
    lookups.outputs = {rows};
    lowered_.notes[rows].index_columns = columns;
    layers_.push_back(std::move(lookups));
    layers_.push_back({.name = concat.name,
                       .work = {work::Reshape()},
                       .inputs = {rows},
                       .outputs = {joined},
                       .members = {"Reshape"},
                       .precision = concat.precision});
    return joined;
  }

  void join_parts(Layer& concat) {
    const auto types = [&](int part) {
      const Layer* gather = lookup_of(part, concat);
      return gather ? std::optional(std::pair(schedule_.slot(part).dtype, schedule_.slot(gather->inputs[1]).dtype))
                    : std::nullopt;
    };
    std::vector<int> parts;
    for (std::span<const int> rest = concat.inputs; !rest.empty();) {
      const auto first = types(rest[0]);
      size_t count = 1;
      while (first && count < std::min<size_t>(rest.size(), kMostLookups) && types(rest[count]) == first) ++count;
      parts.push_back(count > 1 ? join(concat, rest.first(count)) : rest[0]);
      rest = rest.subspan(count);
    }
    concat.inputs = std::move(parts);
  }

  Lowered& lowered_;
  Schedule& schedule_;
  PrivateWriters writers_;
  std::vector<Layer> layers_;
};

}  // namespace

void fuse_lookups(Lowered& lowered) { LookupFuser(lowered).run(); }

}  // namespace ingot::cuda
