#include "plan/kernel_table.h"

#include <algorithm>

#include "graph/graph.h"

namespace ingot {

Value Example::indices(const Shape& shape, int64_t length) {
  const Value any = input(shape, DType::int64);
  return add_op(Op::FMod, {any, scalar_like(any, static_cast<double>(length))});
}

double Rates::microseconds(const Schedule& schedule, const Layer& layer) const {
  double written = 0;
  for (const int slot : layer.outputs) written += static_cast<double>(bytes_of(schedule.slot(slot)));
  double read = 0;
  layer.for_each_read([&](int slot) {
    const auto bytes = static_cast<double>(bytes_of(schedule.slot(slot)));
    // An expression may read a part of a larger tensor.
    read += layer.is<work::Map>() ? std::min(bytes, 2 * written) : bytes;
  });
  if (layer.is<work::Gather>() || layer.is<work::Slice>() || layer.is<work::Embedding>()) read = written;
  return start_microseconds +
         std::max(layer.work.flops / flops_per_microsecond, (read + written) / bytes_per_microsecond);
}

}  // namespace ingot
