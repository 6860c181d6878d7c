// Builds a uint8 network through the graph API from a table of its layers. docs/layer-tables.md describes the table.
#pragma once

#include <string>

#include "ingot/graph.h"

namespace examples {

struct LayerTableOptions {
  /// Replaces the `.export.data` file that the table names.
  std::string weights = {};
  /// Makes up the weights, the same each time, to check or time a table whose own are not at hand.
  bool random_weights = false;
};

struct TableNetwork {
  ingot::Graph graph;        ///< Its tensors have the table's names.
  std::string input_file;    ///< Empty if the table names none.
  std::string weights_file;  ///< Empty if the weights are made up.
};

TableNetwork read_layer_table(const std::string& path, const LayerTableOptions& options = {});

}  // namespace examples
