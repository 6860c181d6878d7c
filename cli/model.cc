#include "model.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "parse.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

std::vector<std::string> distinct(const std::vector<std::string>& names) {
  std::vector<std::string> result;
  for (const std::string& name : names) {
    if (std::find(result.begin(), result.end(), name) == result.end()) result.push_back(name);
  }
  return result;
}

Model open_engine_file(const Options& options) {
  const Engine engine = Engine::load(options.model, options.load);
  Model model{.graph = engine.graph(), .stored = engine, .file_options = engine.options()};
  const auto is_output = [&](const std::string& name) {
    return std::any_of(engine.outputs().begin(), engine.outputs().end(),
                       [&](const Port& port) { return port.name == name; });
  };
  const std::vector<std::string> names = distinct(options.import.outputs);
  if (std::all_of(names.begin(), names.end(), is_output)) return model;
  model.stored.reset();
  model.graph.clear_outputs();
  for (const std::string& name : names) {
    if (!model.graph.contains(name)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("{}: has no tensor '{}'; an engine keeps only those that optimisation leaves",
                              options.model, name));
    }
    model.graph.output(model.graph.value(name));
  }
  for (const auto& [input, output] : model.graph.states()) model.graph.output(model.graph.value(output));
  return model;
}

/// `import` with the height and width of `port` replaced.
ImportOptions with_picture_size(ImportOptions import, const Port& port, const Shape& size, PictureLayout layout) {
  Shape& shape = import.shapes[port.name];
  std::copy_n(size.begin(), 2, shape.begin() + height_axis(shape, layout));
  return import;
}

/// Caffe and UFF models take the shapes of their input files in place of those they declare. Pictures' sizes count
/// only if no resizing was asked for and the network can take them.
Graph import_for_inputs(const Options& options, ImportOptions import, const std::vector<GivenInput>& given,
                        bool one_by_one) {
  for (const GivenInput& input : given) {
    if (input.pictures.empty()) import.shapes.emplace(input.name, read_npy(input.paths[0]).shape());
  }
  Graph graph = import_model(options.model, import);
  for (const GivenInput& input : given) {
    const Port port = find_input(graph, input.name);
    if (input.pictures.empty() || port.shape.size() != 4) continue;
    const bool shape_given = import.shapes.erase("") + import.shapes.erase(port.name) > 0;
    Shape& shape = import.shapes[port.name] = port.shape;
    if (shape[0] != kFree) shape[0] = one_by_one ? 1 : std::ssize(input.pictures);
    if (shape != port.shape) graph = import_model(options.model, import);
    if (shape_given || options.resize_pictures) continue;

    std::set<Shape> sizes;
    for (const Tensor& picture : input.pictures) sizes.insert({picture.shape()[0], picture.shape()[1]});
    // Pictures that are yet to come may be of any size.
    if (one_by_one) sizes.insert({sizes.begin()->at(0) + 64, sizes.begin()->at(1) + 64});
    const auto sized = [&](const Shape& size) {
      return with_picture_size(import, port, size, options.pictures.layout);
    };
    ImportOptions own_size = sized(sizes.size() == 1 ? *sizes.begin() : Shape{kFree, kFree});
    if (own_size.shapes == import.shapes) continue;
    try {
      if (sizes.size() > 1) {
        // Free sizes hide a misfit until the run, so the extremes are tried first.
        for (const Shape& size : {*sizes.begin(), *sizes.rbegin()}) import_model(options.model, sized(size));
        own_size.shapes[port.name][0] = kFree;
      }
      graph = import_model(options.model, own_size);
    } catch (const Error&) {
      continue;  // Its dense layers need the declared size.
    }
    print_message(fmt::format("the picture's size replaces the shape {} of input '{}'; --resize stretch keeps it",
                              to_string(port.shape), port.name));
    import = own_size;
  }
  return graph;
}

Graph import_graph(const Options& options, const std::vector<GivenInput>& given, bool one_by_one) {
  ImportOptions import = options.import;
  import.outputs = distinct(import.outputs);
  for (const InputFile& input : options.inputs) import.inputs.push_back(input.name);
  const std::string extension = extension_of(options.model);
  const bool takes_any_shape = extension == ".prototxt" || extension == ".uff";
  return takes_any_shape ? import_for_inputs(options, import, given, one_by_one) : import_model(options.model, import);
}

/// The shape of each input's file, or else the declared one with the sizes of `given`.
Shapes known_shapes(const Model& model, const Shapes& given) {
  Shapes shapes;
  for (const auto& [name, shape] : given) {
    const Port port = find_input(model.graph, name);
    require_shape(port, shape, "the shape that is given");
    shapes[port.name] = shape;
  }
  for (const auto& [name, tensor] : model.inputs) shapes[name] = tensor.shape();
  for (const Value& input : model.graph.inputs()) {
    if (!input.has_shape()) continue;
    const Shape& declared = input.shape();
    Shape& shape = shapes.emplace(input.name(), declared).first->second;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == kFree) shape[axis] = declared[axis];
    }
  }
  return shapes;
}

std::vector<std::string> shown_outputs(const Graph& graph) {
  std::vector<std::string> names;
  for (const Value& output : graph.outputs()) names.push_back(output.name());
  for (const auto& [input, output] : graph.states()) std::erase(names, output);
  return names;
}

Model open_model(const Options& options, const std::vector<GivenInput>& given, bool one_by_one) {
  Model model = extension_of(options.model) == ".ingot" ? open_engine_file(options)
                                                        : Model{.graph = import_graph(options, given, one_by_one)};
  model.output_names = options.import.outputs.empty() ? shown_outputs(model.graph) : options.import.outputs;
  const std::optional<Preprocessing> stored = stored_preprocessing(model.graph.metadata());
  model.pictures = stored             ? *stored
                   : options.detector ? usual_preprocessing(*options.detector, model.graph)
                                      : Preprocessing();
  options.apply_picture_flags(model.pictures);
  return model;
}

}  // namespace

Model load_model(const Options& options) {
  device_info(options.context.device);  // A missing GPU is reported before any long work.
  std::vector<GivenInput> given = read_input_files(options.inputs);
  Model model = open_model(options, given, false);
  model.feeds = make_feeds(model.graph, std::move(given), options.import.shapes, model.pictures);
  model.inputs = model.feeds[0].inputs;
  return model;
}

Model load_model_for_pictures(const Options& options, const std::string& input, const Tensor& sample) {
  device_info(options.context.device);
  return open_model(options, sample ? std::vector<GivenInput>{{input, {""}, {sample}}} : std::vector<GivenInput>(),
                    true);
}

Port picture_port(const Model& model, const Options& options, const std::string& input) {
  std::vector<Value> inputs = model.graph.inputs();
  std::erase_if(inputs, [&](const Value& each) {
    return model.graph.states().contains(each.name()) || (options.detector && each.name() == "pixel_mask");
  });
  Port port =
      settled_port(model.graph, input.empty() && inputs.size() == 1 ? inputs[0].name() : input, options.import.shapes);
  if (inputs.size() > 1) require_inputs({.graph = model.graph, .inputs = {{port.name, Tensor()}}});
  return port;
}

EngineOptions engine_options(const Model& model, const Options& options) {
  EngineOptions wanted = model.file_options;
  wanted.precision = options.precision.value_or(wanted.precision);
  wanted.allow_tf32 = wanted.allow_tf32 || options.tf32;
  if (!options.fp32_layers.empty()) wanted.fp32_layers = options.fp32_layers;
  wanted.optimize = options.context.device.kind != DeviceKind::reference;
  return wanted;
}

Engine build_engine(const Model& model, const Options& options) {
  const EngineOptions wanted = engine_options(model, options);
  const EngineOptions& kept = model.file_options;
  if (model.stored && wanted.precision == kept.precision && wanted.allow_tf32 == kept.allow_tf32 &&
      wanted.fp32_layers == kept.fp32_layers && !options.calibration.any()) {
    return *model.stored;
  }
  return build_calibrated(model, options, wanted);
}

Engine finish_engine(Model& model, const Options& options, const std::vector<std::string>& labels) {
  const Engine engine = build_engine(model, options);
  Graph graph = engine.graph();
  EngineOptions wanted = engine.options();
  if (Preprocessing unused; options.apply_picture_flags(unused) || options.detector)
    remember_preprocessing(graph, model.pictures);
  if (!labels.empty()) remember_labels(graph, labels);
  if (options.detector && !graph.metadata().contains("ingot.detector")) {
    graph = add_detector(graph, *options.detector, options.overlap);
    model.output_names = shown_outputs(graph);
    wanted.fp32_layers.emplace_back("detector");
  }
  if (graph.metadata() == engine.metadata()) return engine;
  // Optimisation has removed some of the layers.
  const std::vector<Node> nodes = graph.nodes();
  std::erase_if(wanted.fp32_layers,
                [&](const std::string& name) { return std::ranges::find(nodes, name, &Node::name) == nodes.end(); });
  model.graph = graph;
  return Engine(graph, wanted);
}

Context open_context(Model& model, const Engine& engine, const ContextOptions& options) {
  model.graph = Graph();
  Context context(engine, options);
  model.graph = engine.graph();
  return context;
}

void require_inputs(const Model& model) {
  std::string missing;
  for (const Value& input : model.graph.inputs()) {
    if (model.inputs.contains(input.name()) || model.graph.states().contains(input.name())) continue;
    missing += fmt::format("{}'{}' ({})", missing.empty() ? "" : ", ", input.name(), type_text(port_of(input)));
  }
  if (!missing.empty()) throw Error(ErrorCode::invalid_argument, "no --input is given for " + missing);
}

void require_one_run(const Model& model) {
  if (model.feeds.size() == 1) return;
  throw Error(ErrorCode::invalid_argument,
              "the pictures cannot be one batch: give one picture, or one size for all of them with --shape");
}

Shapes planning_shapes(const Model& model, const Shapes& given) {
  Shapes shapes = known_shapes(model, given);
  for (auto& [name, shape] : shapes) {
    if (!shape.empty() && shape[0] == kFree) shape[0] = 1;
  }
  return shapes;
}

std::string unsettled_shape(const Model& model, const Shapes& shapes, std::string_view flag) {
  for (const Value& input : model.graph.inputs()) {
    const auto found = shapes.find(input.name());
    if (found != shapes.end() && std::count(found->second.begin(), found->second.end(), kFree) == 0) continue;
    return fmt::format("input '{}' is {}: give its sizes with {} {}=AxBxC", input.name(), type_text(port_of(input)),
                       flag, input.name());
  }
  return "";
}

Preparation try_to_prepare(Context& context, const Model& model, const Shapes& given, std::string_view flag) {
  const Shapes shapes = planning_shapes(model, given);
  if (const std::string problem = unsettled_shape(model, shapes, flag); !problem.empty()) return {.problem = problem};
  try {
    return {.plan = context.prepare(shapes)};
  } catch (const Error& error) {
    const std::string problem = unsettled_shape(model, known_shapes(model, given), flag);
    if (error.code() != ErrorCode::invalid_argument || problem.empty()) throw;
    return {.problem = fmt::format("{} (with a first size of 1: {})", problem, error.what())};
  }
}

}  // namespace ingot::cli
