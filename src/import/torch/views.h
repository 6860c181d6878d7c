// Writing through a view. Every operator's result is a value of its own, so a write makes a new value of the tensor
// that is viewed, and its other views are taken again when they are next read.
#pragma once

#include <functional>

#include "import/torch/call.h"

namespace ingot::torch {

class Views {
 public:
  /// Takes the view of what `Names` holds for its base at the time.
  using Take = std::function<Value()>;

  explicit Views(Names& names) : names_(names) {}

  /// `name` certainly shares the memory of `base`. Without `take`, it is the same tensor.
  void add(const std::string& name, const std::string& base, Take take = {});
  /// Brings a view up to date, if its base can be.
  void refresh(const std::string& name);
  void write(const std::string& name, const Value& value);

 private:
  struct View {
    std::string base;
    Take take;
    int depth;
  };

  /// For each element of `name`, its number in `root`, the tensor that it is a view of.
  Value positions(const std::string& name, const std::string& root);

  Names& names_;
  std::map<std::string, View> views_;
};

}  // namespace ingot::torch
