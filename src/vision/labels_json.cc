// Label files in JSON.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/memory.h"
#include "base/text_file.h"
#include "vision/labels.h"

namespace ingot {
namespace {

using nlohmann::json;

/// Keras lists a WordNet identifier before each name.
std::string json_label_name(const json& entry, std::string_view key) {
  const json& name = entry.is_array() && entry.size() == 2 ? entry.back() : entry;
  INGOT_CHECK(name.is_string() || name.is_null() || name.is_number(), invalid_argument,
              "entry {} is a JSON {}, not a name", key, name.type_name());
  return name.is_string() ? name.get<std::string>() : name.is_null() ? "" : name.dump();
}

bool is_label_record(const json& entry) {
  return entry.contains("name") && entry.contains("id") && entry["id"].is_number_integer();
}

std::vector<std::string> labels_of_list(const json& list, int64_t classes) {
  if (std::all_of(list.begin(), list.end(), is_label_record)) {
    std::vector<NumberedLabel> entries;
    for (const json& record : list) {
      entries.push_back({record["id"].get<int64_t>(), json_label_name(record["name"], record["id"].dump())});
    }
    return labels_by_number(entries, classes);
  }
  std::vector<std::string> names;
  for (const json& entry : list) names.push_back(json_label_name(entry, std::to_string(names.size())));
  return names;
}

/// From numbers to names, or from names to numbers as in torchvision's `class_to_idx`.
std::vector<std::string> labels_of_map(const json& map, int64_t classes) {
  const bool keys_are_names =
      std::all_of(map.begin(), map.end(), [](const json& value) { return value.is_number_integer(); });
  std::vector<NumberedLabel> entries;
  for (const auto& entry : map.items()) {
    if (keys_are_names) {
      entries.push_back({entry.value().get<int64_t>(), entry.key()});
      continue;
    }
    const std::optional<int64_t> number = parse_integer(entry.key());
    INGOT_CHECK(number, invalid_argument,
                "the key '{}' is not a class's number; JSON labels are a list, or a map between numbers and names",
                excerpt(entry.key()));
    entries.push_back({*number, json_label_name(entry.value(), entry.key())});
  }
  return labels_by_number(entries, classes);
}

/// Hugging Face's config.json, COCO's annotations and the like hold their labels among other things.
const json& labels_within(const json& document) {
  for (const char* key : {"id2label", "label2id", "categories", "label_names", "labels", "names", "classes"}) {
    if (document.contains(key) && document[key].is_structured()) return document[key];
  }
  return document;
}

}  // namespace

std::vector<std::string> parse_json_labels(const std::string& text, int64_t classes) {
  constexpr size_t kBytesPerCharacter = 32;  // Of a document that is all short entries.
  const MemoryCharge charge(text.size() * kBytesPerCharacter);
  json document;
  try {
    document = json::parse(text);
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::invalid_argument, "is not valid JSON (for a Python literal, use json.dump): {}",
         cause.substr(cause.find("] ") + 2, 200));
  }
  const json& labels = labels_within(document);
  INGOT_CHECK(labels.is_structured(), invalid_argument, "is a JSON {}, not a list or map", labels.type_name());
  return labels.is_array() ? labels_of_list(labels, classes) : labels_of_map(labels, classes);
}

}  // namespace ingot
