// Which layers of a simplified float graph become integer ones, and which tensors 8-bit.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "graph/rewriter.h"

namespace ingot {

/// 8-bit tensors that share one scale, so that their integers can be copied from one to the next.
struct ScaleGroup {
  /// Those whose values decide the scale. The others are only copied into one of these.
  std::vector<Value> deciding;
  std::vector<Value> members;  ///< All of them.
};

/// A tensor becomes 8-bit if an integer layer reads it, or if it is stored on the way from one convolution to the next.
/// Tensors inside a layer's epilogue, outputs, and the inputs of operators that need a wide range stay float.
/// Naming `float_layers` never makes another tensor 8-bit, so one calibration serves for any choice of them.
class Placement {
 public:
  explicit Placement(const Graph& graph, const std::vector<std::string>& float_layers = {});

  bool is_integer_layer(const Node& node) const { return is_integer_layer_[index_of(node)]; }
  /// Whether `reader` takes its input `value` from the 8-bit copy.
  bool reads_8bit(const Node& reader, const Value& value) const;
  const std::vector<ScaleGroup>& groups() const { return groups_; }
  const Uses& uses() const { return uses_; }
  /// The axis on which the readers of `value` see channels: 1, -1 for the last, or 0 if they do not or disagree.
  int channel_axis(const Value& value) const;
  /// The group's members with the axis of their channels, if they are one tensor and its transposes; else nothing.
  std::vector<std::pair<Value, int64_t>> channel_axes(const ScaleGroup& group) const;

 private:
  bool is_pinned(const Node& node) const { return float_layers_.contains(node.name()); }
  void find_feature_maps(const std::vector<Node>& nodes);
  void choose_tensors(const std::vector<Node>& nodes);
  void form_groups(const std::vector<Node>& nodes);

  Uses uses_;
  std::set<std::string, std::less<>> float_layers_;
  std::vector<bool> is_integer_layer_;
  /// By value: it lies between convolutions, and none of its readers needs it in float.
  std::vector<bool> is_feature_map_;
  std::vector<bool> is_8bit_;
  std::vector<ScaleGroup> groups_;
};

/// The axis of an integer layer's input that its weights sum over: 1, or -1 for the last.
inline int input_channel_axis(const Node& layer) { return op_of(layer) == Op::Conv ? 1 : -1; }

/// Whether `node` is a convolution that sums over no channels.
bool is_depthwise(const Node& node);
/// If `node` multiplies each channel of `value` by one number, the axis of those as in `input_channel_axis`; else 0.
int gated_axis(const Node& node, const Value& value);

/// By value: whether the operators that make it cannot give a negative number.
std::vector<bool> never_negative(const Graph& graph);

}  // namespace ingot
