#include <cstring>
#include <unordered_map>

#include "base/error.h"
#include "format/file.h"
#include "format/file_generated.h"
#include "format/file_layout.h"
#include "graph/graph.h"
#include "ingot/library.h"

namespace ingot {
namespace {

/// Builds the index. Each call on the builder is a statement of its own, because the order in which arguments are
/// evaluated would make the bytes depend on the compiler.
class IndexWriter {
 public:
  explicit IndexWriter(const EngineImage& image) {
    add_graph(image.graph, 0);
    Offsets<stored::Cache> caches;
    for (const auto& [key, bytes] : image.caches) {
      caches.push_back(stored::CreateCache(builder_, text(key), bytes.span.size(), section_checksum(bytes.span)));
    }
    const auto graph_list = builder_.CreateVector(graphs_);
    const auto tensor_list = builder_.CreateVector(tensor_entries_);
    const auto cache_list = builder_.CreateVector(caches);
    const auto precision = text(to_string(image.options.precision));
    const auto fp32_layers = builder_.CreateVectorOfStrings(image.options.fp32_layers);
    const auto release = text(version());
    Offsets<stored::Entry> entries;
    for (const auto& [key, value] : image.graph.metadata()) {
      const auto stored_key = text(key);
      entries.push_back(stored::CreateEntry(builder_, stored_key, text(value)));
    }
    const auto metadata = entries.empty() ? 0 : builder_.CreateVector(entries);
    builder_.Finish(stored::CreateIndex(builder_, graph_list, tensor_list, cache_list, precision, fp32_layers,
                                        image.options.allow_tf32, image.options.optimize, release, metadata));
  }

  std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
  }
  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  template <class T>
  using Offset = flatbuffers::Offset<T>;
  template <class T>
  using Offsets = std::vector<Offset<T>>;

  /// The file's number for each value of a graph, by `index_of`; -1 until it has one.
  struct Numbering {
    void add(const Value& value) { numbers[index_of(value)] = count++; }
    int operator[](const Value& value) const { return value ? numbers[index_of(value)] : -1; }

    std::vector<int> numbers;
    int count = 0;
  };

  Offset<flatbuffers::String> text(std::string_view value) { return builder_.CreateString(value.data(), value.size()); }

  template <class T>
  Offset<flatbuffers::Vector<T>> list(const std::vector<T>& values) {
    INGOT_CHECK(builder_.GetSize() + values.size() * sizeof(T) < FLATBUFFERS_MAX_BUFFER_SIZE / 2, limit_exceeded,
                "the graph's description, without its weights, is past 1 GiB");
    return builder_.CreateVector(values);
  }

  Offset<flatbuffers::Vector<int>> numbers(const std::vector<Value>& values, const Numbering& numbering) {
    std::vector<int> result;
    result.reserve(values.size());
    for (const Value& value : values) result.push_back(numbering[value]);
    return list(result);
  }

  /// Equal tensors are stored once, whether or not they share memory now.
  uint32_t add_tensor(const Tensor& tensor) {
    const uint64_t checksum = section_checksum(section_bytes(tensor));
    std::vector<uint32_t>& candidates = tensors_by_checksum_[checksum];
    for (const uint32_t position : candidates) {
      const Tensor& other = tensors_[position];
      if (other.dtype() == tensor.dtype() && other.shape() == tensor.shape() &&
          std::memcmp(other.data(), tensor.data(), tensor.bytes()) == 0) {
        return position;
      }
    }
    const auto dtype = text(to_string(tensor.dtype()));
    tensor_entries_.push_back(stored::CreateTensor(builder_, dtype, list(tensor.shape()), checksum));
    candidates.push_back(tensors_.size());
    tensors_.push_back(tensor);
    return candidates.back();
  }

  Offset<stored::Attribute> add_attribute(const Attributes::Entry& entry, int depth) {
    using stored::Kind;
    const Attributes::Setting& setting = entry.second;
    const auto name = text(entry.first);
    if (const auto* value = std::get_if<int64_t>(&setting)) {
      return stored::CreateAttribute(builder_, name, Kind::integer, list(Ints{*value}));
    }
    if (const auto* values = std::get_if<Ints>(&setting)) {
      return stored::CreateAttribute(builder_, name, Kind::integers, list(*values));
    }
    if (const auto* value = std::get_if<double>(&setting)) {
      return stored::CreateAttribute(builder_, name, Kind::real, {}, list(Attributes::Reals{*value}));
    }
    if (const auto* values = std::get_if<Attributes::Reals>(&setting)) {
      return stored::CreateAttribute(builder_, name, Kind::reals, {}, list(*values));
    }
    if (const auto* value = std::get_if<std::string>(&setting)) {
      return stored::CreateAttribute(builder_, name, Kind::text, {}, {}, text(*value));
    }
    return stored::CreateAttribute(builder_, name, Kind::graph, {}, {}, {},
                                   add_graph(std::get<Graph>(setting), depth + 1));
  }

  Offset<stored::Node> add_node(const Node& node, Numbering& numbering, int depth) {
    const auto name = text(node.name());
    const auto op = text(node.op());
    const auto inputs = numbers(node.inputs(), numbering);
    Offsets<stored::Attribute> attributes;
    for (const Attributes::Entry& entry : node.attributes().entries())
      attributes.push_back(add_attribute(entry, depth));
    const auto attribute_list = builder_.CreateVector(attributes);
    Offsets<stored::Result> results;
    for (const Value& result : node.outputs()) {
      numbering.add(result);
      results.push_back(stored::CreateResult(builder_, text(result.name())));
    }
    return stored::CreateNode(builder_, name, op, inputs, attribute_list, builder_.CreateVector(results));
  }

  Offset<stored::Input> add_port(const Value& input) {
    const auto name = text(input.name());
    const auto dtype = text(to_string(input.dtype()));
    return stored::CreateInput(builder_, name, dtype, input.has_shape() ? list(input.shape()) : 0);
  }

  uint32_t add_graph(const Graph& graph, int depth) {
    INGOT_CHECK(depth <= limits().nesting, limit_exceeded, "subgraphs are nested past the limit of {}",
                limits().nesting);
    Numbering numbering{std::vector<int>(value_count(graph), -1)};
    Offsets<stored::Input> inputs;
    for (const Value& input : graph.inputs()) {
      numbering.add(input);
      inputs.push_back(add_port(input));
    }

    Offsets<stored::Constant> constants;
    const auto add_constants = [&](const std::vector<Value>& values) {
      for (const Value& value : values) {
        if (!value || value.producer() || numbering[value] >= 0) continue;
        numbering.add(value);
        const auto name = text(value.name());
        constants.push_back(stored::CreateConstant(builder_, name, add_tensor(value.constant())));
      }
    };
    for (const Node& node : graph.nodes()) add_constants(node.inputs());
    add_constants(graph.outputs());

    Offsets<stored::Node> nodes;
    for (const Node& node : graph.nodes()) nodes.push_back(add_node(node, numbering, depth));

    const auto input_list = builder_.CreateVector(inputs);
    const auto constant_list = builder_.CreateVector(constants);
    const auto node_list = builder_.CreateVector(nodes);
    const auto outputs = numbers(graph.outputs(), numbering);
    graphs_.push_back(stored::CreateGraph(builder_, input_list, constant_list, node_list, outputs));
    return graphs_.size() - 1;
  }

  flatbuffers::FlatBufferBuilder builder_;
  Offsets<stored::Graph> graphs_;
  Offsets<stored::Tensor> tensor_entries_;
  std::vector<Tensor> tensors_;
  std::unordered_map<uint64_t, std::vector<uint32_t>> tensors_by_checksum_;
};

}  // namespace

void write_engine(const EngineImage& image, const std::function<void(std::span<const std::byte>)>& write) {
  const IndexWriter index(image);
  const EngineHeader header{kEngineMagic, kEngineFormat, static_cast<uint32_t>(index.bytes().size()),
                            section_checksum(index.bytes())};
  write(std::as_bytes(std::span(&header, 1)));
  write(index.bytes());

  size_t offset = sizeof(header) + index.bytes().size();
  const auto write_section = [&](std::span<const std::byte> bytes) {
    static constexpr std::array<std::byte, kSectionAlignment> kZeros{};
    const size_t padding = section_padding(offset);
    write(std::span(kZeros).first(padding));
    write(bytes);
    offset += padding + bytes.size();
  };
  for (const Tensor& tensor : index.tensors()) write_section(section_bytes(tensor));
  for (const auto& [key, bytes] : image.caches) write_section(bytes.span);
}

}  // namespace ingot
