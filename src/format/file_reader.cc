// Checksums catch accidents. Against a file made with intent, the index is verified, every number in it is checked, and
// the graph is rebuilt through the same checks as any other.
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/checksum.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/file_kind.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "format/file.h"
#include "format/file_generated.h"
#include "format/file_layout.h"
#include "graph/graph.h"

namespace ingot {
namespace {

void expect_intact(bool condition, std::string_view what) {
  INGOT_CHECK(condition, invalid_model, "the engine file is damaged: {}", what);
}

EngineHeader read_engine_header(const Bytes& file) {
  INGOT_CHECK(!file.span.empty(), invalid_model, "the file is empty");
  const std::string_view magic(kEngineMagic.data(), kEngineMagic.size());
  if (!magic.starts_with(file.text().substr(0, magic.size()))) {
    reject_foreign_file(file.text());
    fail(ErrorCode::invalid_model, "is not an Ingot engine file");
  }
  EngineHeader header{};
  INGOT_CHECK(file.span.size() >= sizeof(header), invalid_model, "the engine file is truncated within its header");
  std::memcpy(&header, file.span.data(), sizeof(header));
  INGOT_CHECK(header.format <= kEngineFormat, unsupported,
              "the engine file has format {}, from a newer release; Ingot {} reads formats up to {}", header.format,
              version(), kEngineFormat);
  expect_intact(header.format > 0, "its format number is 0");
  return header;
}

class EngineReader {
 public:
  explicit EngineReader(const Bytes& file) : file_(file) {}

  EngineImage read() {
    const stored::Index& index = read_index();
    const std::string release = index.release() ? text(index.release()) : "";
    try {
      return read_contents(index);
    } catch (const Error& error) {
      const bool is_unknown = error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::unsupported;
      INGOT_CHECK(!is_unknown || strverscmp(release.c_str(), version()) <= 0, unsupported,
                  "{}. The file is from a newer release, {}, and this is Ingot {}", error.what(), excerpt(release),
                  version());
      // A mistake that the graph blames on its caller is the file's.
      if (error.code() == ErrorCode::invalid_argument) fail(ErrorCode::invalid_model, "{}", error.what());
      throw;
    }
  }

 private:
  struct ReadGraph {
    std::optional<Graph> graph;  ///< Empty once an attribute has taken it.
    int64_t nesting = 0;
  };

  EngineImage read_contents(const stored::Index& index) {
    for (const stored::Tensor* tensor : *index.tensors()) tensors_.push_back(read_tensor(*tensor));
    for (const stored::Graph* graph : *index.graphs()) read_graph(*graph);
    expect_intact(!graphs_.empty(), "it holds no graph");

    EngineImage image{*graphs_.back().graph, {}, {}};
    image.options.precision = parse_precision(text(index.precision()));
    for (const flatbuffers::String* layer : *index.fp32_layers()) image.options.fp32_layers.push_back(text(layer));
    image.options.allow_tf32 = index.allow_tf32();
    image.options.optimize = index.optimize();
    if (index.metadata()) {
      for (const stored::Entry* entry : *index.metadata())
        image.graph.set_metadata(text(entry->key()), text(entry->text()));
    }
    for (const stored::Cache* cache : *index.caches()) {
      const std::string key = text(cache->key());
      if (const auto bytes = read_section(cache->bytes(), cache->checksum())) {
        image.caches[key] = {*bytes, file_.owner};
      } else {
        log_message(LogLevel::warning, fmt::format("the engine's cache for '{}' is damaged, and will be rebuilt", key));
      }
    }
    expect_intact(offset_ == file_.span.size(), "other data follows its end");
    return image;
  }

  std::span<const std::byte> take(size_t bytes) {
    INGOT_CHECK(bytes <= file_.span.size() - offset_, invalid_model, "the engine file is truncated after {} bytes",
                file_.span.size());
    offset_ += bytes;
    return file_.span.subspan(offset_ - bytes, bytes);
  }

  /// Nothing if the section or the padding before it is damaged.
  std::optional<std::span<const std::byte>> read_section(size_t size, uint64_t checksum) {
    const auto padding = take(section_padding(offset_));
    const auto bytes = take(size);
    if (std::count(padding.begin(), padding.end(), std::byte{0}) != std::ssize(padding)) return std::nullopt;
    if (!checksums_match(section_checksum(bytes), checksum)) return std::nullopt;
    return bytes;
  }

  const stored::Index& read_index() {
    const EngineHeader header = read_engine_header(file_);
    offset_ = sizeof(header);
    const auto bytes = take(header.index_bytes);
    expect_intact(checksums_match(section_checksum(bytes), header.index_checksum), "its index fails its checksum");
    expect_intact(bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE, "its index is too large");
    flatbuffers::Verifier::Options options;
    options.max_tables = bytes.size() / 8;  // as many as fit without overlapping
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), options);
    expect_intact(stored::VerifyIndexBuffer(verifier), "its index is malformed");
    budget_ = bytes.size();
    return *stored::GetIndex(bytes.data());
  }

  /// FlatBuffers lets any number of fields point at one list, so a small index could unfold into a huge graph. The
  /// writer shares nothing, so no more may be read out of an index than it holds.
  void spend(size_t bytes) {
    expect_intact(bytes <= budget_, "parts of its index overlap");
    budget_ -= bytes;
  }

  std::string text(const flatbuffers::String* stored) {
    expect_intact(stored, "a text is missing");
    spend(stored->size());
    return stored->str();
  }

  template <class T>
  std::vector<T> list(const flatbuffers::Vector<T>* stored) {
    expect_intact(stored, "a list is missing");
    spend(stored->size() * sizeof(T));
    std::vector<T> values(stored->size());
    // The verifier does not check the alignment of elements.
    if (!values.empty()) std::memcpy(values.data(), stored->Data(), values.size() * sizeof(T));
    return values;
  }

  template <class T>
  T single(const flatbuffers::Vector<T>* stored) {
    const std::vector<T> values = list(stored);
    expect_intact(values.size() == 1, "an attribute is not a single number");
    return values[0];
  }

  Tensor read_tensor(const stored::Tensor& stored) {
    const DType dtype = parse_dtype(text(stored.dtype()));
    Shape shape = list(stored.shape());
    expect_intact(is_static(shape), "weights have a free size");
    check_shape(shape, dtype);
    const auto bytes = read_section(element_count(shape) * size_of(dtype), stored.checksum());
    INGOT_CHECK(bytes, invalid_model, "the engine file is damaged: the weights before byte {} fail their checksum",
                offset_);
    if (dtype == DType::boolean) {
      expect_intact(std::all_of(bytes->begin(), bytes->end(), [](std::byte value) { return value <= std::byte{1}; }),
                    "a boolean is neither 0 nor 1");
    }
    const auto give_back = [file = file_.owner, part = Bytes{*bytes}.text()](const void*) { discard(part); };
    return Tensor::wrap(dtype, std::move(shape), const_cast<std::byte*>(bytes->data()), {bytes->data(), give_back});
  }

  Graph take_subgraph(size_t position, int64_t& nesting) {
    expect_intact(position < graphs_.size() && graphs_[position].graph, "a subgraph is missing");
    nesting = std::max(nesting, graphs_[position].nesting + 1);
    INGOT_CHECK(nesting <= limits().nesting, limit_exceeded, "subgraphs are nested past the limit of {}",
                limits().nesting);
    return *std::exchange(graphs_[position].graph, std::nullopt);
  }

  Attributes::Setting read_setting(const stored::Attribute& stored, int64_t& nesting) {
    // clang-format off
    switch (stored.kind()) {
      case stored::Kind::integer: return single(stored.integers());
      case stored::Kind::real: return single(stored.reals());
      case stored::Kind::text: return text(stored.text());
      case stored::Kind::integers: return list(stored.integers());
      case stored::Kind::reals: return list(stored.reals());
      case stored::Kind::graph: return take_subgraph(stored.graph(), nesting);
    }
    // clang-format on
    fail(ErrorCode::invalid_argument, "an attribute is of no known kind");
  }

  std::vector<Value> look_up(const flatbuffers::Vector<int>* numbers, const std::vector<Value>& values) {
    std::vector<Value> found;
    for (const int number : list(numbers)) {
      expect_intact(number >= -1 && number < std::ssize(values), "a tensor is read before it is computed");
      found.push_back(number < 0 ? Value() : values[number]);
    }
    return found;
  }

  void read_node(const stored::Node& stored, Graph& graph, std::vector<Value>& values, int64_t& nesting) {
    Attributes attributes;
    for (const stored::Attribute* attribute : *stored.attributes()) {
      const std::string name = text(attribute->name());
      expect_intact(attributes.entries().empty() || attributes.entries().back().first < name,
                    "attributes are out of order");
      attributes.set(name, read_setting(*attribute, nesting));
    }
    const std::string layer = text(stored.name());
    graph.begin_layer(layer);
    const std::vector<Value> results = graph.add(text(stored.op()), look_up(stored.inputs(), values), attributes);
    INGOT_CHECK(results.size() == stored.results()->size(), invalid_argument,
                "'{}' was saved with {} results, but its operator gives {}", layer, stored.results()->size(),
                results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      values.push_back(results[i].rename(text(stored.results()->Get(i)->name())));
    }
  }

  void read_graph(const stored::Graph& stored) {
    Graph graph;
    std::vector<Value> values;
    for (const stored::Input* input : *stored.inputs()) {
      TensorType type{parse_dtype(text(input->dtype())), {}};
      if (input->shape()) type.shape = list(input->shape());
      values.push_back(add_input(graph, text(input->name()), type));
    }
    for (const stored::Constant* constant : *stored.constants()) {
      expect_intact(constant->tensor() < tensors_.size(), "weights are missing");
      values.push_back(graph.constant(tensors_[constant->tensor()]).rename(text(constant->name())));
    }
    int64_t nesting = 0;
    for (const stored::Node* node : *stored.nodes()) read_node(*node, graph, values, nesting);
    graph.begin_layer("");
    for (const Value& output : look_up(stored.outputs(), values)) graph.output(output);
    graphs_.push_back({graph, nesting});
  }

  const Bytes& file_;
  size_t offset_ = 0;
  size_t budget_ = 0;
  CountedVector<Tensor> tensors_;
  std::vector<ReadGraph> graphs_;
};

}  // namespace

EngineImage read_engine(const Bytes& file) { return EngineReader(file).read(); }

}  // namespace ingot
