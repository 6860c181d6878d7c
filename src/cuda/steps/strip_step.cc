// Dense layers of 8 bits, with the norms between them, as one kernel.
#include <fmt/core.h>

#include <algorithm>

#include "base/shape.h"
#include "cuda/steps/wgmma.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// What only a norm's `Part` has.
std::string describe_norm(StripParams::Part& params, const Strip::Part& part) {
  params.epsilon = static_cast<float>(part.layer.get<work::Norm>().epsilon);
  if (part.codes.empty()) return "";
  const Instruction& quantize = part.codes.back();
  params.codes_per_unit = static_cast<float>(1 / quantize.alpha);
  params.zero = static_cast<float>(quantize.beta);
  return fmt::format("using Code = {};", type_name(quantize.dtype));
}

Launch strip_launch(LayerScope& scope) {
  const Strip& strip = *scope.note.strip;
  Draft<StripParams> draft(scope);
  draft.define("PARTS", std::ssize(strip.parts));
  draft.define_type("Accumulator", DType::int32);
  draft.add_code("template <int> struct Part;\n");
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
    draft.add_code(fmt::format(
        "template <> struct Part<{0}> {{ using Epilogue = Epilogue{0}; using Source = {1}; "
        "static constexpr int kNorm = {2}, kDepth = {3}, kColumns = {4}, kFrom = {5}, kTo = {6}, kStores = {7};\n"
        "{8} }};\n",
        i, type_name(x.dtype), norm ? 2 - norm->centres : 0, x.shape.back(), epilogue.shape.back(),
        i % 2 ? strip.shared_bytes - part.read_bytes : 0, i % 2 ? 0 : strip.shared_bytes - part.written_bytes,
        std::ranges::count(scope.layer.outputs, part.layer.outputs[0]),
        norm ? describe_norm(params, part)
             : "static " + wgmma_code(kStripRows, x.dtype, {.a_in_registers = true, .a_is_weights = true})));
  }
  draft.point(draft.p.x, scope.address(scope.layer.inputs[0]));
  draft.p.pitch = static_cast<int>(scope.pitch(scope.layer.inputs[0]));
  return draft.finish("strip.cu", ceil_div(draft.p.rows, kStripRows), kStripThreads, strip.shared_bytes);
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
