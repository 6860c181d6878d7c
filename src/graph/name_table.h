#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::detail {

/// A tensor's name, which every form of a graph shares.
struct Name {
  explicit Name(std::string given) : text(std::move(given)), hash(std::hash<std::string>()(text)) {}

  std::string text;
  size_t hash;
};
using NamePtr = std::shared_ptr<const Name>;

/// Which value has each name. Planning for a new size copies a graph several times, so an entry takes no allocation.
/// A name that was once in the table lives as long as the table.
class NameTable {
 public:
  /// -1 if none has it.
  int find(std::string_view text) const { return entries_[place_of(text, std::hash<std::string_view>()(text))].value; }
  int find(const Name& name) const { return entries_[place_of(name.text, name.hash)].value; }
  /// With -1, the name is free again. Returns the table's own copy.
  const NamePtr& set(const NamePtr& name, int value);
  void reserve(size_t names);
  /// Value i becomes `places[i]`.
  void renumber(std::span<const int> places);

 private:
  struct Entry {
    NamePtr name;
    int value = -1;
  };

  size_t place_of(std::string_view text, size_t hash) const;

  std::vector<Entry> entries_ = std::vector<Entry>(16);  ///< A power of two, and at most half full.
  size_t used_ = 0;
};

}  // namespace ingot::detail
