// Sequences and optionals, which are resolved while importing. One that a loop has grown is a stack of its elements.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Items as_sequence(const Values& elements) {
  Item item;
  item.sequence.emplace(elements.begin(), elements.end());
  return {item};
}

Values sequence_input(const Call& call) {
  const auto& sequence = call.item(0).sequence;
  INGOT_CHECK(!call.item(0).hidden_start && !call.item(0).stacked, unsupported,
              "this is unsupported for a sequence that a loop grows: a loop may append to one, which can then be "
              "indexed or joined");
  INGOT_CHECK(sequence, invalid_model, "input 0 must be a sequence");
  return sequence ? Values(sequence->begin(), sequence->end()) : Values();
}

/// Input `input` as a place among `length` elements, or one past them if `may_be_end`. It defaults to the last such.
int64_t position_in(const Call& call, size_t input, int64_t length, bool may_be_end = false) {
  const int64_t last = may_be_end ? length : length - 1;
  const int64_t position = call.optional(input) ? constant_ints(as_scalar(call.input(input)), "the position")[0] : last;
  INGOT_CHECK(position >= -length && position <= last && last >= 0, invalid_model,
              "position {} is out of range for a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

Value lower_sequence_at(Call& call) {
  if (const Value& stacked = call.item(0).stacked) return gather(stacked, as_scalar(call.input(1)));
  const Values elements = sequence_input(call);
  if (!call.input(1).constant()) return gather(stack(elements, 0), as_scalar(call.input(1)));
  return elements[position_in(call, 1, std::ssize(elements))];
}

Items lower_sequence_insert(Call& call) {
  if (Item item = call.item(0); !call.optional(2) && (item.sequence || item.stacked)) {
    if (item.sequence) item.sequence->push_back(call.input(1));
    if (item.stacked) item.stacked = concat({item.stacked, unsqueeze(call.input(1), {0})}, 0);
    return {item};
  }
  Values elements = sequence_input(call);
  elements.insert(elements.begin() + position_in(call, 2, std::ssize(elements), true), call.input(1));
  return as_sequence(elements);
}

Items lower_sequence_erase(Call& call) {
  Values elements = sequence_input(call);
  elements.erase(elements.begin() + position_in(call, 1, std::ssize(elements)));
  return as_sequence(elements);
}

Items lower_split_to_sequence(Call& call) {
  const Value x = call.input();
  const Value split = call.optional(1);
  const int64_t axis = call.integer("axis", 0);
  const bool keep_axis = call.flag("keepdims", true) || split;
  if (split && rank_of(split) == 1) {
    INGOT_CHECK(has_static_shape(split), unsupported, "the number of parts must be fixed");
    return as_sequence(
        split_axis(x, axis, split.shape()[0], [&](int64_t i) { return gather(split, ints_like(x, {i})); }));
  }
  INGOT_CHECK((!split || split.constant()) && size_at(x, axis).constant(), unsupported,
              "a number of parts that depends on a run is unsupported");
  const int64_t length = split ? to_ints(as_scalar(split).constant())[0] : 1;
  INGOT_CHECK(length > 0, invalid_model, "the parts' size must be positive");
  const int64_t whole = to_ints(size_at(x, axis).constant())[0];
  Values parts =
      split_axis(x, axis, whole == 0 ? 0 : (whole - 1) / length + 1, [&](int64_t) { return ints_like(x, {length}); });
  for (Value& part : parts) part = keep_axis ? part : squeeze(part, {axis});
  return as_sequence(parts);
}

Value lower_concat_from_sequence(Call& call) {
  const int64_t axis = call.integer("axis");
  if (const Value& stacked = call.item(0).stacked) {
    if (call.flag("new_axis")) return move_axis(stacked, 0, axis);
    const int place = normalize_axis(axis, rank_of(stacked) - 1);
    return merge_axes(move_axis(stacked, 0, place), place, place + 2);
  }
  return call.flag("new_axis") ? stack(sequence_input(call), axis) : concat(sequence_input(call), axis);
}

Value lower_sequence_length(Call& call) {
  const Value& stacked = call.item(0).stacked;
  return stacked ? as_scalar(size_at(stacked, 0))
                 : call.graph().constant(Tensor::scalar(std::ssize(sequence_input(call))));
}

Items lower_optional(Call& call) {
  call.ignore({"type"});
  return {call.item(0)};
}

Items lower_sequence_empty(Call& call) {
  call.ignore({"dtype"});
  return as_sequence({});
}

}  // namespace

Rules sequence_rules() {
  return {
      {"SequenceEmpty", lower_sequence_empty},
      {"SequenceConstruct", [](Call& c) { return as_sequence(c.inputs()); }},
      {"SequenceAt", lower_sequence_at},
      {"SequenceInsert", lower_sequence_insert},
      {"SequenceErase", lower_sequence_erase},
      {"SequenceLength", lower_sequence_length},
      {"SplitToSequence", lower_split_to_sequence},
      {"ConcatFromSequence", lower_concat_from_sequence},
      {"Optional", lower_optional},
      {"OptionalGetElement", [](Call& c) { return Items{c.item(0)}; }},
      {"OptionalHasElement",
       [](Call& c) {
         return c.graph().constant(Tensor::scalar(c.item(0).value || c.item(0).sequence || c.item(0).stacked));
       }},
  };
}

}  // namespace ingot::onnx
