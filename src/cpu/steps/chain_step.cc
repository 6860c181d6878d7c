// Layers that a fusion has joined, each made by its own row of the table.
#include "cpu/steps/products.h"

namespace ingot::cpu {
namespace {

bool all_parts_take_pitch(const Schedule& schedule, const Layer& layer, int slot) {
  return std::ranges::all_of(layer.parts, [&](const Layer& part) {
    const Kernel& row = kernel_for(schedule, part);
    const bool touches = std::ranges::count(part.reads(), slot) + std::ranges::count(part.outputs, slot) > 0;
    return !touches || (row.takes_pitch && row.takes_pitch(schedule, part, slot));
  });
}

}  // namespace

RowStepPtr make_rows(const StepContext& context, std::span<const Layer> chain) {
  RowStepPtr step;
  for (const Layer& part : chain) step = kernel_for(context.schedule, part).make_rows(context, part, std::move(step));
  return step;
}

void add_chain_kernels(Kernels& table) {
  table.push_back({
      .name = "chain",
      .summary = "Dense and depthwise layers, with the layer before them, a few rows at a time",
      .takes = [](const Schedule&, const Layer& layer) { return ends_in<work::Product>(layer); },
      .make = [](const StepContext& context, const Layer& layer) -> StepPtr { return make_rows(context, layer.parts); },
      .example =
          [](Example& e) {
            const int64_t width = e.size(1, 24);
            return matmul(relu(matmul(e.input({e.size(150, 200), 9}), e.weights({9, width}))), e.weights({width, 5}));
          },
      .takes_pitch = all_parts_take_pitch,
      .in_place = true,
  });
  table.push_back({
      .name = "pooled convolution",
      .summary = "An FP32 convolution and the pool after it, if its windows do not overlap",
      .takes = [](const Schedule&, const Layer& layer) { return ends_in<work::Pool>(layer); },
      .make = [](const StepContext& context,
                 const Layer& layer) { return make_convolution(context, layer.parts.front(), &layer.parts.back()); },
      .example =
          [](Example& e) {
            return max_pool(conv(e.picture(3), e.weights({e.size(1, 40), 3, 2, 2})), {2, 2});
          },
      .takes_pitch = all_parts_take_pitch,
  });
}

}  // namespace ingot::cpu
