#include "import/torch/call.h"

#include <cmath>

namespace ingot::torch {
namespace {

double real_of(const Json& number) {
  if (number.is_boolean()) return number.get<bool>();
  if (!number.is_string()) return number.get<double>();
  return number == "Infinity" ? kInfinity : number == "-Infinity" ? -kInfinity : NAN;
}

}  // namespace

void collect_names(const Json& value, std::vector<std::string>& names, int depth) {
  if (!value.is_structured() || depth > 8) return;
  for (const char* key : {"name", "as_name"}) {
    if (value.contains(key) && !value.contains("arg")) names.push_back(value[key].get<std::string>());
  }
  for (const Json& part : value) collect_names(part, names, depth + 1);
}

std::vector<std::string> names_in(const Json& value) {
  std::vector<std::string> names;
  collect_names(value, names);
  return names;
}

void Names::define(const std::string& name, const Value& value, const std::string& base) {
  INGOT_CHECK(!entries_.contains(name), invalid_model, "two operators give '{}'", name);
  if (base.empty()) storages_.emplace_back();
  const size_t storage = base.empty() ? storages_.size() - 1 : entries_.at(base).storage;
  entries_[name] = {value, storage, storages_[storage].version};
}

Value Names::find(const std::string& name) const {
  const auto found = entries_.find(name);
  INGOT_CHECK(found != entries_.end(), invalid_model, "nothing gives '{}'", name);
  const Entry& entry = found->second;
  INGOT_CHECK(entry.value, unsupported, "the result '{}' is unsupported", name);
  INGOT_CHECK(is_current(name), unsupported,
              "'{}' is changed in place through what may be a copy; call run_decompositions({{}}) on the program "
              "before saving it",
              name);
  return entry.value;
}

bool Names::is_current(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  return entry.version == storages_[entry.storage].version;
}

void Names::replace(const std::string& name, const Value& value) {
  Entry& entry = entries_.at(name);
  entry.value = value;
  entry.version = storages_[entry.storage].version;
}

void Names::change(const std::string& name) {
  Storage& storage = storages_[entries_.at(name).storage];
  INGOT_CHECK(!storage.is_given, unsupported, "it changes an input or a weight in place");
  ++storage.version;
}

const Json* Call::find(const std::string& name) {
  read_.insert(name);
  for (const Json& input : node_.at("inputs")) {
    if (input.at("name") == name) return input.at("arg").contains("as_none") ? nullptr : &input.at("arg");
  }
  return nullptr;
}

const Json& Call::contents(const std::string& name) {
  const Json* argument = find(name);
  INGOT_CHECK(argument && argument->is_object() && argument->size() == 1, unsupported,
              "the form without the argument '{}' is unsupported", name);
  return argument->front();
}

Value Call::symbolic(const Json& number) const {
  if (number.contains("as_name")) return names_.find(number["as_name"].get<std::string>());
  return Graph(graph_).constant(ints_tensor({(number.is_object() ? number.at("as_int") : number).get<int64_t>()}));
}

Value Call::tensor(const std::string& name) {
  INGOT_CHECK(is_tensor(name), unsupported, "it is supported only with a tensor for '{}'", name);
  return names_.find(contents(name).at("name").get<std::string>());
}

bool Call::is_declared_one(const std::string& name, int64_t axis) {
  const Shape shape = declared_sizes(declared_.at(contents(name).at("name").get<std::string>()).at("sizes"));
  return shape[normalize_axis(axis, rank_of(shape))] == 1;
}

Values Call::tensors(const std::string& name) {
  Values values;
  for (const Json& entry : contents(name)) {
    const Json& tensor = entry.contains("as_tensor") ? entry["as_tensor"] : entry;
    values.push_back(entry.contains("as_none") ? Value() : names_.find(tensor.at("name").get<std::string>()));
  }
  return values;
}

Value Call::operand(const std::string& name) {
  if (is_tensor(name)) return tensor(name);
  const Json& number = contents(name);
  if (number.is_object())
    return number.contains("as_float") ? graph_.constant(Tensor::scalar(real_of(number["as_float"])))
                                       : as_scalar(symbolic(number));
  if (number.is_boolean()) return graph_.constant(Tensor::scalar(number.get<bool>()));
  return graph_.constant(find(name)->contains("as_int") ? Tensor::scalar(number.get<int64_t>())
                                                        : Tensor::scalar(real_of(number)));
}

Value Call::size(const std::string& name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? symbolic(*fallback) : symbolic(contents(name));
}

Values Call::sizes(const std::string& name) {
  Values values;
  for (const Json& entry : contents(name)) values.push_back(symbolic(entry));
  return values;
}

int64_t Call::integer(const std::string& name, std::optional<int64_t> fallback) {
  const Ints values = constant_ints(size(name, fallback), name);
  INGOT_CHECK(values.size() == 1, invalid_model, "'{}' must be one number", name);
  return values[0];
}

double Call::real(const std::string& name, std::optional<double> fallback) {
  if (fallback && !has(name)) return *fallback;
  const std::optional<double> value = scalar_value(operand(name, DType::float64));
  INGOT_CHECK(value, unsupported, "'{}' must be a constant", name);
  return value.value_or(0);
}

std::string Call::text(const std::string& name, const char* fallback) {
  return has(name) ? contents(name).get<std::string>() : fallback;
}

Ints Call::integers(const std::string& name) {
  if (!has(name)) return {};
  if (!contents(name).is_array()) return {integer(name)};
  const Values all = sizes(name);
  return all.empty() ? Ints() : constant_ints(concat(all, 0), name);
}

std::vector<double> Call::reals(const std::string& name) {
  std::vector<double> numbers;
  if (has(name)) std::ranges::transform(contents(name), std::back_inserter(numbers), real_of);
  return numbers;
}

void Call::expect_arguments_read() {
  // The result's type is declared, and the rest cannot change it.
  ignore({"dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking", "cudnn_enabled", "cudnn_enable"});
  for (const Json& input : node_.at("inputs")) {
    const auto name = input.at("name").get<std::string>();
    INGOT_CHECK(read_.contains(name) || input.at("arg").contains("as_none"), unsupported,
                "the argument '{}' is unsupported", name);
  }
}

std::vector<std::string> Call::results() const {
  std::vector<std::string> names;
  for (const Json& output : node_.at("outputs"))
    output.contains("as_none") ? names.push_back("") : collect_names(output, names);
  return names;
}

DType Call::result_type() const {
  const std::vector<std::string> names = results();
  INGOT_CHECK(!names.empty(), invalid_model, "it has no result");
  return working_type(scalar_type(declared_.at(names[0]).at("dtype")));
}

}  // namespace ingot::torch
