#include "report.h"

#include <fmt/core.h>

#include <algorithm>

#include "terminal.h"

namespace ingot::cli {
namespace {

size_t character_count(const std::string& utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

double gflops_per_second(const LayerInfo& layer) {
  return layer.milliseconds > 0 ? layer.flops / layer.milliseconds / 1e6 : 0;
}

}  // namespace

std::string json_text(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

Table::Table(const std::vector<std::string>& headings) {
  std::vector<std::string> titles;
  for (const std::string& heading : headings) {
    to_right_.push_back(heading.starts_with('>'));
    titles.push_back(heading.substr(to_right_.back() ? 1 : 0));
  }
  if (titles != std::vector<std::string>(titles.size())) add(titles);
}

void Table::add(const std::vector<std::string>& cells) {
  std::vector<std::string>& row = rows_.emplace_back(to_right_.size());
  for (size_t i = 0; i < std::min(cells.size(), row.size()); ++i) row[i] = printable(cells[i]);
}

void Table::print(std::string_view indent) const {
  constexpr size_t kWidestColumn = 56;  // A longer cell pushes its own row out, not every row.
  std::vector<size_t> widths(to_right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::clamp(character_count(row[i]), widths[i], kWidestColumn);
  }
  for (const auto& row : rows_) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], character_count(row[i])), ' ');
      line += (to_right_[i] ? padding + row[i] : row[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

std::string type_text(DType dtype, const Shape& shape) {
  return fmt::format("{}{}", to_string(dtype), to_string(shape));
}

std::string type_text(const Port& port) {
  return port.has_shape ? type_text(port.dtype, port.shape) : fmt::format("{}[...]", to_string(port.dtype));
}

std::string mebibytes(size_t bytes) { return fmt::format("{:.2f} MiB", static_cast<double>(bytes) / 0x1p20); }

void print_layers(const std::vector<LayerInfo>& layers, bool timed) {
  double total_ms = 0;
  for (const LayerInfo& layer : layers) total_ms += layer.milliseconds;
  std::vector<std::string> headings = {">MFLOP", "Result", "Kernel", "Tier", "Operators", "Layer"};
  if (timed) headings.insert(headings.begin(), {">ms", ">Share", ">GFLOP/s"});
  Table table(headings);
  for (const LayerInfo& layer : layers) {
    std::vector<std::string> cells = {fmt::format("{:.1f}", layer.flops / 1e6),
                                      type_text(layer.dtype, layer.shape),
                                      layer.kernel,
                                      std::string(to_string(layer.tier)),
                                      layer.operators,
                                      layer.name};
    if (timed) {
      cells.insert(cells.begin(), {fmt::format("{:.4f}", layer.milliseconds),
                                   fmt::format("{:.1f}%", total_ms > 0 ? 100 * layer.milliseconds / total_ms : 0),
                                   fmt::format("{:.1f}", gflops_per_second(layer))});
    }
    table.add(cells);
  }
  table.print("  ");
}

Json layers_json(const std::vector<LayerInfo>& layers, bool timed) {
  Json list = Json::array();
  for (const LayerInfo& layer : layers) {
    Json entry = {{"name", layer.name},           {"operators", layer.operators},
                  {"kernel", layer.kernel},       {"dtype", to_string(layer.dtype)},
                  {"shape", layer.shape},         {"flops", layer.flops},
                  {"tier", to_string(layer.tier)}};
    if (timed) entry.update({{"ms", layer.milliseconds}, {"gflops_per_second", gflops_per_second(layer)}});
    list.push_back(std::move(entry));
  }
  return list;
}

void print_memory(const PlanInfo& plan) {
  fmt::print("Memory: {} of weights, {} of activations ({} live at once), {} of scratch\n",
             mebibytes(plan.weight_bytes), mebibytes(plan.activation_bytes), mebibytes(plan.peak_live_bytes),
             mebibytes(plan.scratch_bytes));
}

Json memory_json(const PlanInfo& plan) {
  return {{"weight_bytes", plan.weight_bytes},
          {"activation_bytes", plan.activation_bytes},
          {"peak_live_bytes", plan.peak_live_bytes},
          {"scratch_bytes", plan.scratch_bytes}};
}

double total_flops(const std::vector<LayerInfo>& layers) {
  double flops = 0;
  for (const LayerInfo& layer : layers) flops += layer.flops;
  return flops;
}

}  // namespace ingot::cli
