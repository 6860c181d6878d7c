// The variables of a streaming model, which keep their values from one run to the next.
#pragma once

#include "import/tflite/operator.h"

namespace ingot::tflite {

class Variables {
 public:
  static bool handles(std::string_view type) {
    return type == "VAR_HANDLE" || type == "READ_VARIABLE" || type == "ASSIGN_VARIABLE";
  }

  void apply(std::string_view type, const Operator& op);
  /// What the variables hold now is what they start with. Each becomes one of the graph's states.
  void start(Graph graph);
  /// Adds the states' outputs.
  void finish() const;

 private:
  struct Variable {
    Value now, input;
  };

  /// By subgraph and tensor number.
  std::map<std::pair<const Tensors*, int64_t>, std::string> names_;
  std::map<std::string, Variable> variables_;
  Value started_;
};

}  // namespace ingot::tflite
