#include "import/uff/file.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/common/wire.h"
#include "ingot/library.h"

namespace ingot::uff {
namespace {

using Pairs = std::map<std::string, std::string_view, std::less<>>;

/// The last field of that number, which holds a string or a message.
std::string_view child(std::string_view message, uint32_t number) {
  std::string_view found;
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == number) found = field.bytes();
  });
  return found;
}

void add_pair(Pairs& pairs, std::string_view pair) { pairs[std::string(child(pair, 1))] = child(pair, 2); }

Ints decode_order(std::string_view orders) { return wire_list<int64_t>(child(child(orders, 1), 2)); }

Data decode_data(std::string_view message) {
  enum Kind : uint8_t {
    text = 1,
    real = 3,
    reals,
    flag,
    flags,
    integer,
    integers,
    blob,
    dtype = 101,
    dtypes,
    order,
    orders
  };
  Data data;
  for_each_field(message, [&](const WireField& field) {
    const uint32_t kind = field.number();
    if (kind == text) data = field.bytes();
    if (kind == real) data = field.real();
    if (kind == reals) data = wire_list<double>(field.bytes());
    if (kind == flag || kind == integer || kind == dtype) data = field.integer();
    if (kind == flags || kind == integers || kind == dtypes) data = wire_list<int64_t>(field.bytes());
    if (kind == blob) data = Blob{field.bytes()};
    if (kind == order) data = Orders{decode_order(field.bytes())};
    if (kind == orders) {
      Orders list;
      for_each_field(field.bytes(), [&](const WireField& entry) { list.push_back(decode_order(entry.bytes())); });
      data = std::move(list);
    }
  });
  return data;
}

FileNode decode_node(std::string_view message, const Pairs& referenced) {
  constexpr uint32_t kReference = 100;
  FileNode node;
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == 1) node.id = field.bytes();
    if (field.number() == 2 && !field.bytes().starts_with('^')) node.inputs.emplace_back(field.bytes());
    if (field.number() == 3) node.operation = field.bytes();
    if (field.number() == 4) add_pair(node.fields, field.bytes());
  });
  for (auto& [name, data] : node.fields) {
    const std::string_view key = child(data, kReference);
    if (key.empty()) continue;
    const auto found = referenced.find(key);
    INGOT_CHECK(found != referenced.end(), invalid_model, "node '{}' refers to '{}', which the file lacks", node.id,
                excerpt(key));
    data = found->second;
  }
  return node;
}

template <class Kind>
Kind field_as(const FileNode& node, std::string_view name, std::string_view kind) {
  Data data = node.field(name);
  INGOT_CHECK(std::holds_alternative<Kind>(data), invalid_model, "needs the field '{}', as {}", name, kind);
  return std::get<Kind>(std::move(data));
}

bool lacks(const FileNode& node, std::string_view name) { return node.field(name).index() == 0; }

}  // namespace

Data FileNode::field(std::string_view name) const {
  const auto found = fields.find(name);
  return found == fields.end() ? Data() : decode_data(found->second);
}

int64_t FileNode::integer(std::string_view name) const { return field_as<int64_t>(*this, name, "an integer"); }

int64_t FileNode::integer(std::string_view name, int64_t fallback) const {
  return lacks(*this, name) ? fallback : integer(name);
}

double FileNode::real(std::string_view name) const {
  if (std::holds_alternative<int64_t>(field(name))) return static_cast<double>(integer(name));
  return field_as<double>(*this, name, "a number");
}

std::string_view FileNode::text(std::string_view name) const {
  return lacks(*this, name) ? std::string_view() : field_as<std::string_view>(*this, name, "text");
}

Ints FileNode::integers(std::string_view name) const {
  if (std::holds_alternative<int64_t>(field(name))) return {integer(name)};
  return lacks(*this, name) ? Ints() : field_as<Ints>(*this, name, "a list of integers");
}

DType FileNode::dtype() const {
  constexpr std::pair<int64_t, DType> kTypes[] = {{0x10008, DType::int8},    {0x10010, DType::int16},
                                                  {0x10020, DType::int32},   {0x10040, DType::int64},
                                                  {0x20010, DType::float16}, {0x20020, DType::float32}};
  const int64_t code = integer("dtype", 0x20020);
  for (const auto& [known, type] : kTypes) {
    if (known == code) return type;
  }
  fail(ErrorCode::unsupported, "the element type {:#x} is not one that UFF can express", code);
}

Tensor FileNode::values() const {
  const std::string_view bytes = field_as<Blob>(*this, "values", "a blob").bytes;
  return Tensor::copy_of(dtype(), integers("shape"), std::as_bytes(std::span(bytes)));
}

Ints FileNode::order(size_t input, int rank, const Ints& fallback) const {
  const Orders orders = lacks(*this, "inputs_orders") ? Orders() : field_as<Orders>(*this, "inputs_orders", "orders");
  const Ints& stored = input < orders.size() ? orders[input] : fallback;
  Ints axes;
  for (const int64_t axis : stored) {
    if (axis != kCountOn || axes.empty() || axes.back() != 2) {
      axes.push_back(axis);
      continue;
    }
    axes.pop_back();
    for (int64_t spatial = 2; spatial < rank; ++spatial) axes.push_back(spatial);
  }
  Ints sorted = axes;
  std::sort(sorted.begin(), sorted.end());
  INGOT_CHECK(rank >= 2 && std::ssize(sorted) == rank && sorted[0] == 0 && sorted.back() == rank - 1 &&
                  std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end(),
              invalid_model, "the order of input {} does not fit its {} axes", input, rank);
  return axes;
}

CountedVector<FileNode> parse_nodes(std::string_view file) {
  int64_t version = 0;
  std::vector<std::string_view> graphs;
  Pairs referenced;
  for_each_field(file, [&](const WireField& field) {
    if (field.number() == 1) version = field.integer();
    if (field.number() == 4) graphs.push_back(field.bytes());
    if (field.number() == 5) add_pair(referenced, field.bytes());
  });
  INGOT_CHECK(!graphs.empty(), invalid_model, "is not a UFF file: it has no graph");
  INGOT_CHECK(version == 1, unsupported, "has UFF version {}, not 1", version);
  const auto main = std::ranges::find_if(graphs, [](std::string_view graph) { return child(graph, 1) == "main"; });

  CountedVector<FileNode> nodes;
  for_each_field(main == graphs.end() ? graphs[0] : *main, [&](const WireField& field) {
    INGOT_CHECK(std::ssize(nodes) <= limits().nodes, limit_exceeded, "is past the limit of {} nodes", limits().nodes);
    if (field.number() == 2) nodes.push_back(decode_node(field.bytes(), referenced));
  });
  return nodes;
}

}  // namespace ingot::uff
