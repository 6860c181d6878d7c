#include "cpu/steps/step.h"

#include "base/stowage.h"

namespace ingot::cpu {

void RowStep::run_rows(const Frame& frame, const Matrix& output, int64_t grain) const {
  frame.pool.run_ranges(output.rows, grain, [&](int64_t first, int64_t last, int thread) {
    for (; first < last; first += kMostRows) {
      compute_rows(frame, thread, first, std::min(kMostRows, last - first), frame.at<void>(output, first),
                   output.pitch);
    }
  });
}

Matrix StepContext::matrix(int index) const {
  const Shape& shape = slot(index).shape;
  const int64_t columns = shape.empty() ? 1 : shape.back();
  return {.slot = index,
          .rows = shape.empty() ? 1 : element_count(shape, 0, rank_of(shape) - 1),
          .columns = columns,
          .pitch = std::max(memory.placements[index].pitch, columns),
          .element_bytes = static_cast<int64_t>(size_of(slot(index).dtype))};
}

Shape StepContext::strides(int index) const {
  Shape padded = slot(index).shape;
  if (!padded.empty()) padded.back() = matrix(index).pitch;
  return dense_strides(padded);
}

std::shared_ptr<const Buffer> StepContext::begin_packing(const std::string& recipe,
                                                         const std::vector<Tensor>& sources) const {
  for (const Tensor& source : sources) weights.sources.push_back(address_of(source));
  if (recipes) recipes->push_back(recipe);
  const detail::Stowage* stowage = sources.size() == 1 ? detail::Stowage::of(sources[0]) : nullptr;
  return stowage ? std::static_pointer_cast<const Buffer>(stowage->form(recipe)) : nullptr;
}

void StepContext::fill(const Buffer& packed, int64_t tasks, const std::function<void(int64_t)>& task) const {
  // Packing is bound by memory and page faults, which more threads than this do not speed up.
  constexpr int kMostThreads = 8;
  constexpr size_t kWorthThreads = 256 << 10;
  if (packed.bytes() < kWorthThreads) {
    for (int64_t i = 0; i < tasks; ++i) task(i);
    return;
  }
  if (!packers) packers = std::make_unique<ThreadPool>(std::min(target.threads, kMostThreads));
  packers->run(tasks, [&](int64_t i, int) { task(i); });
}

}  // namespace ingot::cpu
