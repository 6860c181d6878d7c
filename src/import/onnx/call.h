#pragma once

#include <initializer_list>

#include "import/common/algebra.h"
#include "import/onnx/scope.h"

namespace ingot::onnx {

using namespace algebra;  // NOLINT(google-build-using-namespace)

/// One ONNX node, as its rule sees it. An attribute that the rule never asks for is an error, so none passes silently.
class Call {
 public:
  Call(Scope& scope, const NodeProto& node);

  Scope& scope() const { return scope_; }
  Graph graph() const { return scope_.graph(); }
  std::string_view op() const { return node_.op; }
  /// The version of the node's domain.
  int64_t opset() const { return scope_.opset(node_.domain); }

  size_t input_count() const { return node_.inputs.size(); }
  const Item& item(size_t position) const;
  /// Throws unless that input is a tensor.
  Value input(size_t position = 0) const;
  /// No value if that input is left out.
  Value optional(size_t position) const;
  /// The inputs from `first` on, none of them left out.
  Values inputs(size_t first = 0) const;
  /// The type that the model has for an input.
  const ElementType& input_type(size_t position) const;
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // With no fallback, the attribute is required.
  bool has(std::string_view name) { return find(name) != nullptr; }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, int64_t{fallback}) != 0; }
  double real(std::string_view name, std::optional<double> fallback = {});
  std::string text(std::string_view name, const char* fallback = nullptr);
  /// Text that must be one of `choices`; the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices);
  TypedTensor tensor(std::string_view name);
  const GraphProto& subgraph(std::string_view name);
  // These are empty if the attribute is absent.
  Ints integers(std::string_view name);
  std::vector<float> reals(std::string_view name);
  Names texts(std::string_view name);
  /// Accepts attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// Every attribute, for a custom operator.
  Attributes all_attributes();

  /// Integers that were an attribute in early opsets, and are an input in later ones. No value if they are neither.
  Value list(size_t position, std::string_view name);

  void expect_attributes_read() const;

 private:
  struct Entry {
    std::string_view name;
    const AttributeProto* attribute;
    bool read = false;
  };

  const AttributeProto* find(std::string_view name);
  const AttributeProto* find(std::string_view name, AttributeProto::Kind kind, bool required = false);

  Scope& scope_;
  const NodeProto& node_;
  std::vector<Entry> attributes_;
};

}  // namespace ingot::onnx
