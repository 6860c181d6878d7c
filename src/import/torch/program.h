// The JSON of a program from `torch.export`: a graph of ATen operators.
#pragma once

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/memory.h"
#include "import/common/layers.h"
#include "ingot/import.h"

namespace ingot::torch {

using Json = nlohmann::json;

struct Document {
  explicit Document(std::string_view text);

  MemoryCharge charge;
  Json root;
};

Graph read_program(Json program, const TensorMap& weights, const ImportOptions& options);
DType scalar_type(const Json& code);
/// Symbolic sizes are free.
Shape declared_sizes(const Json& sizes);
/// Precision is the engine's choice, so floats of 16 bits are float32 inside the graph.
inline DType working_type(DType dtype) { return is_float(dtype) && size_of(dtype) == 2 ? DType::float32 : dtype; }

template <class Work>
auto blaming_the_json(const Work& work) {
  try {
    return work();
  } catch (const Json::exception& error) {
    fail(ErrorCode::invalid_model, "the program is damaged, or of an unknown form: {}",
         std::string_view(error.what()).substr(0, 200));
  }
}

}  // namespace ingot::torch
