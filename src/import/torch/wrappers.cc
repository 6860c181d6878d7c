#include "import/torch/wrappers.h"

#include "import/torch/call.h"
#include "ingot/library.h"

namespace ingot::torch {
namespace {

/// Where among the node's inputs its block is; 0 if it is no wrapper. The block's arguments follow it.
size_t block_position(const Json& node) {
  if (node.at("target") == "torch.ops.higher_order.wrap_with_set_grad_enabled") return 1;
  if (node.at("target") != "torch.ops.higher_order.wrap_with_autocast") return 0;
  INGOT_CHECK(!node.at("inputs").at(2).at("arg").at("as_bool").get<bool>(), unsupported,
              "autocast is on in a part of the program; export it without, and choose Ingot's precision instead");
  return 4;
}

struct Renaming {
  std::string of(const std::string& name) const { return outer.contains(name) ? outer.at(name) : prefix + name; }

  /// To the names that `collect_names` finds.
  void apply(Json& value, int depth = 0) const {
    if (!value.is_structured() || depth > 8) return;
    for (const char* key : {"name", "as_name"}) {
      if (value.contains(key) && !value.contains("arg")) value[key] = of(value[key].get<std::string>());
    }
    for (Json& part : value) apply(part, depth + 1);
  }

  void join(const std::vector<std::string>& inner, const std::vector<std::string>& given) {
    INGOT_CHECK(inner.size() == given.size(), invalid_model, "a block does not fit its wrapper");
    for (size_t i = 0; i < inner.size(); ++i)
      INGOT_CHECK(outer.emplace(inner[i], given[i]).second, unsupported, "a block gives one tensor under two names");
  }

  std::string prefix;
  std::map<std::string, std::string> outer = {};
};

}  // namespace

void inline_wrappers(Json& graph, int depth) {
  INGOT_CHECK(depth <= limits().nesting, limit_exceeded, "blocks are nested past the limit of {}", limits().nesting);
  Json nodes = Json::array();
  for (Json& node : graph.at("nodes")) {
    const size_t position = block_position(node);
    if (position == 0) {
      nodes.push_back(std::move(node));
      continue;
    }
    Json block = std::move(node.at("inputs").at(position).at("arg").at("as_graph").at("graph"));
    inline_wrappers(block, depth + 1);
    std::vector<std::string> arguments;
    for (size_t i = position + 1; i < node["inputs"].size(); ++i) collect_names(node["inputs"].at(i), arguments);
    Renaming renaming{fmt::format("block{}.", nodes.size())};
    renaming.join(names_in(block.at("inputs")), arguments);
    renaming.join(names_in(block.at("outputs")), names_in(node.at("outputs")));
    for (const auto& entry : block.at("tensor_values").items())
      graph.at("tensor_values")[renaming.of(entry.key())] = std::move(entry.value());
    for (Json& inner : block.at("nodes")) {
      for (const char* side : {"inputs", "outputs"}) renaming.apply(inner.at(side));
      nodes.push_back(std::move(inner));
    }
  }
  graph["nodes"] = std::move(nodes);
}

}  // namespace ingot::torch
