// Pre-processing and labels in a network's metadata. docs/engine-file.md gives their forms.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text_file.h"
#include "ingot/vision.h"
#include "vision/labels.h"

namespace ingot {
namespace {

constexpr const char* kPicturesKey = "ingot.pictures";
constexpr const char* kLabelsKey = "ingot.labels";

// Each is in the order of its enumerators.
using Words = std::initializer_list<std::string_view>;
const Words kFits = {"stretch", "crop", "letterbox", "letterbox-corner"};
const Words kInterpolations = {"nearest", "linear", "cubic"};
const Words kOrders = {"rgb", "bgr"};
const Words kLayouts = {"automatic", "nchw", "nhwc"};

template <class Enum>
std::string_view word_for(Enum value, Words words) {
  return words.begin()[static_cast<size_t>(value)];
}

template <class Enum>
void read_word(const nlohmann::json& word, Words words, Enum& value) {
  const auto* found = std::ranges::find(words, word.get<std::string>());
  INGOT_CHECK(found != words.end(), invalid_model, "the stored pre-processing has the unknown word '{}'",
              excerpt(word.get<std::string>()));
  value = static_cast<Enum>(found - words.begin());
}

/// Ultralytics writes its names as a Python dictionary: {0: 'cat', 1: "it's"}.
std::string literal_as_json(std::string_view literal) {
  std::string json;
  char quote = 0;
  for (size_t i = 0; i < literal.size(); ++i) {
    const char c = literal[i];
    if (quote != 0 && c == '\\' && i + 1 < literal.size()) {
      json += literal[++i] == '\'' ? "'" : literal.substr(i - 1, 2);
    } else if (c == quote || (quote == 0 && (c == '\'' || c == '"'))) {
      quote = quote == 0 ? c : '\0';
      json += '"';
    } else if (quote == 0 && c >= '0' && c <= '9') {
      const size_t end = std::min(literal.find_first_not_of("0123456789", i), literal.size());
      json += fmt::format("{0}{1}{0}", literal.substr(end).starts_with(':') ? "\"" : "", literal.substr(i, end - i));
      i = end - 1;
    } else {
      json += c == '"' ? "\\\"" : std::string(1, c);
    }
  }
  return json;
}

}  // namespace

void remember_preprocessing(Graph& graph, const Preprocessing& how) {
  nlohmann::json json = {{"resize", word_for(how.fit, kFits)},
                         {"crop", how.crop_fraction},
                         {"interpolation", word_for(how.resize.interpolation, kInterpolations)},
                         {"antialias", how.resize.antialias},
                         {"order", word_for(how.order, kOrders)},
                         {"layout", word_for(how.layout, kLayouts)},
                         {"mean", how.mean},
                         {"scale", how.scale},
                         {"padding", how.padding},
                         {"size", how.size}};
  if (how.mean_picture) {
    const Tensor means = how.mean_picture.cast(DType::float32);
    json["mean_picture"] = {{"shape", means.shape()},
                            {"values", std::vector(means.values<float>().begin(), means.values<float>().end())}};
  }
  graph.set_metadata(kPicturesKey, json.dump());
}

std::optional<Preprocessing> stored_preprocessing(const Metadata& metadata) {
  const auto found = metadata.find(kPicturesKey);
  if (found == metadata.end()) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(found->second);
    Preprocessing how;
    read_word(json.at("resize"), kFits, how.fit);
    read_word(json.at("interpolation"), kInterpolations, how.resize.interpolation);
    read_word(json.at("order"), kOrders, how.order);
    read_word(json.at("layout"), kLayouts, how.layout);
    json.at("crop").get_to(how.crop_fraction);
    json.at("antialias").get_to(how.resize.antialias);
    json.at("mean").get_to(how.mean);
    json.at("scale").get_to(how.scale);
    json.at("padding").get_to(how.padding);
    json.at("size").get_to(how.size);
    if (json.contains("mean_picture"))
      how.mean_picture = Tensor::of(json["mean_picture"].at("shape").get<Shape>(),
                                    json["mean_picture"].at("values").get<std::vector<float>>());
    return how;
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::invalid_model, "the stored pre-processing is damaged: {}", error.what());
  }
}

void remember_labels(Graph& graph, const std::vector<std::string>& labels) {
  graph.set_metadata(
      kLabelsKey,
      labels.empty() ? "" : nlohmann::json(labels).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

std::vector<std::string> stored_labels(const Metadata& metadata) {
  for (const char* key : {kLabelsKey, "names", "id2label", "labels", "class_names", "classes"}) {
    const auto found = metadata.find(key);
    if (found == metadata.end()) continue;
    try {
      return parse_json_labels(nlohmann::json::accept(found->second) ? found->second : literal_as_json(found->second),
                               0);
    } catch (const Error& error) {
      // Other tools may keep anything under these keys.
      if (error.code() != ErrorCode::invalid_argument) throw;
    }
  }
  return {};
}

}  // namespace ingot
