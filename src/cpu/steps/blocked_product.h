#pragma once

#include "cpu/steps/windows.h"

namespace ingot::cpu {

/// What float and integer convolutions and dense layers share: the division of the result into blocks of rows and runs
/// of panels, and a left factor that may come from the layer before.
class BlockedProduct : public RowStep {
 public:
  void run(const Frame& frame) const override;
  void begin(const Frame& frame) const final {
    if (producer_) producer_->begin(frame);
  }
  void compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                    int64_t pitch) const final;
  Upcoming inputs_of(const Frame& frame, int64_t first, int64_t rows) const final;
  Upcoming first_weights(int thread, int threads) const final;

  /// The most rows that a block takes from the layer before, if the weights are fetched again for each block. Best of
  /// 66 to 200 for MobileNet at batch 10 on Ice Lake.
  static constexpr int64_t kProducedRows = 100;

 protected:
  BlockedProduct(const StepContext& context, const Layer& layer, int64_t lanes, int64_t panel_columns,
                 RowStepPtr producer);

  /// Rows count those of the result.
  struct Task {
    int thread;
    int64_t first, rows;
    std::span<const Panel> panels;
    std::byte* output;  ///< Where column 0 of row `first` goes.
    int64_t pitch;
    Upcoming next_inputs = {};   ///< For the block after this one.
    Upcoming next_weights = {};  ///< For the task after this one.
    Upcoming next_outputs = {};  ///< If there are any, the weights are in the cache and these are fetched instead.
  };
  /// Readies a block's left factor in scratch memory, for any number of calls of `multiply`.
  virtual void prepare(const Frame& frame, int thread, int64_t first, int64_t rows) const = 0;
  virtual void multiply(const Frame& frame, const Task& task) const = 0;

  struct Footprint {
    int64_t row_bytes;  ///< Of the left factor, that should stay in the cache for each row of the result.
    Upcoming weights;
    int64_t rows_per_result = 1;
    int64_t least_panels = 1;  ///< That a task should have, if there are enough.
    int64_t row_multiple = 1;  ///< That a block should have, likewise.
  };
  /// Sets `block_rows_` and `task_panels_`.
  void divide_work(const Target& target, const Footprint& footprint);

  /// For a pointwise layer: runs the producer if there is one.
  void produce(const Frame& frame, int thread, int64_t first, int64_t rows) const;
  /// For a pointwise layer, after `produce`: row `first` of the input. Rows are `input_.pitch` apart.
  const std::byte* input_rows(const Frame& frame, int thread, int64_t first) const {
    return producer_ ? frame.scratch<std::byte>(thread, produced_) : frame.at<std::byte>(input_, first);
  }
  /// What to fetch during this panel of the task, beside its part of `next_inputs`.
  Upcoming fetched_during(const Task& task, const Panel& panel) const {
    if (task.next_outputs.data) return task.next_outputs.part(&panel - task.panels.data(), std::ssize(task.panels));
    return &panel == &task.panels.back() ? task.next_weights : weights_of((&panel)[1]);
  }

  Geometry geometry_;
  FilterLayout layout_;
  Matrix input_;
  Matrix output_;
  RowStepPtr producer_;
  std::unique_ptr<Windows> windows_;  ///< Unless the layer is pointwise.
  int64_t block_rows_ = 0;
  int64_t task_panels_ = 0;

 private:
  /// The start of the panel's, if all would crowd the cache.
  Upcoming weights_of(const Panel& panel) const;
  int64_t block_start(int64_t block) const;
  int64_t runs() const { return ceil_div(std::ssize(layout_.panels), task_panels_); }
  std::span<const Panel> panels_of(int64_t task) const;

  Upcoming weights_;
  bool fetches_outputs_ = false;
  int64_t most_prefetched_ = 0;
  int64_t blocks_ = 0;
  int64_t row_multiple_ = 1;
  int64_t rows_per_result_ = 1;
  size_t produced_ = 0;
  size_t prepared_block_ = 0;
};

}  // namespace ingot::cpu
