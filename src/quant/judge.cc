#include "quant/judge.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "quant/error_sum.h"
#include "quant/statistics.h"

namespace ingot {
namespace {

// The default bounds. docs/int8.md has what they come to on trained networks.
constexpr double kMostRelativeError = 0.1;
constexpr double kMostRelativeErrorBesideOthers = 0.3;
constexpr double kMostClassChange = 0.017;
constexpr double kMostScoreChange = 0.06;
constexpr double kMostScoreDrift = 0.01;

constexpr float kConfident = 0.5F;
/// Fewer columns are as likely to be quantities, such as coordinates.
constexpr int64_t kFewestLogits = 10;

bool selects(const Node& node) {
  constexpr Op kSelections[] = {Op::ArgMax, Op::DetectionOutput, Op::NonMaxSuppression, Op::NonZero, Op::TopK};
  return std::ranges::count(kSelections, op_of(node)) > 0;
}

using Rows = std::vector<std::span<const float>>;

/// Nothing unless each sample of the batch is one row.
Rows rows_of(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.empty() || tensor.size() == 0) return {};
  const int64_t columns = shape.size() == 1 ? shape[0] : tensor.size() / shape[0];
  if (columns < 2 || (shape.size() > 1 && std::count(shape.begin() + 1, shape.end(), columns) != 1)) return {};
  Rows rows;
  for (int64_t start = 0; start < tensor.size(); start += columns)
    rows.push_back(tensor.values<float>().subspan(start, columns));
  return rows;
}

size_t winner(std::span<const float> row) { return std::ranges::max_element(row) - row.begin(); }

double as_logit(float x, bool is_logit) { return is_logit ? double{x} : std::log(double{x} + 1e-12); }

/// From 0 to 1, how far class `top` is ahead of the strongest of the others. It is gentler than a probability, so that
/// more samples have a say.
double lead(std::span<const float> row, size_t top, bool is_logits) {
  float rival = -INFINITY;
  for (size_t i = 0; i < row.size(); ++i) rival = i == top ? rival : std::max(rival, row[i]);
  return 1 / (1 + std::exp((as_logit(rival, is_logits) - as_logit(row[top], is_logits)) / 2));
}

/// The squared change of the row's logits, less what all of them share.
double logit_noise(std::span<const float> got, std::span<const float> want, bool is_logits) {
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double change = as_logit(got[i], is_logits) - as_logit(want[i], is_logits);
    sum += change;
    squares += change * change;
  }
  return (squares - sum * sum / static_cast<double>(got.size())) / static_cast<double>(got.size());
}

}  // namespace

struct Judge::Ratio {
  double above = 0, below = 0;

  void add(double to_above, double to_below) {
    above += to_above;
    below += to_below;
  }
  double value() const { return above == 0 ? 0 : std::isnan(above) ? INFINITY : above / below; }
};

Graph with_judged_outputs(const Graph& graph, const std::vector<Node>& integer_layers) {
  std::set<int> layers;
  for (const Node& layer : integer_layers) layers.insert(index_of(layer));
  enum State : uint8_t { kExact, kRounded, kSelected };
  std::vector<State> states(value_count(graph));
  Graph judged = graph.clone();
  judged.clear_outputs();
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    State state = layers.contains(index_of(node)) ? kRounded : kExact;
    for (const Value& input : node.inputs()) state = input ? std::max(state, states[index_of(input)]) : state;
    if (state == kRounded && selects(node)) state = kSelected;
    for (const Value& result : node.outputs()) states[index_of(result)] = op_of(node) == Op::Shape ? kExact : state;
    for (Value input : state == kSelected ? node.inputs() : std::vector<Value>()) {
      if (!input || states[index_of(input)] != kRounded) continue;
      // A threshold or a flattening before the selection would hide what the scores are.
      while (input.producer() && (op_of(input.producer()) == Op::Reshape || !is_float(input.dtype()))) {
        const std::vector<Value> sources = input.producer().inputs();
        const auto rounded = std::ranges::find_if(sources, [&](const Value& x) { return x && states[index_of(x)]; });
        if (rounded == sources.end()) break;
        input = *rounded;
      }
      names.insert(input.name());
    }
  }
  for (const Value& output : graph.outputs()) {
    if (states[index_of(output)] != kSelected) names.insert(output.name());
  }
  for (const std::string& name : names) judged.output(judged.value(name));
  return remove_dead_nodes(judged);
}

/// One tensor's errors, over any number of batches.
class Judge::Tally {
 public:
  explicit Tally(const Table& table) : table_(table) {}

  void add(const Tensor& got, const Tensor& want) {
    whole_.add(got, want);
    if (got.shape() != want.shape() || table_.kind == Table::Kind::plain) return;
    table_.kind == Table::Kind::scores ? add_scores(got, want) : add_classes(got, want);
  }

  void report(std::optional<double> max_error, std::vector<Finding>& findings) const {
    const auto add = [&](const char* measure, double error, double bound, double noise) {
      findings.push_back({table_.name, measure, error, max_error.value_or(bound), noise});
    };
    const bool has_classes = table_.kind == Table::Kind::logits || table_.kind == Table::Kind::probabilities;
    if (has_classes) add("change of class", change_.value(), kMostClassChange, noise_.value());
    if (table_.kind == Table::Kind::scores) {
      add("change of confident scores", std::max(change_.value(), first_change_.value()), kMostScoreChange,
          noise_.value() + first_noise_.value());
      add("drift of confident scores", drift(), kMostScoreDrift, noise_.value() + first_noise_.value());
      add("relative error of the other columns", std::sqrt(others_.value()), kMostRelativeError, others_.value());
    }
    const double error = whole_.value();
    add("relative error", error,
        table_.kind == Table::Kind::plain ? kMostRelativeError : kMostRelativeErrorBesideOthers, error * error);
  }

 private:
  /// Noise carries boxes across a threshold both ways, but a change that they share carries them all one way. What may
  /// be chance does not count.
  double drift() const {
    return Ratio{std::fdim(std::abs(signed_change_), 2 * std::sqrt(squared_change_)), change_.below}.value();
  }

  /// Where the two best classes are close, the change of the lead is the chance that they swap. So its mean follows the
  /// share of samples that change class, and is much steadier than a count of them.
  void add_classes(const Tensor& got, const Tensor& want) {
    const bool is_logits = table_.kind == Table::Kind::logits;
    const Rows rows = rows_of(got);
    const Rows exact = rows_of(want);
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t top = winner(exact[i]);
      change_.add(std::abs(lead(rows[i], top, is_logits) - lead(exact[i], top, is_logits)), 1);
      noise_.add(logit_noise(rows[i], exact[i], is_logits), 1);
    }
  }

  /// The first score counts by itself too: in many detectors it says whether there is an object at all.
  void add_scores(const Tensor& got, const Tensor& want) {
    const int64_t first = std::ranges::find(table_.is_score, true) - table_.is_score.begin();
    const float* next = got.values<float>().data();
    for_each_channel_run(want, table_.axis, [&](int64_t column, std::span<const float> values) {
      for (const double exact : values) {
        const double x = *next++;
        const double change = std::abs(x - exact);
        if (!table_.is_score[column]) {
          others_.add(change * change, exact * exact);
          continue;
        }
        (column == first ? first_noise_ : noise_).add(change * change, exact * exact);
        if (x < kConfident && exact < kConfident) continue;
        change_.add(change, std::max(x, exact));
        signed_change_ += x - exact;
        squared_change_ += change * change;
        if (column == first) first_change_.add(change, std::max(x, exact));
      }
    });
  }

  const Table& table_;
  ErrorSum whole_;
  Ratio change_, noise_, first_change_, first_noise_, others_;
  double signed_change_ = 0, squared_change_ = 0;
};

Judge::Judge(std::vector<TensorMap> exact, std::optional<double> max_error)
    : exact_(std::move(exact)), max_error_(max_error) {
  for (const auto& [name, tensor] : exact_.at(0)) tables_.push_back(recognize(name));
}

Judge::Table Judge::recognize(const std::string& name) const {
  const Tensor& first = exact_[0].at(name);
  if (first.dtype() != DType::float32) return {name};

  // Classes: a sample is one row, whose best entry stands out, and is not the same one in all.
  std::set<size_t> winners;
  Ratio confidence;
  bool sums_to_one = true;
  for (const TensorMap& batch : exact_) {
    for (const std::span<const float> row : rows_of(batch.at(name))) {
      const float best = row[*winners.insert(winner(row)).first];
      double sum = 0;
      double exponentials = 0;
      for (const float x : row) {
        sum += x < 0 ? INFINITY : x;
        exponentials += std::exp(x - best);
      }
      sums_to_one = sums_to_one && std::abs(sum - 1) < 1e-3;
      confidence.add(std::ssize(row) >= kFewestLogits ? 1 / exponentials : 0, 1);
    }
  }
  if (!winners.empty() && sums_to_one) return {name, -1, Table::Kind::probabilities};
  if (winners.size() > 1 && confidence.value() > 0.25) return {name, -1, Table::Kind::logits};

  // Scores: columns that lie between 0 and 1, are low in most rows, and are confident in some. Rows outnumber columns.
  const Shape& shape = first.shape();
  if (shape.size() < 2) return {name};
  const int axis = shape.size() > 2 && shape[1] < shape.back() ? 1 : -1;
  struct Column {
    bool is_bounded = true, is_confident = false;
    Ratio mean;
  };
  CountedVector<Column> columns(axis < 0 ? shape.back() : shape[1]);
  for (const TensorMap& batch : exact_) {
    const Shape& own = batch.at(name).shape();
    if (own.size() != shape.size() || (axis < 0 ? own.back() : own[1]) != std::ssize(columns)) return {name};
    for_each_channel_run(batch.at(name), axis, [&](int64_t index, std::span<const float> values) {
      Column& column = columns[index];
      for (const float x : values) {
        column.is_bounded = column.is_bounded && x >= 0 && x <= 1;
        column.is_confident = column.is_confident || x >= kConfident;
        column.mean.add(x, 1);
      }
    });
  }
  Table table{name, axis};
  for (const Column& column : columns) {
    table.is_score.push_back(column.is_bounded && column.mean.value() < 0.25);
    if (table.is_score.back() && column.is_confident) table.kind = Table::Kind::scores;
  }
  return table;
}

std::vector<Finding> Judge::assess(Context& context, std::span<const TensorMap> batches) const {
  std::vector<Tally> tallies(tables_.begin(), tables_.end());
  for (size_t i = 0; i < batches.size(); ++i) {
    const TensorMap got = context.run(batches[i]);
    for (size_t j = 0; j < tables_.size(); ++j) tallies[j].add(got.at(tables_[j].name), exact_[i].at(tables_[j].name));
  }
  std::vector<Finding> findings;
  for (const Tally& tally : tallies) tally.report(max_error_, findings);
  return findings;
}

}  // namespace ingot
