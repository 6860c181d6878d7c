// Dense layers of 8 bits, with the norms between them, as one kernel.
#include <fmt/core.h>

#include <algorithm>

#include "base/shape.h"
#include "cuda/steps/strip_stages.h"
#include "cuda/steps/wgmma.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// What only a norm's `Part` has.
std::string describe_norm(StripParams::Part& params, const Strip::Part& part) {
  params.epsilon = static_cast<float>(part.layer.get<work::Norm>().epsilon);
  const Expression& steps = part.codes.empty() ? part.layer.epilogue : part.codes;
  const bool only_quantizes = steps.size() == 2 && steps[1].function == Function::quantize;
  if (!only_quantizes) return "static constexpr bool kOnlyQuantizes = false;";
  params.codes_per_unit = static_cast<float>(1 / steps[1].alpha);
  params.zero = static_cast<float>(steps[1].beta);
  return fmt::format("static constexpr bool kOnlyQuantizes = {}; using Code = {};", part.codes.empty(),
                     type_name(steps[1].dtype));
}

/// What only a product's has. Its residual is an operand that is stored as its result is.
std::string describe_product(const ExpressionSpec& epilogue, DType element) {
  const auto residual = std::ranges::find_if(epilogue.operands, [&](const Strided& operand) {
    return operand.varies_by_row() && is_half(operand.dtype) && operand.dtype == epilogue.result->dtype &&
           operand.is_packed(epilogue.shape, 8);
  });
  const bool is_staged =
      residual != epilogue.operands.end() && std::ranges::count_if(epilogue.operands, &Strided::varies_by_row) == 1;
  return fmt::format(
      "static constexpr int kResidual = {0};\n"
      "template <class Values> static INLINE auto& residual(Values& values) {{ return values.operand{1}; }}\nstatic "
      "{2}",
      is_staged ? residual - epilogue.operands.begin() : -1, residual - epilogue.operands.begin(),
      wgmma_code(kStripRows, element, {.a_is_weights = true}));
}

TensorMapSpec slabs_map(const ExpressionSpec& epilogue, int64_t pitch) {
  return {epilogue.result->address, 2,   {uint64_t(epilogue.shape.back()), uint64_t(epilogue.rows())},
          {2 * uint64_t(pitch)},    128, kStripRows};
}

Launch strip_launch(LayerScope& scope) {
  const Strip& strip = *scope.note.strip;
  Draft<StripParams> draft(scope);
  draft.define("PARTS", std::ssize(strip.parts));
  draft.define_type("Accumulator", DType::int32);
  draft.add_code("template <int> struct Part;\n");
  int maps = 0;
  for (size_t i = 0; i < strip.parts.size(); ++i) {
    const Strip::Part& part = strip.parts[i];
    const auto* norm = part.layer.as<work::Norm>();
    const Slot& x = scope.schedule.slot(part.layer.inputs[0]);
    StripParams::Part& params = draft.p.parts[i];
    ExpressionSpec epilogue = scope.epilogue_of(part.layer);
    epilogue.vector = norm ? 16 : 2;
    draft.p.rows = static_cast<int>(epilogue.rows());
    draft.add_expression(fmt::format("Epilogue{}", i), params.io, epilogue, true);
    if (!norm) draft.point(params.weights, scope.add_constant(strip_weights(scope.schedule, part.layer)));
    const bool stores = std::ranges::count(scope.layer.outputs, part.layer.outputs[0]) > 0;
    draft.add_code(fmt::format("template <> struct Part<{0}> {{ using Epilogue = Epilogue{0}; using Source = {1};\n", i,
                               type_name(x.dtype)));
    for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
             {"kNorm", norm ? 2 - norm->centres : 0},
             {"kDepth", x.shape.back()},
             {"kStageSteps", stage_steps(x.shape.back())},
             {"kColumns", epilogue.shape.back()},
             {"kFrom", i == 0 ? 0 : written_at(strip, i - 1)},
             {"kTo", written_at(strip, i)},
             {"kOverlaps", part.read_bytes + part.written_bytes > strip.shared_bytes},
             {"kStores", stores},
             {"kMap", maps},
             {"kReadsRows", std::ranges::any_of(epilogue.operands, &Strided::varies_by_row)}})
      draft.add_code(fmt::format("static constexpr int {} = {};\n", name, value));
    draft.add_code((norm ? describe_norm(params, part) : describe_product(epilogue, x.dtype)) + "};\n");
    if (!norm && stores && is_half(epilogue.result->dtype))
      draft.add_tensor_map(draft.p.results[maps++], slabs_map(epilogue, scope.pitch(part.layer.outputs[0])));
  }
  draft.point(draft.p.x, scope.address(scope.layer.inputs[0]));
  draft.p.pitch = static_cast<int>(scope.pitch(scope.layer.inputs[0]));
  const int64_t room = scope.options.target.shared_bytes - 16 * kStripBarriers;
  draft.add_code("#define PLACES");
  for (int64_t i = 0; const StripStage& stage : place_stages(scope.schedule, strip, room))
    draft.add_code(fmt::format(" {{{}, {}}},", stage.start / 16, ++i - stage.after));
  draft.add_code("\n");
  draft.define("TENSOR_BYTES", strip.shared_bytes);
  draft.define("BARRIERS", room);
  return draft.finish("strip.cu", ceil_div(draft.p.rows, kStripRows), kStripThreads + 32 * kStripFeeders,
                      scope.options.target.shared_bytes);
}

Value two_integer_layers(Example& e) {
  const auto product = [&](const Value& x, int64_t columns) {
    const Value weights = e.weights({x.shape().back(), columns}, DType::int8);
    return cast(add_op(Op::MatMulInteger, {x, weights}), DType::float32);
  };
  const Value wide = product(e.input({e.size(10900, 11000), 192}, DType::uint8), 192);
  return product(quantize(wide, Tensor::scalar(2048.0F), Tensor::scalar<int8_t>(0)), 192);
}

}  // namespace

void add_strip_kernels(Kernels& table) {
  table.push_back({
      .name = "strip",
      .summary = "On Hopper, narrow 8-bit dense layers of many rows, with the norms between them",
      .takes = takes_all<work::Strip>,
      .offers = one_launch<strip_launch>,
      .example = two_integer_layers,
      .takes_pitch = true,
  });
}

}  // namespace ingot::cuda
