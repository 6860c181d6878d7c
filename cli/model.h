// From the options to a network, its inputs and its engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "feeds.h"
#include "options.h"

namespace ingot::cli {

struct Model {
  /// With the outputs that `--output` asks for.
  Graph graph;
  /// What an engine file holds, as long as it computes those outputs.
  std::optional<Engine> stored;
  /// An engine file's options; the defaults for any other model.
  EngineOptions file_options;
  /// In the order of `--output`, or else the model's own.
  std::vector<std::string> output_names;
  /// What the model remembers or its family usually takes, changed as the flags say.
  Preprocessing pictures;
  /// The runs that `--input` asks for; at least one.
  std::vector<Feed> feeds;
  /// Those of the first run.
  TensorMap inputs;
};

Model load_model(const Options& options);
/// Without feeds, for pictures that come one by one. `sample` is one of them, or no tensor.
Model load_model_for_pictures(const Options& options, const std::string& input, const Tensor& sample);
/// The one input that pictures are to feed. Throws if the model needs others too.
Port picture_port(const Model& model, const Options& options, const std::string& input);
/// Those of an engine file, changed as the flags say.
EngineOptions engine_options(const Model& model, const Options& options);
/// The stored engine, unless the options ask for another.
Engine build_engine(const Model& model, const Options& options);
/// The same with `--detector`'s decoding behind it, and remembering its pre-processing and any `labels`. `model` then
/// describes that engine.
Engine finish_engine(Model& model, const Options& options, const std::vector<std::string>& labels = {});
/// Lets go of the model's own weights first, so that the engine need keep only their packed form. The model then has
/// the engine's graph.
Context open_context(Model& model, const Engine& engine, const ContextOptions& options);

/// Throws unless there is a tensor for every input.
void require_inputs(const Model& model);
/// Throws if the pictures need a run each.
void require_one_run(const Model& model);

/// The shape to plan each input for: that of its file, of `given`, or the declared one with a free batch taken as 1.
/// Other sizes may stay free.
Shapes planning_shapes(const Model& model, const Shapes& given);
/// Empty if `shapes` are all known; else a sentence that says which is not, and to give it with `flag`.
std::string unsettled_shape(const Model& model, const Shapes& shapes, std::string_view flag);

/// A plan, or else a sentence that says which sizes it needs.
struct Preparation {
  std::optional<PlanInfo> plan;
  std::string problem;
};

/// Plans for `planning_shapes`. A free first axis need not be a batch: if the network does not take a size of 1 there,
/// the size is left for `flag` to give.
Preparation try_to_prepare(Context& context, const Model& model, const Shapes& given, std::string_view flag);

}  // namespace ingot::cli
