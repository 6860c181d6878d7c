#include <algorithm>

#include "base/error.h"
#include "graph/names.h"

namespace ingot {
namespace {

template <class Kind>
const Kind& setting_of(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const Attributes::Setting* setting = attributes.find(name);
  INGOT_CHECK(setting, invalid_argument, "there is no attribute '{}'", name);
  INGOT_CHECK(std::holds_alternative<Kind>(*setting), invalid_argument, "attribute '{}' is not {}", name, kind);
  return std::get<Kind>(*setting);
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, setting] : entries) set(name, setting);
}

Attributes& Attributes::set(std::string_view name, Setting setting) {
  const auto place =
      std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.first < name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(setting);
  } else {
    entries_.emplace(place, name, std::move(setting));
  }
  return *this;
}

const Attributes::Setting* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

int64_t Attributes::integer(std::string_view name) const { return setting_of<int64_t>(*this, name, "an integer"); }

double Attributes::real(std::string_view name) const {
  if (const auto* whole = std::get_if<int64_t>(find(name))) return static_cast<double>(*whole);
  return setting_of<double>(*this, name, "a number");
}

const std::string& Attributes::text(std::string_view name) const {
  return setting_of<std::string>(*this, name, "text");
}

const Ints& Attributes::integers(std::string_view name) const {
  return setting_of<Ints>(*this, name, "a list of integers");
}

const Attributes::Reals& Attributes::reals(std::string_view name) const {
  return setting_of<Reals>(*this, name, "a list of numbers");
}

const Graph& Attributes::graph(std::string_view name) const { return setting_of<Graph>(*this, name, "a graph"); }

template <class Kind>
const Kind& AttributeKey<Kind>::operator()(const Attributes& attributes) const {
  return setting_of<Kind>(attributes, name, "of the kind that its operator gives it");
}

template struct AttributeKey<int64_t>;
template struct AttributeKey<double>;
template struct AttributeKey<std::string>;
template struct AttributeKey<Ints>;
template struct AttributeKey<Attributes::Reals>;
template struct AttributeKey<Graph>;

}  // namespace ingot
