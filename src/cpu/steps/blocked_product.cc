#include "cpu/steps/blocked_product.h"

#include <algorithm>
#include <utility>

namespace ingot::cpu {
namespace {

/// A block with fewer rows spends longer fetching a panel than using it.
constexpr int64_t kFewestRows = 24;
/// With this many, the next panel arrives from main memory in time.
constexpr int64_t kRowsPerFetch = 72;
/// Below this many multiplications, a task takes about as long as handing it to another thread.
constexpr int64_t kSmallestTask = 1 << 16;
/// Lets threads that run at different speeds finish together.
constexpr int64_t kTasksPerThread = 4;

}  // namespace

BlockedProduct::BlockedProduct(const StepContext& context, const Layer& layer, int64_t lanes, int64_t panel_columns,
                               RowStepPtr producer)
    : geometry_(geometry_of(context.schedule, layer)),
      layout_(context.cache, geometry_, lanes, panel_columns),
      input_(context.matrix(layer.inputs[0])),
      output_(context.matrix(layer.outputs[0])),
      producer_(std::move(producer)) {
  if (!producer_) return;
  thread_scratch = producer_->thread_scratch;
  kernel = producer_->kernel + " + ";
}

void BlockedProduct::divide_work(const Target& target, const Footprint& footprint) {
  rows_per_result_ = footprint.rows_per_result;
  weights_ = footprint.weights;
  most_prefetched_ = target.caches.l2 / 4;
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
  const bool resident = weights_.bytes <= l2 / 2;
  fetches_outputs_ = resident && output_.pitch == output_.columns;
  const int64_t most_rows = resident
                                ? std::min(l2 / 8 / (footprint.row_bytes + output_.columns * output_.element_bytes),
                                           kMostRows / footprint.rows_per_result)
                                : std::min(l2 / 2 / footprint.row_bytes,
                                           producer_ ? kProducedRows : 4 * kMostRows / footprint.rows_per_result);
  blocks_ = ceil_div(rows, std::max(most_rows, (resident ? 1 : 2) * fewest_rows));
  const bool by_rows = resident && (producer_ || weights_.bytes < rows * footprint.row_bytes);
  blocks_ = std::max(blocks_, std::min(by_rows ? wanted_tasks : ceil_div(wanted_tasks, panels), rows / fewest_rows));
  // With rows enough to hide the fetching of all the weights, each thread keeps the rows that it had in the last layer.
  if (rows * footprint.rows_per_result >= kRowsPerFetch * target.threads)
    blocks_ = std::max<int64_t>(blocks_, target.threads);
  if (blocks_ > target.threads) blocks_ = std::min(round_up(blocks_, target.threads), rows);
  row_multiple_ = rows >= 4 * blocks_ * footprint.row_multiple ? footprint.row_multiple : 1;
  block_rows_ = ceil_div(ceil_div(rows, row_multiple_), blocks_) * row_multiple_;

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

int64_t BlockedProduct::block_start(int64_t block) const {
  return std::min(ceil_div(output_.rows, row_multiple_) * block / blocks_ * row_multiple_, output_.rows);
}

Upcoming BlockedProduct::weights_of(const Panel& panel) const {
  if (!weights_.data) return {};
  const int64_t column_bytes = weights_.bytes / layout_.total_width;
  return {static_cast<const std::byte*>(weights_.data) + panel.start * column_bytes,
          std::min(panel.width * column_bytes, most_prefetched_)};
}

std::span<const Panel> BlockedProduct::panels_of(int64_t task) const {
  const auto start = [&](int64_t run) { return layout_.panels.begin() + std::ssize(layout_.panels) * run / runs(); };
  return {start(task % runs()), start(task % runs() + 1)};
}

Upcoming BlockedProduct::first_weights(int thread, int threads) const {
  return weights_of(panels_of(ThreadPool::share_start(blocks_ * runs(), thread, threads)).front());
}

Upcoming BlockedProduct::inputs_of(const Frame& frame, int64_t first, int64_t rows) const {
  if (producer_) return producer_->inputs_of(frame, first, rows);
  return new_inputs(frame, geometry_, input_, first * rows_per_result_, rows * rows_per_result_);
}

void BlockedProduct::run(const Frame& frame) const {
  begin(frame);
  const int64_t runs = this->runs();
  for (int thread = 0; runs > 1 && thread < frame.pool.size(); ++thread) {
    *frame.scratch<int64_t>(thread, prepared_block_) = -1;
  }
  frame.pool.run(blocks_ * runs, [&](int64_t index, int thread) {
    const int64_t block = index / runs;
    const int64_t first = block_start(block);
    const int64_t rows = block_start(block + 1) - first;
    if (runs == 1 || std::exchange(*frame.scratch<int64_t>(thread, prepared_block_), block) != block) {
      prepare(frame, thread, first, rows);
    }
    Task task{thread, first, rows, panels_of(index), frame.at<std::byte>(output_, first), output_.pitch};
    if (index + 1 != ThreadPool::share_start(blocks_ * runs, thread + 1, frame.pool.size())) {
      task.next_weights = weights_of(panels_of(index + 1).front());
      // Large blocks would push their own data out of the cache, and use each input long enough to hide its fetching.
      const int64_t next_rows = runs == 1 ? std::min(rows, output_.rows - first - rows) : 0;
      if (next_rows > 0) task.next_inputs = inputs_of(frame, first + rows, next_rows);
      // Once a block has brought the weights in, the stores of the next are what would wait for memory.
      if (next_rows > 0 && fetches_outputs_ && index != ThreadPool::share_start(blocks_, thread, frame.pool.size())) {
        task.next_outputs = {frame.at<void>(output_, first + rows), next_rows * output_.pitch * output_.element_bytes};
      }
    } else if (!later_weights.empty()) {
      task.next_weights = later_weights[thread];
    }
    multiply(frame, task);
  });
}

void BlockedProduct::compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                                  int64_t pitch) const {
  for (int64_t done = 0; done < rows; done += block_rows_) {
    const int64_t count = std::min(block_rows_, rows - done);
    prepare(frame, thread, first + done, count);
    for (int64_t run = 0; run < runs(); ++run) {
      multiply(frame, {thread, first + done, count, panels_of(run),
                       static_cast<std::byte*>(output) + done * pitch * output_.element_bytes, pitch});
    }
  }
}

}  // namespace ingot::cpu
