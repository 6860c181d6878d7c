#include "runtime/plan_cache.h"

#include <algorithm>

#include "base/machine.h"
#include "base/shape.h"
#include "ingot/library.h"

namespace ingot {
namespace {

/// So many are kept whatever their size, since one run may need them all.
constexpr size_t kLeastPlans = 64;
constexpr size_t kMostPlans = 2048;

size_t most_plan_bytes() {
  constexpr size_t kMostBytes = size_t{512} << 20;
  static const auto usable = static_cast<size_t>(usable_memory_bytes());
  const auto limit = static_cast<size_t>(limits().memory_bytes);
  return std::min(kMostBytes, (limit > 0 ? limit : usable) / 16);
}

}  // namespace

PlanCache::Key::Key(const Program& program, std::span<const KnownInput> inputs) {
  const auto append = [&](auto number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof(number)); };
  append(program.id);
  for (const KnownInput& input : inputs) {
    append(input.type.dtype);
    append(input.type.shape ? rank_of(*input.type.shape) : -1);
    for (size_t axis = 0; input.type.shape && axis < input.type.shape->size(); ++axis)
      append((*input.type.shape)[axis]);
    if (input.value) bytes.append(static_cast<const char*>(input.value.data()), input.value.bytes());
  }
  hash = std::hash<std::string>()(bytes);
}

std::shared_ptr<const Plan> PlanCache::find(const Key& key, const PlanRequest& request) {
  const std::lock_guard lock(mutex_);
  for (auto [match, end] = by_hash_.equal_range(key.hash); match != end; ++match) {
    const auto entry = match->second;
    if (entry->key != key || entry->request != request) continue;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->plan;
  }
  return nullptr;
}

void PlanCache::add(const Key& key, const PlanRequest& request, const std::shared_ptr<const Plan>& plan) {
  const size_t most_bytes = most_plan_bytes();
  std::list<Entry> added = {{key, request, plan}};
  std::list<Entry> oldest;  // freed after the lock
  const std::lock_guard lock(mutex_);
  by_hash_.emplace(key.hash, added.begin());
  entries_.splice(entries_.begin(), added);
  bytes_ += plan->own_bytes;
  while (entries_.size() > (bytes_ > most_bytes ? kLeastPlans : kMostPlans)) {
    const auto last = std::prev(entries_.end());
    bytes_ -= last->plan->own_bytes;
    const auto [match, end] = by_hash_.equal_range(last->key.hash);
    by_hash_.erase(std::find_if(match, end, [&](const auto& listed) { return listed.second == last; }));
    oldest.splice(oldest.end(), entries_, last);
  }
}

}  // namespace ingot
