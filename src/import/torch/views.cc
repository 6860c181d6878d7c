#include "import/torch/views.h"

#include "import/common/layers.h"

namespace ingot::torch {

void Views::add(const std::string& name, const std::string& base, Take take) {
  constexpr int kDeepest = 64;  // Past it, a write is refused like one through a view that may be a copy.
  const auto parent = views_.find(base);
  const int depth = parent == views_.end() ? 1 : parent->second.depth + 1;
  if (!take && parent != views_.end() && !parent->second.take) {
    views_[name] = parent->second;
  } else if (depth <= kDeepest) {
    views_[name] = {base, std::move(take), depth};
  }
}

void Views::refresh(const std::string& name) {
  const auto found = views_.find(name);
  if (found == views_.end() || names_.is_current(name)) return;
  const View& view = found->second;
  refresh(view.base);
  const Value base = names_.find(view.base);
  names_.replace(name, view.take ? view.take() : base);
}

Value Views::positions(const std::string& name, const std::string& root) {
  if (name == root) return reshape_to(indices_below(count_in(names_.find(root), 0)), {shape_of(names_.find(root))});
  const View& view = views_.at(name);
  Value of_base = positions(view.base, root);
  if (!view.take) return of_base;
  const Value base = names_.find(view.base);
  names_.replace(view.base, of_base);
  Value taken = view.take();
  names_.replace(view.base, base);
  return taken;
}

void Views::write(const std::string& name, const Value& value) {
  std::string root = name;
  bool is_part = false;
  for (; views_.contains(root); root = views_[root].base) is_part = is_part || views_[root].take;
  const Value before = names_.find(root);
  const Value after =
      is_part ? reshape_to(with_entries(as_vector(before), 0, as_vector(positions(name, root)), as_vector(value)),
                           {shape_of(before)})
              : value;
  names_.change(root);
  names_.replace(root, after);
}

}  // namespace ingot::torch
