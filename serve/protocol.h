// The bodies of requests for inference: KServe's v2 protocol with Triton's binary tensors, and nested lists.
#pragma once

#include <optional>

#include "ingot/engine.h"

namespace ingot::serve {

/// "FP32", "BOOL".
std::string_view datatype_name(DType dtype);

struct InferRequest {
  struct Output {
    std::string name;
    bool as_binary = false;
  };

  std::optional<std::string> id;
  TensorMap inputs;
  std::vector<Output> outputs;
};

/// `json_bytes` is the header Inference-Header-Content-Length, or empty. With no outputs named, all are wanted.
InferRequest parse_infer_request(std::string_view body, std::string_view json_bytes, const std::vector<Port>& inputs,
                                 const std::vector<std::string>& outputs);
/// From {"inputs": {NAME: nested lists}}.
TensorMap parse_nested_inputs(std::string_view body, const std::vector<Port>& inputs);

}  // namespace ingot::serve
