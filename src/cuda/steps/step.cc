#include "cuda/steps/step.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/shape.h"

namespace ingot::cuda {

LayerScope::LayerScope(Program& program, const Lowered& lowered, const ProgramOptions& options, int index)
    : LayerScope(program, lowered, options, index, program.schedule.layers[index]) {}

LayerScope::LayerScope(Program& program, const Lowered& lowered, const ProgramOptions& options, int index,
                       const Layer& layer)
    : layer(layer),
      note(lowered.note(layer)),
      schedule(program.schedule),
      options(options),
      index(index),
      program_(program),
      lowered_(lowered) {}

Address LayerScope::add_constant(Constant constant) {
  program_.constants.push_back(std::move(constant));
  return {Address::Space::constant, static_cast<int>(program_.constants.size()) - 1};
}

Address LayerScope::add_table(const Tensor& table) {
  const XXH128_hash_t hash = XXH3_128bits(table.data(), table.bytes());
  return add_constant(
      {fmt::format("table {:x} {:x}", hash.high64, hash.low64), {}, [table] { return table; }, table.bytes()});
}

Address LayerScope::add_scratch(size_t bytes) {
  const size_t offset = program_.memory.arena_bytes + program_.scratch_bytes;
  program_.scratch_bytes += round_up(static_cast<int64_t>(bytes), 256);
  return {Address::Space::arena, 0, offset};
}

Address LayerScope::address(int slot) {
  const Tensor& constant = schedule.slot(slot).constant;
  if (constant && !program_.constant_slots.contains(slot)) {
    program_.constant_slots[slot] =
        add_constant({"as it is", {constant}, [constant] { return constant; }, constant.bytes()});
  }
  return program_.address_of(slot);
}

Address LayerScope::overflow_flag() const {
  return {Address::Space::status, 0, offsetof(RunStatus, overflows) + index % RunStatus::kFlags * sizeof(uint32_t)};
}

std::optional<Flag> LayerScope::probe(const Layer& part) const {
  const auto found = program_.watch.probes.find(part.outputs[0]);
  return found == program_.watch.probes.end() ? std::nullopt : std::optional(found->second);
}

Shape LayerScope::shape_of(int slot) const {
  const auto axes = note.axes.find(slot);
  return axes == note.axes.end() ? schedule.slot(slot).shape : permuted(schedule.slot(slot).shape, axes->second);
}

Strided LayerScope::strided(int slot) {
  Shape padded = schedule.slot(slot).shape;
  if (!padded.empty()) padded.back() = pitch(slot);
  Shape strides = dense_strides(padded);
  if (const Spread& spread = program_.memory.placements[slot].spread; !spread.empty()) {
    const std::vector<Spread> runs = split_by_axis(spread, padded).value();
    std::ranges::transform(runs, strides.begin(), [](const Spread& axis) { return axis.back().stride; });
    return {address(slot), schedule.slot(slot).dtype, strides, runs};
  }
  const auto axes = note.axes.find(slot);
  return {address(slot), schedule.slot(slot).dtype,
          axes == note.axes.end() ? strides : permuted(strides, axes->second)};
}

Strided LayerScope::strided(int slot, const Shape& shape) {
  Strided tensor = strided(slot);
  const Shape own = shape_of(slot);
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) tensor.strides[axis] = 0;
  }
  tensor.strides.insert(tensor.strides.begin(), shape.size() - own.size(), 0);
  return tensor;
}

Strided LayerScope::strided(int slot, const OperandView& view) {
  Strided tensor{address(slot), schedule.slot(slot).dtype, view.part.strides, {}, view.turn};
  tensor.address.offset += view.part.offset * size_of(tensor.dtype);
  for (size_t axis = 0; axis < tensor.strides.size(); ++axis) {
    if (view.part.shape[axis] == 1) tensor.strides[axis] = 0;
  }
  return tensor;
}

ExpressionSpec LayerScope::epilogue_of(const Layer& part) {
  ExpressionSpec spec{schedule.slot(part.outputs[0]).shape, strided(part.outputs[0]), {}, part.epilogue};
  for (int i = 0; i < std::ssize(part.operands); ++i) {
    const auto view = note.views.find(i);
    spec.operands.push_back(view == note.views.end() ? strided(part.operands[i], spec.shape)
                                                     : strided(part.operands[i], view->second));
  }
  if (spec.shape.empty()) spec.add_unit_column();
  const OverflowWatch& watch = program_.watch;
  const int result = part.outputs[0];
  if (watch.knows(result)) spec.test = watch.tests[result];
  spec.probe = probe(part);
  spec.follows_sums = part.is<work::Product>() || part.is<work::PackedProduct>() || part.is<work::Norm>() ||
                      part.is<work::GroupNorm>() || part.is<work::Softmax>();
  return spec;
}

ExpressionSpec LayerScope::prologue() {
  if (has_input(0)) return reading(shape_of(layer.inputs[0]), strided(layer.inputs[0]));
  ExpressionSpec spec{note.source_shape, {}, {}, note.prologue};
  for (size_t i = Note::kPrologueInputs; i < layer.inputs.size(); ++i)
    spec.operands.push_back(strided(layer.inputs[i], spec.shape));
  return spec;
}

ExpressionSpec LayerScope::repacked() {
  ExpressionSpec spec{note.source_shape, {}, {}, layer.epilogue};
  for (const int operand : layer.operands) spec.operands.push_back(strided(operand, spec.shape));
  return spec;
}

LaunchDraft::LaunchDraft(const LayerScope& scope, const void* params, size_t size)
    : params_(static_cast<const std::byte*>(params)), size_(size), overflow_(scope.overflow_flag()) {
  define("FAST_MATH", scope.fast_math());
  add_code("#include \"io.cuh\"\n");
}

void LaunchDraft::define(std::string_view name, int64_t value) {
  definitions_ += fmt::format("#define {} {}\n", name, value);
}

void LaunchDraft::define_type(std::string_view name, DType dtype) {
  definitions_ += fmt::format("using {} = {};\n", name, type_name(dtype));
}

void LaunchDraft::add_expression(std::string_view name, Io& io, const ExpressionSpec& spec, bool fast_quantize) {
  const ExpressionCode code = generate_expression(name, spec, fast_quantize);
  add_code(code.text);
  io = code.io;
  point(io.overflow, overflow_);
  if (spec.result) point(io.result.data, spec.result->address);
  for (size_t i = 0; i < spec.operands.size(); ++i) point(io.operands[i].data, spec.operands[i].address);
}

Launch LaunchDraft::finish(const std::string& file, int64_t blocks, int threads, size_t shared_bytes) const {
  Launch launch = launch_;
  launch.kernel = {file, definitions_};
  launch.grid[0] = static_cast<unsigned>(std::max<int64_t>(blocks, 1));
  launch.threads = threads;
  launch.shared_bytes = static_cast<unsigned>(shared_bytes);
  launch.params.assign(params_, params_ + size_);
  return launch;
}

Launch LaunchDraft::finish_for_items(const std::string& file, int64_t items, int threads) const {
  return finish(file, ceil_div(items, threads), threads);
}

Offers only(std::vector<Launch> launches) {
  return {{"", 0, [launches = std::move(launches)] { return launches; }}};
}

int team_size(int64_t items) {
  return items > 256 ? 256
                     : static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(items / 2, 1, 32))));
}

}  // namespace ingot::cuda
