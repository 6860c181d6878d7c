#include "import/uff/uff.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/common/importing.h"
#include "import/common/lowering.h"
#include "import/uff/operations.h"
#include "ingot/ops.h"
#include "ops/custom.h"

namespace ingot {
namespace uff {
namespace {

/// The converter puts "_" before an operation that it leaves to a plugin.
std::string plugin_name(const FileNode& node) { return node.operation.substr(node.operation.starts_with('_') ? 1 : 0); }

Attributes plugin_attributes(const FileNode& node) {
  CustomAttributes attributes;
  for (const auto& field : node.fields) {
    // Plugin nodes carry each field's type in its name, as in "stride_u_int".
    const std::string name = field.first.substr(0, field.first.rfind("_u_"));
    std::visit(
        [&]<class Kind>(const Kind& data) {
          if constexpr (std::is_same_v<Kind, std::string_view>) {
            attributes.set(name, std::string(data));
          } else if constexpr (std::is_constructible_v<Attributes::Setting, Kind>) {
            attributes.set(name, data);
          }
        },
        node.field(field.first));
  }
  return attributes.all();
}

/// How many samples of the stored shape each item of the caller's batch holds; nothing if the caller's shape simply
/// replaces the stored one. TensorRT let a list of ids, say [batch, 100], stand where the graph takes [batch, 1].
std::optional<int64_t> samples_per_item(const Shape& given, const Shape& stored) {
  if (stored.empty() || given.empty()) return std::nullopt;
  const int64_t sample = element_count(stored, 1, rank_of(stored));
  const int64_t item = element_count(given, 1, rank_of(given));
  const bool is_list = stored.size() == 2 && sample == 1 && item != 1;
  if (sample <= 0 || (given.size() == stored.size() && !is_list)) return std::nullopt;
  if (item == kFree) return kFree;
  return item % sample == 0 ? std::optional(item / sample) : std::nullopt;
}

class GraphImporter {
 public:
  GraphImporter(std::string_view file, const ImportOptions& options) : nodes_(parse_nodes(file)), options_(options) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      INGOT_CHECK(positions_.emplace(nodes_[i].id, i).second, invalid_model, "two nodes are called '{}'", nodes_[i].id);
    }
    results_.resize(nodes_.size());
  }

  Graph import() {
    for (const std::string& id : output_ids()) outputs_.push_back(source(id).node);
    const std::vector<size_t> order = execution_order();
    UnsupportedLayers unsupported;
    for (const size_t position : order) {
      const FileNode& node = nodes_[position];
      if (node.operation != "Const" && !find_converter(node.operation) && !is_custom_op(plugin_name(node))) {
        unsupported.add(node.operation, node.id);
      }
    }
    unsupported.report();

    add_inputs();
    for (const size_t position : order) in_node(position, [&] { add_node(position); });
    graph_.begin_layer("");
    for (const size_t position : outputs_) graph_.output(graph_.value(nodes_[position].id));
    return graph_;
  }

 private:
  struct Source {
    size_t node;
    size_t result;
  };

  /// Resolves "id" or "id:N".
  Source source(const std::string& name) const {
    if (const auto found = positions_.find(name); found != positions_.end()) return {found->second, 0};
    const size_t colon = name.rfind(':');
    const auto found = positions_.find(name.substr(0, colon));
    const auto result = parse_integer(std::string_view(name).substr(colon + 1));
    INGOT_CHECK(found != positions_.end() && result, invalid_model, "there is no tensor called '{}'", name);
    return {found->second, static_cast<size_t>(*result)};
  }

  /// The caller's choice, or else the marked nodes, or else those that nothing reads.
  std::vector<std::string> output_ids() const {
    if (!options_.outputs.empty()) return options_.outputs;
    std::vector<std::string> ids;
    std::set<std::string_view> read;
    for (const FileNode& node : nodes_) {
      if (node.operation == "MarkOutput") ids.insert(ids.end(), node.inputs.begin(), node.inputs.end());
      for (const std::string& input : node.inputs) read.insert(std::string_view(input).substr(0, input.rfind(':')));
    }
    const bool marked = !ids.empty();
    for (const FileNode& node : nodes_) {
      if (!marked && !read.contains(node.id)) ids.push_back(node.id);
    }
    INGOT_CHECK(!ids.empty(), invalid_model, "has no outputs");
    return ids;
  }

  /// The nodes that the outputs need, except Inputs, each after those it reads.
  std::vector<size_t> execution_order() const {
    enum class Visit : uint8_t { none, open, done };
    std::vector<Visit> visits(nodes_.size(), Visit::none);
    std::vector<size_t> order;
    for (std::vector<size_t> stack(outputs_.rbegin(), outputs_.rend()); !stack.empty();) {
      const size_t position = stack.back();
      const FileNode& node = nodes_[position];
      if (visits[position] != Visit::none) {
        if (visits[position] == Visit::open && node.operation != "Input") order.push_back(position);
        visits[position] = Visit::done;
        stack.pop_back();
        continue;
      }
      visits[position] = Visit::open;
      for (auto input = node.inputs.rbegin(); input != node.inputs.rend(); ++input) {
        const size_t needed = with_context(fmt::format("node '{}'", node.id), [&] { return source(*input).node; });
        INGOT_CHECK(visits[needed] != Visit::open, invalid_model, "node '{}' depends on itself", *input);
        stack.push_back(needed);
      }
    }
    return order;
  }

  void in_node(size_t position, const std::function<void()>& work) {
    const FileNode& node = nodes_[position];
    graph_.begin_layer(node.id);
    with_context(fmt::format("node '{}' ({})", node.id, node.operation), work);
  }

  void add_inputs() {
    std::vector<std::string> names;
    // The converter writes nodes from the outputs back.
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      if (node->operation == "Input") names.push_back(node->id);
    }
    for (const std::string& name : options_.planar_inputs) {
      INGOT_CHECK(std::ranges::count(names, name) > 0 || (name.empty() && names.size() == 1), invalid_argument,
                  "there is no input '{}' to make planar", name);
    }
    const auto given = given_shapes(options_, names);
    for (size_t i = 0; i < names.size(); ++i) {
      const size_t position = positions_.at(names[i]);
      in_node(position, [&] { results_[position] = {add_input(nodes_[position], given[i])}; });
    }
  }

  Value add_input(const FileNode& node, const std::optional<Shape>& given) {
    const Ints to_planar = {0, 3, 1, 2};
    const Shape stored = node.integers("shape");
    INGOT_CHECK(given || !stored.empty(), invalid_argument, "the file has no shape for this input, so give one");
    const bool fits_only_planar =
        given && stored.size() == 4 && !fits(*given, stored) && fits(*given, permuted(stored, to_planar));
    const bool planar = fits_only_planar || std::ranges::count(options_.planar_inputs, node.id) > 0 ||
                        std::ranges::count(options_.planar_inputs, "") > 0;
    INGOT_CHECK(!planar || given.value_or(stored).size() == 4, invalid_argument, "a planar input needs four axes");

    const Value input =
        graph_.input(node.id, given.value_or(planar && !given ? permuted(stored, to_planar) : stored), node.dtype());
    Value x = planar ? transpose(input, inverse_permutation(to_planar)) : input;
    if (is_float(x.dtype())) x = as_type(x, DType::float32);
    const std::optional<int64_t> samples = samples_per_item(x.shape(), stored);
    INGOT_CHECK(!batch_source_ || samples.value_or(1) == samples_, invalid_argument,
                "{} does not hold as many samples per batch item as the input '{}'", to_string(input.shape()),
                batch_source_.name());
    batch_source_ = input;
    samples_ = samples.value_or(1);
    if (!samples) return x;
    Shape folded = stored;
    folded[0] = -1;
    return reshape(x, folded);
  }

  void add_node(size_t position) {
    const FileNode& node = nodes_[position];
    Operation op{node, {}};
    for (const std::string& name : node.inputs) {
      const auto [producer, result] = source(name);
      INGOT_CHECK(result < results_[producer].size(), invalid_model, "there is no tensor called '{}'", name);
      op.inputs.push_back(results_[producer][result]);
    }
    std::vector<Value>& results = results_[position];
    if (node.operation == "Const") {
      const Tensor values = node.values();
      results = {graph_.constant(is_float(values.dtype()) ? values.cast(DType::float32) : values)};
    } else if (is_custom_op(plugin_name(node))) {
      results = graph_.add(plugin_name(node), op.inputs, plugin_attributes(node));
    } else {
      results = {find_converter(node.operation)(op)};
    }
    for (size_t i = 1; i < results.size(); ++i) results[i] = name_result(results[i], fmt::format("{}:{}", node.id, i));

    Value& first = results[0];
    if (samples_ != 1 && std::ranges::count(outputs_, position) > 0 && !first.constant() && rank_of(first) > 0) {
      const Value sizes =
          concat({sizes_of(batch_source_, 0, 1), ints_like(first, {samples_}), sizes_of(first, 1, rank_of(first))}, 0);
      name_result(add_op(Op::Reshape, {first, sizes}), node.id);
    } else {
      first = name_result(first, node.id);
    }
  }

  CountedVector<FileNode> nodes_;
  const ImportOptions& options_;
  std::map<std::string, size_t> positions_;
  std::vector<size_t> outputs_;
  std::vector<std::vector<Value>> results_;
  Graph graph_;
  /// Samples per item of the caller's batch. They are folded into the batch at the inputs, and out at the outputs.
  int64_t samples_ = 1;
  Value batch_source_;
};

}  // namespace
}  // namespace uff

Graph parse_uff(std::string_view file, const ImportOptions& options) {
  return uff::GraphImporter(file, options).import();
}

Graph import_uff(const std::string& path, const ImportOptions& options) {
  const Bytes file = read_file(path);
  return with_context(path, [&] { return parse_uff(file.text(), options); });
}

}  // namespace ingot
