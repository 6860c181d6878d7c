#include "cuda/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "cuda/device/overflow.h"
#include "cuda/table.h"
#include "graph/graph.h"
#include "plan/attention_views.h"
#include "plan/formats.h"
#include "plan/lower.h"
#include "plan/siblings.h"
#include "plan/stacks.h"

namespace ingot::cuda {
namespace {

/// Kernels count elements in 32 bits, with room for a last block of threads.
constexpr int64_t kMostElements = (int64_t{1} << 31) - (1 << 16);

Lowered lower_for_gpu(const Graph& graph, const ProgramOptions& program_options, ConstantCache& cache) {
  const PlanOptions& options = program_options.plan;
  const auto is_pinned = [&](const Node& node) { return std::ranges::count(options.fp32_layers, node.name()) > 0; };
  Graph merged = graph;
  for (const auto merge : {merge_summed_convolutions, merge_sibling_convolutions, merge_attention_projections})
    merged = merge(merged, is_pinned, cache);
  const auto takes_epilogue = [](const Schedule& alone) {
    return kernels_have(&Kernel::takes_epilogue, alone, alone.layers[0]);
  };
  // One operand is kept free for an integer layer's zero-point correction.
  const LoweringRules rules{.takes_epilogue = takes_epilogue,
                            .precision = options.precision,
                            .fp32_layers = options.fp32_layers,
                            .most_operands = kMostOperands - 1,
                            .unfolds_computed_filters = !options.lean,
                            .convolves_planes = true,
                            .fuses_past_codes = true,
                            .attention_depth_multiple = 8};
  Lowered lowered{lower(merged, rules, cache)};
  join_depthwise_slices(lowered.schedule, cache);
  fuse_neighbours(lowered);
  fold_moves_into_attention(lowered.schedule, 8, 5);
  choose_formats(lowered.schedule, options.allow_tf32);
  fuse_dense_chains(lowered);
  fuse_lookups(lowered);
  place_rows(lowered);
  fold_norms(lowered, program_options, cache);
  fuse_expectations(lowered);
  lowered.watch = plan_overflow_watch(lowered);
  prepare_products(lowered, program_options, cache);
  sum_before_group_norms(lowered, program_options);
  add_key_spans(lowered);
  join_pools(lowered);
  if (program_options.joins != ProgramOptions::Joins::never) {
    const size_t apart = lowered.schedule.layers.size();
    pair_pointwise_with_depthwise(lowered, program_options);
    join_into_strips(lowered, program_options);
    join_dense_layers(lowered, program_options);
    read_in_pieces(lowered, program_options);
    read_factors_in_place(lowered, program_options);
    lowered.has_joins = lowered.schedule.layers.size() < apart;
  }
  read_through_moves(lowered);
  fuse_sample_inputs(lowered);
  map_arithmetic(lowered);
  return lowered;
}

MemoryPlan place_tensors(Lowered& lowered, const ProgramOptions& options) {
  return plan_memory(
      lowered.schedule,
      {.takes_pitch = [&](const Layer& layer,
                          int slot) { return lowered.takes_pitch(layer) && !lowered.reads_view_of(layer, slot); },
       .takes_spread = [&](const Layer& layer,
                           const std::vector<Spread>& axes) { return lowered.takes_spread(layer, axes); },
       .overwrites =
           [&](const Layer& layer, int slot) {
             const Note& note = lowered.note(layer);
             return !options.repeatable && !note.repack && !lowered.reads_view_of(layer, slot) &&
                    (layer.is<work::Map>() || note.gemm || note.tandem);
           },
       .own_pitch = [&](int slot) { return lowered.pitches.contains(slot) ? lowered.pitches.at(slot) : 0; },
       .view_alignment = kViewAlignment,
       .alignment = 256,
       .concurrent = !options.plan.lean});
}

std::string signature_of(const LayerScope& scope) {
  std::string text = fmt::format("{} {} {} {}", scope.layer.operators(), to_string(scope.layer.operation.attributes),
                                 scope.options.plan.units, scope.options.plan.allow_tf32);
  std::vector<int> slots = scope.layer.reads();
  slots.push_back(scope.layer.outputs[0]);
  for (const int slot : slots)
    text += " " + to_string(TensorType{scope.schedule.slot(slot).dtype, scope.schedule.slot(slot).shape});
  return text;
}

Offers offers_for(LayerScope& scope) {
  std::vector<int> slots = scope.layer.reads();
  slots.insert(slots.end(), scope.layer.outputs.begin(), scope.layer.outputs.end());
  for (const int slot : slots) {
    const Shape& shape = scope.schedule.slot(slot).shape;
    INGOT_CHECK(shape.empty() || element_count(shape, 0, rank_of(shape) - 1) * scope.pitch(slot) <= kMostElements,
                limit_exceeded,
                "'{}': a tensor of shape {} is past the GPU kernels' limit of 2^31 elements; use a smaller batch",
                scope.layer.name, to_string(shape));
  }
  Offers offers;
  for (const Kernel* row : kernels_for(scope.schedule, scope.layer, scope.note)) {
    for (Offer& offer : row->offers(scope)) {
      offer.row = row;
      if (offer.name.empty()) offer.name = row->name;
      if (offer.estimate == 0) offer.estimate = scope.speeds().of(row->tier).microseconds(scope.schedule, scope.layer);
      offers.push_back(std::move(offer));
    }
  }
  INGOT_CHECK(!offers.empty(), unsupported, "the operator has none");
  return offers;
}

/// A multiprocessor must be idle to divide its storage anew, so a kernel that needs more shared memory than the one
/// before cannot start early. Small layers gain more from that than from a larger cache, unless they select, which
/// reads its keys again in every pass. A plan keeps to one choice, since a mixture costs large batches up to 6%.
bool prefers_shared_memory(const Schedule& schedule, int multiprocessors) {
  constexpr size_t kMostMeanBytesPerMultiprocessor = 16 << 10;
  if (schedule.layers.size() < 2) return false;
  size_t bytes = 0;
  for (const Layer& layer : schedule.layers) {
    if (layer.is<Detection>() || (layer.is<work::Select>() && layer.get<work::Select>().gives_values)) return false;
    bytes += bytes_of(schedule.slot(layer.outputs[0]));
  }
  return bytes <= kMostMeanBytesPerMultiprocessor * multiprocessors * schedule.layers.size();
}

Step kernel_step(LayerScope& scope) {
  Offers offers = offers_for(scope);
  Step step;
  std::stable_sort(offers.begin(), offers.end(),
                   [](const Offer& a, const Offer& b) { return a.estimate < b.estimate; });
  if (offers.size() > 1) step.signature = signature_of(scope);
  if (const auto* tuned = scope.options.tuned; tuned && tuned->contains(step.signature)) {
    std::stable_partition(offers.begin(), offers.end(),
                          [&](const Offer& offer) { return offer.name == tuned->at(step.signature); });
  }
  if (!scope.options.every_variant) offers.resize(1);
  for (const Offer& offer : offers) step.variants.push_back({offer.name, offer.make(), offer.estimate, offer.row});
  return step;
}

Step step_for(LayerScope& scope) {
  const Description& speeds = scope.speeds();
  const Layer& layer = scope.layer;
  if (layer.is<work::Custom>()) {
    for (const int slot : layer.reads()) scope.address(slot);
    return {Step::Kind::custom, {{"custom", {}, speeds.tuned.microseconds(scope.schedule, layer)}}};
  }
  try {
    return kernel_step(scope);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    const std::string reason =
        fmt::format("'{}' ({}) has no GPU kernel: {}", layer.name, layer.operators(), error.what());
    // The host computes only what the graph itself says, not a layer that the GPU's own rewrites have changed.
    const Note& note = scope.note;
    INGOT_CHECK((layer.operation.op || layer.is<work::Map>()) && !note.gemm && !note.pair && !note.tandem &&
                    !note.repack && !note.positions && note.prologue.empty() && note.views.empty() && note.axes.empty(),
                unsupported, "{}", reason);
    INGOT_CHECK(scope.options.plan.allow_fallback, unsupported, "{}; and fallback to the CPU is off", reason);
    return {Step::Kind::host, {{"host", {}, speeds.reference.microseconds(scope.schedule, layer)}}, reason};
  }
}

}  // namespace

Address Program::address_of(int slot) const {
  const SlotPlacement& placement = memory.placements[slot];
  switch (placement.space) {
    case SlotPlacement::Space::constant:
      return constant_slots.at(slot);
    case SlotPlacement::Space::input:
      return {Address::Space::input, placement.index, placement.offset};
    case SlotPlacement::Space::output:
      return {Address::Space::output, placement.index, placement.offset};
    default:
      return {Address::Space::arena, 0, placement.offset};
  }
}

std::set<KernelSource> Program::kernels() const {
  std::set<KernelSource> sources = {transfer_kernel()};
  for (const Step& step : steps) {
    for (const Variant& variant : step.variants) {
      for (const Launch& launch : variant.launches) sources.insert(launch.kernel);
    }
  }
  return sources;
}

PlanInfo Program::describe() const {
  PlanInfo info{.activation_bytes = memory.arena_bytes,
                .peak_live_bytes = memory.peak_live_bytes,
                .scratch_bytes = scratch_bytes};
  for (size_t i = 0; i < steps.size(); ++i) {
    const Variant& variant = steps[i].variants[0];
    // What a custom kernel's speed is like, only its author knows.
    const Tier tier = variant.row                         ? variant.row->tier
                      : steps[i].kind == Step::Kind::host ? Tier::reference
                                                          : Tier::tuned;
    info.layers.push_back(ingot::describe(schedule, schedule.layers[i], variant.name, tier, variant.estimate));
  }
  for (const Constant& constant : constants) info.weight_bytes += constant.bytes;
  return info;
}

bool has_kernel(const Node& node, const PlanOptions& options) {
  if (definition(node).dynamic) return false;
  const Schedule alone = single_layer(node, {.precision = options.precision, .fp32_layers = options.fp32_layers});
  return !kernels_for(alone, alone.layers[0]).empty();
}

Program make_program(const Graph& graph, const ProgramOptions& given, ConstantCache& cache) {
  Program program;
  ProgramOptions options = given;
  if (options.plan.precision == Precision::fp16 || options.plan.precision == Precision::int8)
    program.weight_findings = pin_layers_with_huge_weights(graph, options.plan.fp32_layers, cache);
  Lowered lowered = lower_for_gpu(graph, options, cache);
  program.memory = place_tensors(lowered, options);
  program.schedule = std::move(lowered.schedule);
  program.watch = std::move(lowered.watch);
  program.has_joins = lowered.has_joins;
  program.findings = std::move(lowered.findings);
  program.prefers_shared_memory = prefers_shared_memory(program.schedule, options.plan.units);
  for (int i = 0; i < std::ssize(program.schedule.layers); ++i) {
    LayerScope scope(program, lowered, options, i);
    program.steps.push_back(step_for(scope));
    program.sweeps += scope.layer.is<work::GroupNorm>() && !scope.has_input(1) ? 2 : 1;
  }
  return program;
}

}  // namespace ingot::cuda
