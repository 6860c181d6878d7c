#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/fork.h"
#include "ingot/tensor.h"

namespace ingot {

/// Whatever is made from constants (packed weights, device copies), made once for all plans and freed with the last
/// plan that holds it. Sources are told apart by their address, type and shape. Thread-safe.
class ConstantCache {
 public:
  /// What `make()` gave for this recipe and these sources, if that is still alive; else a new result.
  /// `recipe` must name everything else that the result depends on, its type included.
  template <class T, class Make>
  std::shared_ptr<const T> get(const std::string& recipe, const std::vector<Tensor>& sources, Make&& make) {
    return std::static_pointer_cast<const T>(
        find_or_make(recipe, sources, [&]() -> Erased { return std::make_shared<T>(make()); }));
  }

  /// The same for a tensor, which keeps its own entry alive.
  Tensor tensor(const std::string& recipe, const std::vector<Tensor>& sources, const std::function<Tensor()>& make);

 private:
  using Erased = std::shared_ptr<const void>;
  Erased find_or_make(const std::string& recipe, const std::vector<Tensor>& sources,
                      const std::function<Erased()>& make);

  BriefMutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const void>> entries_;
  size_t sweep_at_ = 64;
};

}  // namespace ingot
