// The parts of onnx.proto that matter for inference. Every view points into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "ingot/graph.h"

namespace ingot::onnx {

using Names = CountedVector<std::string_view>;
/// The version of each domain. The standard one is "".
using Opsets = std::map<std::string_view, int64_t>;

/// A TensorProto or SparseTensorProto, still encoded.
struct StoredTensor {
  std::string_view message;
  bool sparse = false;
};

struct GraphProto;

struct AttributeProto {
  enum class Kind { none, real, integer, text, tensor, graph, reals, integers, texts, other };

  std::string_view name;
  std::string_view reference;  ///< Inside a function: the caller's attribute that this one stands for.
  Kind kind = Kind::none;
  // A single value is a list of one.
  std::vector<float> reals;
  Ints integers;
  Names texts;
  StoredTensor tensor;
  std::shared_ptr<GraphProto> graph;
};

struct NodeProto {
  std::string_view name, op, domain, overload;
  Names inputs, outputs;  ///< An empty name is one that is left out.
  CountedVector<AttributeProto> attributes;
  /// The inputs, and the outer tensors that its subgraphs read. No name is empty.
  Names reads;
};

struct PortProto {
  std::string_view name;
  std::string_view container;  ///< Empty for a tensor; else "sequence", "map" and so on.
  int64_t element_type = 0;
  std::optional<Shape> shape;
  Names size_names;  ///< By axis; empty where there is none.
};

struct GraphProto {
  CountedVector<NodeProto> nodes;
  CountedVector<StoredTensor> initializers;
  CountedVector<PortProto> inputs, outputs;
  /// The names that it reads and does not define.
  Names outer_names;
};

struct FunctionProto {
  std::string_view name, domain, overload;
  GraphProto body;
  CountedVector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  std::string_view producer, domain, description, graph_name, graph_description;
  int64_t ir_version = 0, version = 0;
  CountedVector<std::pair<std::string_view, std::string_view>> metadata;
  Opsets opsets;
  GraphProto graph;
  CountedVector<FunctionProto> functions;
};

ModelProto parse_model(std::string_view bytes);
std::string_view name_of(const StoredTensor& tensor);
Names names_of(const CountedVector<PortProto>& ports);

/// The nodes that the `wanted` tensors depend on, or all if none is named, each after those that it reads from.
std::vector<const NodeProto*> nodes_in_order(const GraphProto& graph, const Names& wanted = {});

}  // namespace ingot::onnx
