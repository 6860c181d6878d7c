// One ATen operator on its way into the graph.
#pragma once

#include <set>

#include "import/common/rule.h"
#include "import/torch/program.h"

namespace ingot::torch {

using namespace algebra;  // NOLINT(google-build-using-namespace)

/// The tensors and symbolic numbers so far. Such a number is a vector of one element.
class Names {
 public:
  /// With `base`, the tensor may be a view of that one.
  void define(const std::string& name, const Value& value, const std::string& base = "");
  /// An input or a weight.
  void give(const std::string& name, const Value& value) {
    define(name, value);
    storages_.back().is_given = true;
  }
  /// Throws if the tensor's memory has been changed under another name.
  Value find(const std::string& name) const;
  /// An operator has changed the tensor in place.
  void change(const std::string& name);
  bool is_current(const std::string& name) const;
  /// What the tensor holds from now on.
  void replace(const std::string& name, const Value& value);

 private:
  struct Entry {
    Value value;
    size_t storage;
    int64_t version;
  };
  struct Storage {
    bool is_given = false;
    int64_t version = 0;
  };

  std::map<std::string, Entry> entries_;
  std::vector<Storage> storages_;
};

/// Arguments go by the names of the operator's schema. One that a rule never asks for is an error.
class Call {
 public:
  Call(const Json& node, const Json& declared, const Names& names, Graph graph)
      : node_(node), declared_(declared), names_(names), graph_(std::move(graph)) {}

  Graph graph() const { return graph_; }
  /// The first argument's name.
  std::string first() const { return name_at(0); }
  std::string name_at(size_t position) const { return node_.at("inputs").at(position).at("name").get<std::string>(); }
  Value self() { return tensor(first()); }
  /// Whether it is given, and not None.
  bool has(const std::string& name) { return find(name) != nullptr; }
  bool is_tensor(const std::string& name) { return has(name) && find(name)->contains("as_tensor"); }
  bool is_text(const std::string& name) { return has(name) && find(name)->contains("as_string"); }
  bool is_list(const std::string& name) { return contents(name).is_array(); }
  /// Whether the program says that an axis of a tensor has size 1.
  bool is_declared_one(const std::string& name, int64_t axis);
  Value tensor(const std::string& name);
  Value optional(const std::string& name) { return has(name) ? tensor(name) : Value(); }
  /// No value for each None.
  Values tensors(const std::string& name);
  /// A tensor or a number of any kind, in the type that it has.
  Value operand(const std::string& name);
  Value operand(const std::string& name, DType dtype) { return as_type(operand(name), dtype); }
  /// The same in the type of the result.
  Value promoted(const std::string& name) { return operand(name, result_type()); }
  /// A number that may be symbolic, as an int64 vector of one.
  Value size(const std::string& name, std::optional<int64_t> fallback = {});
  Values sizes(const std::string& name);

  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {});
  double real(const std::string& name, std::optional<double> fallback = {});
  bool flag(const std::string& name, bool fallback = false) { return real(name, fallback) != 0; }
  std::string text(const std::string& name, const char* fallback);
  /// Empty if it is not given.
  Ints integers(const std::string& name);
  std::vector<double> reals(const std::string& name);
  void ignore(std::initializer_list<const char*> names) { read_.insert(names.begin(), names.end()); }
  void expect_arguments_read();

  /// Every result's name; empty for one that is None.
  std::vector<std::string> results() const;
  DType result_type() const;

 private:
  const Json* find(const std::string& name);
  /// What the argument holds, whatever its kind.
  const Json& contents(const std::string& name);
  Value symbolic(const Json& number) const;

  const Json& node_;
  const Json& declared_;
  const Names& names_;
  Graph graph_;
  std::set<std::string> read_;
};

/// Its `op` has no overload, nor the underscore of a form in place.
using Rule = ImportRule<Call, Values>;
using Rules = std::vector<Rule>;

Rules arithmetic_rules();
Rules network_rules();
/// Those whose results have memory of their own.
Rules shape_rules();
/// Those whose results may share the memory of their first argument.
Rules view_rules();
/// Whether such a rule copies for some strides or types.
bool may_copy(const Rule& rule);

/// [windows, size]: the entries of each window along an axis of `length`.
Value window_indices(const Value& length, int64_t size, int64_t step, int64_t dilation);

/// The names of the tensors and symbolic numbers in a list of arguments or results.
void collect_names(const Json& value, std::vector<std::string>& names, int depth = 0);
std::vector<std::string> names_in(const Json& value);

}  // namespace ingot::torch
