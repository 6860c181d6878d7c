// Results, as tables and as JSON.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "ingot/context.h"

namespace ingot::cli {

using Json = nlohmann::ordered_json;

/// One line of JSON. Bytes in a name that are not UTF-8 become U+FFFD.
std::string json_text(const Json& json);

/// Columns as wide as their contents.
class Table {
 public:
  /// A heading that starts with '>' aligns its column to the right. With only empty headings there is no such row.
  explicit Table(const std::vector<std::string>& headings);
  void add(const std::vector<std::string>& cells);
  void print(std::string_view indent = "") const;

 private:
  std::vector<bool> to_right_;
  std::vector<std::vector<std::string>> rows_;
};

/// "float32[?, 3]".
std::string type_text(DType dtype, const Shape& shape);
std::string type_text(const Port& port);
std::string mebibytes(size_t bytes);

/// The layers of a plan, with their times if they are `timed`.
void print_layers(const std::vector<LayerInfo>& layers, bool timed);
Json layers_json(const std::vector<LayerInfo>& layers, bool timed);
void print_memory(const PlanInfo& plan);
Json memory_json(const PlanInfo& plan);
double total_flops(const std::vector<LayerInfo>& layers);

}  // namespace ingot::cli
