#include "cpu/blocked_product.h"

#include <algorithm>
#include <utility>

namespace ingot::cpu {
namespace {

/// A block with fewer rows spends longer fetching a panel than using it.
constexpr int64_t kFewestRows = 24;
/// Below this many multiplications, a task takes about as long as handing it to another thread.
constexpr int64_t kSmallestTask = 1 << 16;
/// Lets threads that run at different speeds finish together.
constexpr int64_t kTasksPerThread = 4;

}  // namespace

BlockedProduct::BlockedProduct(const StepContext& context, const Layer& layer, int64_t lanes, int64_t panel_columns,
                               RowStepPtr producer)
    : geometry_(geometry_of(context.schedule, layer)),
      layout_(geometry_, lanes, panel_columns),
      input_(context.matrix(layer.inputs[0])),
      output_(context.matrix(layer.outputs[0])),
      producer_(std::move(producer)) {
  if (!producer_) return;
  thread_scratch = producer_->thread_scratch;
  kernel = producer_->kernel + " + ";
}

void BlockedProduct::divide_work(const Target& target, const Footprint& footprint) {
  rows_per_result_ = footprint.rows_per_result;
  const int64_t rows = output_.rows;
  const int64_t panels = std::ssize(layout_.panels);
  const int64_t l2 = target.caches.l2;
  const int64_t fewest_rows = ceil_div(kFewestRows, footprint.rows_per_result);
  const int64_t row_work = layout_.depth() * layout_.total_width * footprint.rows_per_result;
  const int64_t wanted_tasks = target.threads == 1 ? 1
                                                   : std::min(target.threads * kTasksPerThread,
                                                              ceil_div(rows, ceil_div(kSmallestTask, row_work)));

  // Weights that stay in the cache are swept over small blocks, which keeps the activations nearer still. Others are
  // fetched once per block, so blocks are as large as the cache allows.
  const bool resident = footprint.weight_bytes <= l2 / 2;
  const int64_t most_rows = resident
                                ? std::min(l2 / 8 / (footprint.row_bytes + output_.columns * output_.element_bytes),
                                           kMostRows / footprint.rows_per_result)
                                : std::min(l2 / 2 / footprint.row_bytes, 4 * kMostRows / footprint.rows_per_result);
  blocks_ = ceil_div(rows, std::max(most_rows, (resident ? 1 : 2) * fewest_rows));
  const bool by_rows = resident && (producer_ || footprint.weight_bytes < rows * footprint.row_bytes);
  blocks_ = std::max(blocks_, std::min(by_rows ? wanted_tasks : ceil_div(wanted_tasks, panels), rows / fewest_rows));
  if (blocks_ > target.threads) blocks_ = std::min(round_up(blocks_, target.threads), rows);
  block_rows_ = ceil_div(rows, blocks_);

  const int64_t tasks =
      std::max(wanted_tasks, resident || target.threads == 1 ? 1 : 4 * kTasksPerThread * target.threads);
  task_panels_ = producer_ ? panels : std::max<int64_t>(panels / ceil_div(tasks, blocks_), 1);
  task_panels_ = std::max(task_panels_, std::min(footprint.least_panels, panels * blocks_ / (2 * target.threads)));
  task_panels_ = std::min(task_panels_, panels);

  prepared_block_ = thread_scratch.add<int64_t>(1);
  if (producer_) produced_ = thread_scratch.add<std::byte>(block_rows_ * input_.pitch * input_.element_bytes);
  if (windows_) windows_->reserve(thread_scratch, block_rows_ * footprint.rows_per_result);
}

void BlockedProduct::produce(const Frame& frame, int thread, int64_t first, int64_t rows) const {
  for (int64_t done = 0; producer_ && done < rows; done += kMostRows) {
    void* to = frame.scratch<void>(thread, produced_ + done * input_.pitch * input_.element_bytes);
    producer_->compute_rows(frame, thread, first + done, std::min(kMostRows, rows - done), to, input_.pitch);
  }
}

Upcoming BlockedProduct::panel_after(const Panel& panel, const void* weights, int64_t depth) const {
  const Panel& next = &panel == &layout_.panels.back() ? layout_.panels.front() : (&panel)[1];
  return {static_cast<const int32_t*>(weights) + next.start * depth, next.width * depth * 4};
}

Upcoming BlockedProduct::inputs_of(const Frame& frame, int64_t first, int64_t rows) const {
  if (producer_) return producer_->inputs_of(frame, first, rows);
  return new_inputs(frame, geometry_, input_, first * rows_per_result_, rows * rows_per_result_);
}

void BlockedProduct::run(const Frame& frame) const {
  const int64_t panels = std::ssize(layout_.panels);
  const int64_t runs = ceil_div(panels, task_panels_);
  for (int thread = 0; runs > 1 && thread < frame.pool.size(); ++thread) {
    *frame.scratch<int64_t>(thread, prepared_block_) = -1;
  }
  frame.pool.run(blocks_ * runs, [&](int64_t task, int thread) {
    const int64_t block = task / runs;
    const int64_t first = output_.rows * block / blocks_;
    const int64_t rows = output_.rows * (block + 1) / blocks_ - first;
    if (runs == 1 || std::exchange(*frame.scratch<int64_t>(thread, prepared_block_), block) != block) {
      prepare(frame, thread, first, rows);
    }
    // Large blocks would push their own data out of the cache, and use each input long enough to hide its fetching.
    const int64_t next_rows = runs == 1 ? std::min(rows, output_.rows - first - rows) : 0;
    const Upcoming next = next_rows > 0 ? inputs_of(frame, first + rows, next_rows) : Upcoming();
    const auto run_start = [&](int64_t run) { return layout_.panels.begin() + panels * run / runs; };
    multiply(frame, {thread, first, rows, std::span(run_start(task % runs), run_start(task % runs + 1)), next,
                     frame.at<std::byte>(output_, first), output_.pitch});
  });
}

void BlockedProduct::compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                                  int64_t pitch) const {
  for (int64_t done = 0; done < rows; done += block_rows_) {
    const int64_t count = std::min(block_rows_, rows - done);
    prepare(frame, thread, first + done, count);
    for (int64_t panel = 0; panel < std::ssize(layout_.panels); panel += task_panels_) {
      const auto panels = std::span(layout_.panels).subspan(panel);
      multiply(frame, {thread,
                       first + done,
                       count,
                       panels.first(std::min(task_panels_, std::ssize(panels))),
                       {},
                       static_cast<std::byte*>(output) + done * pitch * output_.element_bytes,
                       pitch});
    }
  }
}

}  // namespace ingot::cpu
