#pragma once

#include <list>
#include <unordered_map>

#include "base/fork.h"
#include "runtime/plan.h"

namespace ingot {

/// The plans that were used last, within a bound on their memory. Thread-safe.
class PlanCache {
 public:
  struct Key {
    Key(const Program& program, std::span<const KnownInput> inputs);
    bool operator==(const Key&) const = default;

    size_t hash = 0;
    std::string bytes;
  };

  std::shared_ptr<const Plan> find(const Key& key, const PlanRequest& request);
  void add(const Key& key, const PlanRequest& request, const std::shared_ptr<const Plan>& plan);

 private:
  struct Entry {
    Key key;
    PlanRequest request;
    std::shared_ptr<const Plan> plan;
  };

  BriefMutex mutex_;
  std::list<Entry> entries_;  ///< Most recently used first.
  std::unordered_multimap<size_t, std::list<Entry>::iterator> by_hash_;
  size_t bytes_ = 0;
};

}  // namespace ingot
