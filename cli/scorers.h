// What `ingot eval` measures, for each kind of task.
#pragma once

#include "results.h"
#include "truth.h"

namespace ingot::cli {

/// One model's results for one picture.
struct Answer {
  const Results& results;
  const Preprocessing& how;
  const Feed& feed;
  const TensorMap& outputs;

  const Tensor& first() const { return outputs.at(results.output_names()[0]); }
};

class Scorer {
 public:
  virtual ~Scorer() = default;
  /// `leader` is the first model's answer.
  virtual void add(const Source& source, const Answer& answer, const Answer& leader) = 0;
  /// Adds its measures to a row of the report.
  virtual void report(Json& row) const = 0;
};

/// `sources` must outlive it.
std::unique_ptr<Scorer> class_scorer(const std::vector<Source>& sources);
/// `classes` is 0 if it is not known.
std::unique_ptr<Scorer> box_scorer(std::shared_ptr<const Annotations> annotations,
                                   const std::vector<std::string>& labels, int64_t classes);
std::unique_ptr<Scorer> anomaly_scorer(const std::string& root);
std::unique_ptr<Scorer> agreement_scorer();

}  // namespace ingot::cli
