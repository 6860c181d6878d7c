#include "import/torch/program.h"

#include "import/common/importing.h"
#include "import/torch/views.h"
#include "import/torch/wrappers.h"
#include "ingot/library.h"

namespace ingot {
namespace torch {
namespace {

struct Target {
  /// From "torch.ops.aten.add_.Tensor" or "_operator.mul".
  explicit Target(std::string_view name) {
    static const auto table = [] {
      std::map<std::string_view, std::pair<Rule, bool>> all;
      for (const Rules& family : {arithmetic_rules(), network_rules(), shape_rules()}) {
        for (const Rule& rule : family) all.emplace(rule.op, std::pair(rule, false));
      }
      for (const Rule& rule : view_rules()) all.emplace(rule.op, std::pair(rule, true));
      return all;
    }();
    constexpr std::string_view kAten = "torch.ops.aten.";
    if (name.starts_with(kAten)) name = name.substr(kAten.size(), name.find('.', kAten.size()) - kAten.size());
    in_place = name.ends_with('_') && !name.ends_with("__");
    if (in_place) name.remove_suffix(1);
    only_checks = name.starts_with("_assert") || name.starts_with("sym_constrain_range");
    static const std::map<std::string_view, std::string_view> other_names = {
        {"absolute", "abs"},     {"concatenate", "cat"},   {"divide", "div"},    {"greater", "gt"},
        {"greater_equal", "ge"}, {"less", "lt"},           {"less_equal", "le"}, {"linalg_matmul", "matmul"},
        {"moveaxis", "movedim"}, {"multiply", "mul"},      {"negative", "neg"},  {"not_equal", "ne"},
        {"subtract", "sub"},     {"swapdims", "transpose"}};
    if (other_names.contains(name)) name = other_names.at(name);
    if (const auto found = table.find(name); found != table.end()) {
      rule = &found->second.first;
      is_view = found->second.second;
    }
    // A view in place changes no element.
    in_place = in_place && !is_view;
  }

  const Rule* rule = nullptr;
  bool in_place = false, is_view = false, only_checks = false;
};

class ProgramReader {
 public:
  explicit ProgramReader(const Json& program)
      : body_(program.at("graph_module").at("graph")),
        signature_(program.at("graph_module").at("signature")),
        declared_(body_.at("tensor_values")) {
    INGOT_CHECK(std::ssize(body_.at("nodes")) <= limits().nodes, limit_exceeded, "is past the limit of {} nodes",
                limits().nodes);
  }

  Graph read(const TensorMap& weights, const ImportOptions& options) {
    const std::vector<const Json*> nodes = needed_nodes();
    add_inputs(weights, options);
    for (const Json* node : nodes)
      with_context([&] { return fmt::format("'{}' ({})", layer_name(*node), target_name(*node)); },
                   [&] { add(*node); });
    graph_.begin_layer("");
    for (const Json& spec : signature_.at("output_specs")) add_output(spec);
    INGOT_CHECK(!graph_.outputs().empty(), invalid_model, "has no outputs");
    return graph_;
  }

 private:
  static std::string target_name(const Json& node) { return node.at("target").get<std::string>(); }
  static std::string layer_name(const Json& node) {
    const std::vector<std::string> names = names_in(node.at("outputs"));
    return names.empty() ? "" : names[0];
  }

  /// Those that the outputs depend on or that change a tensor, and not the assertions about sizes.
  std::vector<const Json*> needed_nodes() const {
    const std::vector<std::string> outputs = names_in(body_.at("outputs"));
    std::set<std::string> needed(outputs.begin(), outputs.end());
    std::vector<const Json*> nodes;
    UnsupportedLayers unsupported;
    for (auto node = body_.at("nodes").rbegin(); node != body_.at("nodes").rend(); ++node) {
      const Target target(target_name(*node));
      const bool is_read = std::ranges::any_of(names_in(node->at("outputs")),
                                               [&](const std::string& name) { return needed.contains(name); });
      if (target.only_checks || (!is_read && !target.in_place)) continue;
      for (std::string& name : names_in(node->at("inputs"))) needed.insert(std::move(name));
      if (!target.rule) unsupported.add(target_name(*node), layer_name(*node));
      nodes.push_back(&*node);
    }
    unsupported.report();
    std::ranges::reverse(nodes);
    return nodes;
  }

  void add_inputs(const TensorMap& weights, const ImportOptions& options) {
    std::vector<std::string> inputs;
    for (const Json& spec : signature_.at("input_specs")) {
      if (spec.contains("user_input")) collect_names(spec["user_input"], inputs);
    }
    const auto given = given_shapes(options, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      // An input that is no tensor is a number.
      const Json* meta = declared_.contains(inputs[i]) ? &declared_[inputs[i]] : nullptr;
      const DType dtype = meta ? scalar_type(meta->at("dtype")) : DType::int64;
      const Value input = add_input(
          graph_, inputs[i], {dtype, settled_shape(meta ? declared_sizes(meta->at("sizes")) : Shape{1}, given[i])});
      names_.give(inputs[i], as_type(input, working_type(dtype)));
    }
    for (const Json& spec : signature_.at("input_specs")) {
      for (const std::string kind : {"parameter", "buffer", "tensor_constant"}) {
        if (!spec.contains(kind)) continue;
        const auto found = weights.find(spec[kind].at(kind + "_name").get<std::string>());
        const auto name = spec[kind].at("arg").at("name").get<std::string>();
        INGOT_CHECK(found != weights.end(), invalid_model, "the weights of '{}' are missing", name);
        names_.give(name, graph_.constant(found->second.cast(working_type(found->second.dtype()))));
      }
    }
  }

  Values results_of(const Json& node, const Rule& rule) {
    Call call(node, declared_, names_, graph_);
    Values values = rule.many ? rule.many(call) : Values{rule.one(call)};
    call.expect_arguments_read();
    values.resize(call.results().size());
    return values;
  }

  void add(const Json& node) {
    const Target target(target_name(node));
    graph_.begin_layer(layer_name(node));
    for (const std::string& name : names_in(node.at("inputs"))) views_.refresh(name);
    const Values values = results_of(node, *target.rule);
    Call call(node, declared_, names_, graph_);
    std::string base;
    if (target.is_view || target.in_place) {
      call.self();
      base = names_in(node.at("inputs").at(0)).at(0);
    }
    const std::vector<std::string> results = call.results();
    for (size_t i = 0; i < results.size(); ++i) {
      Value value = values[i];
      if (results[i].empty()) continue;
      if (value && declared_.contains(results[i])) {
        value = as_type(value, working_type(scalar_type(declared_[results[i]].at("dtype"))));
        if (!has_given_name(value)) take_name(value, results[i]);
      }
      if (target.in_place) {
        INGOT_CHECK(value, unsupported, "its form in place is unsupported");
        views_.write(base, value);
        views_.refresh(base);
      }
      names_.define(results[i], value, base);
      if (target.in_place) views_.add(results[i], base);
      if (target.is_view && !may_copy(*target.rule))
        views_.add(results[i], base, [this, &node, rule = target.rule, i] { return results_of(node, *rule)[i]; });
    }
  }

  void add_output(const Json& spec) {
    INGOT_CHECK(spec.contains("user_output"), unsupported,
                "the program changes its inputs or buffers; export the model in eval mode");
    for (const std::string& name : names_in(spec["user_output"])) {
      views_.refresh(name);
      Value value = names_.find(name);
      if (declared_.contains(name)) value = as_type(value, scalar_type(declared_[name].at("dtype")));
      const std::string own = fmt::format("output{}", graph_.outputs().size());
      graph_.output(graph_.contains(own) ? own + "_" : own, add_op(Op::Identity, {value}));
    }
  }

  const Json& body_;
  const Json& signature_;
  const Json& declared_;
  Graph graph_;
  Names names_;
  Views views_{names_};
};

}  // namespace

Document::Document(std::string_view text) : charge(text.size() * 16), root(Json::parse(text)) {}

DType scalar_type(const Json& code) {
  using enum DType;
  static const std::map<int64_t, DType> types = {
      {1, uint8},   {2, int8},     {3, int16},     {4, int32},   {5, int64},   {6, float16}, {7, float32},
      {8, float64}, {12, boolean}, {13, bfloat16}, {28, uint16}, {34, uint32}, {35, uint64}};
  const auto found = types.find(code.get<int64_t>());
  INGOT_CHECK(found != types.end(), unsupported, "complex numbers and floats of 8 bits are unsupported");
  return found->second;
}

Shape declared_sizes(const Json& sizes) {
  Shape shape;
  for (const Json& size : sizes)
    shape.push_back(size.contains("as_int") ? std::max(size["as_int"].get<int64_t>(), kFree) : kFree);
  return shape;
}

Graph read_program(Json program, const TensorMap& weights, const ImportOptions& options) {
  inline_wrappers(program.at("graph_module").at("graph"));
  return ProgramReader(program).read(weights, options);
}

}  // namespace torch

Graph import_torch_program(std::string_view json, const TensorMap& weights, const ImportOptions& options) {
  TensorMap copies;
  for (const auto& [name, tensor] : weights) copies[name] = tensor.clone();
  return torch::blaming_the_json([&] { return torch::read_program(torch::Document(json).root, copies, options); });
}

bool is_torch_operator_supported(std::string_view target) {
  const torch::Target found(target);
  return found.rule || found.only_checks;
}

}  // namespace ingot
