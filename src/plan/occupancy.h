// Which bytes of an arena are in use during which layers.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace ingot {

/// Two segment trees over the layers. Their nodes join ranges that touch, so that thousands of tensors that are live
/// together cost a query little more than one does.
class Occupancy {
 public:
  /// The first byte, and the one after the last.
  using Range = std::pair<size_t, size_t>;

  explicit Occupancy(size_t layers) : layers_(layers), spanning_(2 * layers), starting_(2 * layers) {}

  /// `bytes` are in use from layer `first` to layer `last`, inclusive.
  void add(size_t first, size_t last, Range bytes);
  /// All that is in use at any of those layers, in no order and with overlaps.
  std::vector<Range> during(size_t first, size_t last) const;

 private:
  using Ranges = std::vector<Range>;  ///< In order, and apart.

  /// Visits the fewest nodes that together have just these layers under them.
  void for_nodes_over(size_t first, size_t last, auto&& visit) const;

  size_t layers_;
  std::vector<Ranges> spanning_;  ///< In use at every layer under the node.
  std::vector<Ranges> starting_;  ///< First used at a layer under the node.
};

}  // namespace ingot
