#include "graph/constant_cache.h"

#include <fmt/core.h>

#include "base/stowage.h"

namespace ingot {

ConstantCache::Erased ConstantCache::find_or_make(const std::string& recipe, const std::vector<Tensor>& sources,
                                                  const std::function<Erased()>& make) {
  constexpr size_t kUsualSourceBytes = 64;
  std::string key;
  key.reserve(recipe.size() + sources.size() * kUsualSourceBytes);
  key = recipe;
  for (const Tensor& source : sources) {
    const uintptr_t numbers[] = {0, reinterpret_cast<uintptr_t>(address_of(source)),
                                 static_cast<uintptr_t>(source.dtype()), source.shape().size()};
    key.append(reinterpret_cast<const char*>(numbers), sizeof(numbers));
    key.append(reinterpret_cast<const char*>(source.shape().data()), source.shape().size() * sizeof(int64_t));
  }
  {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (Erased alive = found == entries_.end() ? nullptr : found->second.lock()) return alive;
  }

  // The result keeps its sources, so that no other tensor can take one of their addresses while the entry is alive.
  const auto holder = std::make_shared<std::pair<Erased, std::vector<Tensor>>>(make(), sources);
  Erased made(holder, holder->first.get());

  const std::lock_guard lock(mutex_);
  std::weak_ptr<const void>& entry = entries_[key];
  if (Erased raced = entry.lock()) return raced;
  entry = made;
  if (entries_.size() >= sweep_at_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * entries_.size() + 64;
  }
  return made;
}

Tensor ConstantCache::tensor(const std::string& recipe, const std::vector<Tensor>& sources,
                             const std::function<Tensor()>& make) {
  const auto kept = get<Tensor>(recipe, sources, make);
  Tensor shared = *kept;
  return Tensor::wrap(shared.dtype(), shared.shape(), shared.data(), kept);
}

}  // namespace ingot
