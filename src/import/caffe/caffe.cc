#include "import/caffe/caffe.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/text_file.h"
#include "graph/graph.h"
#include "import/caffe/caffemodel.h"
#include "import/caffe/layer.h"
#include "import/common/importing.h"
#include "ops/custom.h"

namespace ingot {
namespace caffe {
namespace {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// A type without case or underscores, so that V1's INNER_PRODUCT is InnerProduct.
std::string type_key(std::string_view type) {
  std::string key = lower_case(type);
  std::erase(key, '_');
  return key;
}

Converter find_converter(std::string_view type) {
  static const Converters converters = [] {
    Converters all;
    for (const Converters& group : {network_layers(), elementwise_layers(), shape_layers()}) {
      for (const auto& [name, converter] : group) all[type_key(name)] = converter;
    }
    return all;
  }();
  const auto found = converters.find(type_key(type));
  return found == converters.end() ? nullptr : found->second;
}

bool is_data_layer(std::string_view type) {
  return is_among(type_key(type), {"data", "imagedata", "hdf5data", "memorydata", "windowdata", "annotateddata"});
}

bool measures_training(std::string_view type) {
  const std::string key = type_key(type);
  return key.ends_with("loss") || is_among(key, {"accuracy", "detectionevaluate", "hdf5output"});
}

/// Whether a rule holds for `state` in the TEST phase.
bool rule_holds(const Message& rule, const Message& state) {
  const std::vector<std::string> stages = state.texts("stage");
  const auto is_on = [&](const std::string& stage) { return std::count(stages.begin(), stages.end(), stage) > 0; };
  const int64_t level = state.integer("level", 0);
  return rule.choice("phase", {"TRAIN", "TEST"}, 1) == 1 && rule.integer("min_level", level) <= level &&
         rule.integer("max_level", level) >= level && std::ranges::all_of(rule.texts("stage"), is_on) &&
         std::ranges::none_of(rule.texts("not_stage"), is_on);
}

std::vector<const Message*> inference_layers(const Message& net) {
  std::vector<const Message*> layers = net.all("layer");
  INGOT_CHECK(layers.empty() || !net.has("layers"), invalid_model, "mixes 'layer' with the older 'layers'");
  if (layers.empty()) layers = net.all("layers");
  INGOT_CHECK(!layers.empty(), invalid_model, "{}",
              net.has("base_lr") ? "describes a solver, not a network" : "has no layers");
  const Message& state = net.block("state");
  const auto holds = [&](const Message* rule) { return rule_holds(*rule, state); };
  std::erase_if(layers, [&](const Message* layer) {
    INGOT_CHECK(!layer->has("layer"), unsupported, "has V0 layers; Caffe's upgrade_net_proto_text converts them");
    const std::vector<const Message*> include = layer->all("include");
    return (!include.empty() && std::ranges::none_of(include, holds)) ||
           std::ranges::any_of(layer->all("exclude"), holds) ||
           (measures_training(layer->text("type")) && !is_custom_op(layer->text("type")));
  });
  return layers;
}

/// Settings for training, for choosing a kernel, or for what Caffe does with a result.
bool has_no_effect(std::string_view field) {
  return field.ends_with("filler") ||
         is_among(field, {"param", "blobs_lr", "weight_decay", "blob_share_mode", "loss_weight", "propagate_down",
                          "phase", "engine", "force_nd_im2col", "moving_average_fraction", "stable_prod_grad",
                          "save_output_param", "visualize", "visualize_threshold", "save_file", "transform_param"});
}

void check_all_read(const Message& block) {
  for (const Message& field : block.fields) {
    INGOT_CHECK(field.was_read || has_no_effect(field.name), unsupported, "line {}: {} is not supported in {}",
                field.line, field.name, block.name);
    if (!has_no_effect(field.name)) check_all_read(field);
  }
}

/// Caffe itself ignores another type's block, so that is only a warning.
void check_settings(const Message& layer) {
  const std::string name = layer.text("name").substr(0, 200);
  for (const Message& field : layer.fields) {
    if (field.was_read && field.name.ends_with("_param")) check_all_read(field);
    if (field.was_read || has_no_effect(field.name)) continue;
    log_message(LogLevel::warning, fmt::format("layer '{}' ignores {} on line {}", name, field.name, field.line));
  }
}

/// Adds the values in `block` under their names, with those of inner blocks as "block.name".
void add_custom_attributes(const std::string& op, const Message& block, const std::string& prefix,
                           CustomAttributes& out) {
  std::set<std::string_view> seen;
  for (const Message& field : block.fields) {
    if (!seen.insert(field.name).second) continue;
    const std::string name = prefix + std::string(field.name);
    if (field.is_block) {
      add_custom_attributes(op, block.block(field.name), name + ".", out);
    } else if (!field.is_quoted && is_among(lower_case(field.value), {"true", "false"})) {
      out.set(name, int64_t{block.flag(field.name, false)});
    } else if (field.is_quoted || !parse_real(field.value)) {
      out.set(name, join(block.texts(field.name), ","));
    } else if (std::ranges::all_of(block.texts(field.name), [](auto& text) { return !!parse_integer(text); })) {
      out.set(name, custom_setting(op, name, block.integers(field.name)));
    } else {
      out.set(name, custom_setting(op, name, block.reals(field.name)));
    }
  }
}

class NetImporter {
 public:
  NetImporter(const Message& net, std::optional<StoredBlobs> stored)
      : net_(net), layers_(inference_layers(net)), stored_(std::move(stored)) {}

  Graph import(const ImportOptions& options) {
    add_inputs(options);
    UnsupportedLayers unsupported;
    for (const Message* layer : layers_) {
      const std::string type = layer->text("type");
      if (!find_converter(type) && !is_custom_op(type)) unsupported.add(type, layer->text("name"));
    }
    unsupported.report();
    for (const Message* layer : layers_) {
      with_context(fmt::format("line {}: layer '{}' ({})", layer->line, layer->text("name"), layer->text("type")),
                   [&] { add_layer(*layer); });
    }
    graph_.begin_layer("");
    INGOT_CHECK(!unread_.empty(), invalid_model, "has no outputs");
    for (const auto& [position, top] : unread_) graph_.output(top);
    return graph_;
  }

 private:
  /// Adds the inputs, and takes the layers that declare them out of `layers_`.
  void add_inputs(const ImportOptions& options) {
    std::vector<std::string> names;
    std::vector<std::optional<Shape>> declared;
    const auto declare = [&](const std::vector<std::string>& tops, const std::vector<const Message*>& shapes) {
      INGOT_CHECK(shapes.size() <= 1 || shapes.size() == tops.size(), invalid_model, "{} inputs have {} shapes",
                  tops.size(), shapes.size());
      for (size_t i = 0; i < tops.size(); ++i) {
        names.push_back(tops[i]);
        declared.emplace_back();
        if (shapes.empty()) continue;
        // Checked at once, since one long list may serve every input.
        check_shape(declared.back().emplace(shapes[std::min(i, shapes.size() - 1)]->integers("dim")), DType::float32);
      }
    };
    declare(net_.texts("input"), net_.all("input_shape"));
    if (const Ints sizes = net_.integers("input_dim"); !sizes.empty()) {
      INGOT_CHECK(sizes.size() == 4 * names.size(), invalid_model, "each input needs four input_dim");
      for (size_t i = 0; i < names.size(); ++i) declared[i] = Shape(&sizes[4 * i], &sizes[4 * i] + 4);
    }

    std::set<std::string> bottoms;
    for (const Message* layer : layers_) {
      for (const std::string& bottom : layer->texts("bottom")) bottoms.insert(bottom);
    }
    std::erase_if(layers_, [&](const Message* layer) {
      const std::string type = layer->text("type");
      std::vector<std::string> tops = layer->texts("top");
      if (is_data_layer(type)) {
        std::erase_if(tops, [&](const std::string& top) { return !bottoms.contains(top); });  // the labels
        if (layer->has("transform_param")) {
          log_message(LogLevel::warning, fmt::format("layer '{}' becomes an input: apply its transform_param yourself",
                                                     layer->text("name")));
        }
      } else if (type != "Input") {
        return false;
      }
      declare(tops, layer->block("input_param").all("shape"));
      return true;
    });

    const auto given = given_shapes(options, names);
    for (size_t i = 0; i < names.size(); ++i) {
      // Some files declare a batch of 0 to mean any.
      if (declared[i]) std::replace(declared[i]->begin(), declared[i]->end(), int64_t{0}, kFree);
      blobs_[names[i]] = graph_.input(names[i], given[i].value_or(declared[i].value_or(Shape(4, kFree))));
      inputs_.insert(names[i]);
    }
  }

  void add_layer(const Message& message) {
    const std::string name = message.text("name");
    const std::string type = message.text("type");
    std::vector<std::string> tops = message.texts("top");
    Layer layer{.message = message, .tops = tops.size(), .has_weights_file = stored_.has_value()};
    if (stored_ && stored_->contains(name)) layer.blobs = stored_->at(name);
    for (const std::string& bottom : message.texts("bottom")) {
      const auto found = blobs_.find(bottom);
      INGOT_CHECK(found != blobs_.end(), invalid_model, "no earlier layer gives the bottom '{}'", bottom);
      layer.bottoms.push_back(found->second);
      unread_.erase(index_of(found->second));
    }

    graph_.begin_layer(name);
    const std::vector<Value> results = is_custom_op(type) ? add_custom(type, layer) : find_converter(type)(layer);
    if (!is_custom_op(type)) check_settings(message);
    if (type == "DetectionOutput" && tops.size() == 1 && results.size() == 2) {
      tops.push_back(blobs_.contains("keep_count") ? tops[0] + "/keep_count" : "keep_count");
    }
    INGOT_CHECK(results.size() == tops.size(), invalid_model, "has {} tops, but gives {}", tops.size(), results.size());
    for (size_t i = 0; i < tops.size(); ++i) {
      // A layer in place takes its bottom's name, except that an input keeps its own.
      const bool overwrites_input = inputs_.contains(tops[i]);
      const Value top = name_result(results[i], !overwrites_input ? tops[i] : graph_.contains(name) ? "" : name);
      blobs_[tops[i]] = top;
      unread_[index_of(top)] = top;
    }
  }

  std::vector<Value> add_custom(const std::string& type, const Layer& layer) {
    CustomAttributes attributes;
    for (const Message& field : layer.message.fields) {
      if (field.name.ends_with("_param")) add_custom_attributes(type, field, "", attributes);
    }
    std::vector<Value> inputs = layer.bottoms;
    for (const std::string_view blob : layer.blobs) inputs.push_back(graph_.constant(decode_blob(blob)));
    return graph_.add(type, inputs, attributes.all());
  }

  const Message& net_;
  std::vector<const Message*> layers_;
  std::optional<StoredBlobs> stored_;
  Graph graph_;
  std::set<std::string> inputs_;
  std::map<std::string, Value> blobs_;  ///< What each name stands for now.
  std::map<int, Value> unread_;         ///< Tops that no layer has read yet, in the graph's order.
};

}  // namespace
}  // namespace caffe

Graph parse_caffe(std::string_view prototxt, std::optional<std::string_view> caffemodel, const ImportOptions& options) {
  const caffe::Message net = caffe::parse_prototxt(prototxt);
  std::optional<caffe::StoredBlobs> stored;
  if (caffemodel) stored = with_context(options.weights, [&] { return caffe::find_blobs(*caffemodel); });
  return caffe::NetImporter(net, std::move(stored)).import(options);
}

Graph import_caffe(const std::string& path, const ImportOptions& options) {
  const Bytes prototxt = read_text(path);
  const Bytes weights = options.weights.empty() ? Bytes() : read_file(options.weights);
  return with_context(path, [&] {
    return parse_caffe(prototxt.text(), options.weights.empty() ? std::nullopt : std::optional(weights.text()),
                       options);
  });
}

}  // namespace ingot
