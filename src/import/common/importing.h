// What every importer does around its layers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/memory.h"
#include "ingot/import.h"

namespace ingot {

/// Gathers the kinds of layer that cannot be imported, so that one error can list them all.
class UnsupportedLayers {
 public:
  void add(std::string_view type, std::string_view layer);
  /// Throws if there are any.
  void report() const;

 private:
  struct Kind {
    std::string first_layer;
    int64_t count = 0;
  };
  std::map<std::string, Kind> kinds_;
};

/// A custom operator's attributes as they are read. They are counted, since a file may let many share one long value.
class CustomAttributes {
 public:
  void set(std::string_view name, Attributes::Setting setting);
  const Attributes& all() const { return attributes_; }

 private:
  Attributes attributes_;
  MemoryCharge charge_;
};

/// The shape that the caller gives for each of a model's `inputs`. Throws if one is given for any other name.
std::vector<std::optional<Shape>> given_shapes(const ImportOptions& options, const std::vector<std::string>& inputs);

/// `declared`, with its free sizes from `given`. Throws if they disagree.
std::optional<Shape> settled_shape(const std::optional<Shape>& declared, std::optional<Shape> given);

/// `weights` as `shape`, in which one free size follows from their number. No tensor if the counts disagree.
Tensor fit_weights(const Tensor& weights, Shape shape);

/// Gives a layer's result the name that the model has for it. One that already has a name is copied first.
Value name_result(const Value& result, const std::string& name);

/// A custom operator's attribute from the values that a file lists under `name`. One value is a scalar, unless the
/// operator's default is a list; whole numbers are integers.
Attributes::Setting custom_setting(const std::string& op, const std::string& name, Attributes::Setting list);

}  // namespace ingot
