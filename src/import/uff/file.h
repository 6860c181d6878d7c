// The nodes of a UFF file, with references resolved. They point into the file.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/memory.h"
#include "ingot/graph.h"

namespace ingot::uff {

struct Blob {
  std::string_view bytes;
};

/// For each input, the canonical axis of each stored one.
using Orders = std::vector<Ints>;
/// Flags and types are integers.
using Data = std::variant<std::monostate, int64_t, double, std::string_view, Ints, Attributes::Reals, Blob, Orders>;

struct FileNode {
  std::string id;
  std::string operation;
  CountedVector<std::string> inputs;                            ///< Ids. Control dependencies are left out.
  std::map<std::string, std::string_view, std::less<>> fields;  ///< Encoded Data messages.

  /// Nothing if the field is absent or empty.
  Data field(std::string_view name) const;

  // Each throws if the field is of another kind, or is absent and has no fallback.
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  double real(std::string_view name) const;
  std::string_view text(std::string_view name) const;
  /// Empty if absent.
  Ints integers(std::string_view name) const;
  DType dtype() const;
  /// The tensor of a Const node.
  Tensor values() const;
  /// The order of an input that has `rank` axes; `fallback`, in the stored form, if the node gives none.
  Ints order(size_t input, int rank, const Ints& fallback) const;
};

/// In a stored order: go on counting up from the entry before, over the remaining spatial axes.
inline constexpr int64_t kCountOn = 2147483647;

CountedVector<FileNode> parse_nodes(std::string_view file);

}  // namespace ingot::uff
