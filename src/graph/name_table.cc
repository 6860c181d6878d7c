#include "graph/name_table.h"

#include <bit>
#include <utility>

namespace ingot::detail {

size_t NameTable::place_of(std::string_view text, size_t hash) const {
  for (size_t place = hash;; ++place) {
    place &= entries_.size() - 1;
    const Name* name = entries_[place].name.get();
    if (!name || (name->hash == hash && (name->text.data() == text.data() || name->text == text))) return place;
  }
}

void NameTable::reserve(size_t names) {
  if (2 * names <= entries_.size()) return;
  for (Entry& entry : std::exchange(entries_, std::vector<Entry>(std::bit_ceil(3 * names)))) {
    if (!entry.name) continue;
    const size_t place = place_of(entry.name->text, entry.name->hash);
    entries_[place] = std::move(entry);
  }
}

void NameTable::renumber(std::span<const int> places) {
  for (Entry& entry : entries_) {
    if (entry.value >= 0) entry.value = places[entry.value];
  }
}

const NamePtr& NameTable::set(const NamePtr& name, int value) {
  reserve(used_ + 1);
  Entry& entry = entries_[place_of(name->text, name->hash)];
  if (!entry.name) {
    entry.name = name;
    ++used_;
  }
  entry.value = value;
  return entry.name;
}

}  // namespace ingot::detail
