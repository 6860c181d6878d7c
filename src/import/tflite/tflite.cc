#include "import/tflite/tflite.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/common/importing.h"
#include "import/tflite/operator.h"
#include "import/tflite/variables.h"
#include "ingot/library.h"
#include "ops/custom.h"

namespace ingot {
namespace tflite {
namespace {

/// The built-in operators, in the order of their codes.
constexpr std::string_view kBuiltinNames =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR "
    "FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
    "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
    "SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN "
    "GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM "
    "STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM "
    "CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN "
    "TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT "
    "REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY "
    "SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS "
    "SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE "
    "MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 "
    "DENSIFY SEGMENT_SUM BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D "
    "IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE "
    "VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM "
    "MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX "
    "UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT";

struct ModelField {
  enum : uint8_t { version, operator_codes, subgraphs, signatures = 7 };
};
struct SubgraphField {
  enum : uint8_t { inputs = 1, outputs, operators };
};
struct CodeField {
  enum : uint8_t { short_code, custom_name, code = 3 };
};
struct OperatorField {
  enum : uint8_t { code_index, inputs, outputs, options = 4, custom_options };
};

std::string operator_name(const Table& code) {
  // Old files have only the 8-bit code, and new ones cap it at 127.
  const int64_t number = std::max<int64_t>(code.byte(CodeField::short_code), code.integer(CodeField::code));
  std::string_view names = kBuiltinNames;
  std::string_view name = take_word(names);
  for (int64_t i = 0; i < number && !name.empty(); ++i) name = take_word(names);
  if (name == "CUSTOM") return std::string(code.bytes(CodeField::custom_name));
  return name.empty() ? fmt::format("built-in operator {}", number) : std::string(name);
}

Converter find_converter(std::string_view name) {
  static const Converters converters = [] {
    Converters all = network_operators();
    all.merge(elementwise_operators());
    all.merge(resize_operators());
    all.merge(shape_operators());
    all["TFLite_Detection_PostProcess"] = detection_postprocess;
    return all;
  }();
  const auto found = converters.find(name);
  return found == converters.end() ? nullptr : found->second;
}

void add_inputs(Tensors& tensors, const Ints& inputs, const ImportOptions& options) {
  std::vector<std::string> names;
  MemoryCharge charge;  // Any number of them may be one text of the file.
  for (const int64_t input : inputs) charge.add(names.emplace_back(tensors.name(input)).size());
  const auto given = given_shapes(options, names);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape declared = tensors.declared(inputs[i]).signature;
    INGOT_CHECK(!given[i] || given[i]->size() == declared.size(), invalid_argument,
                "input '{}' is {}, and cannot be {}", names[i], to_string(declared), to_string(*given[i]));
    tensors.add_input(inputs[i], given[i].value_or(declared));
  }
}

/// Inputs and outputs take the names of the first graph's signature, if the caller uses one of those.
void apply_signature(const Table& model, Tensors& tensors, const ImportOptions& options) {
  enum : uint8_t { inputs, outputs, subgraph = 4 };
  for (const Table& signature : model.tables(ModelField::signatures)) {
    if (signature.integer(subgraph) != 0) continue;
    std::vector<Table> ports = signature.tables(inputs);
    std::ranges::copy(signature.tables(outputs), std::back_inserter(ports));
    const auto is_used = [&](const Table& port) {
      const std::string name(port.bytes(0));
      return (std::ranges::count(options.inputs, name) > 0 || std::ranges::count(options.outputs, name) > 0 ||
              options.shapes.contains(name)) &&
             name != tensors.name(port.integer(1));
    };
    if (std::ranges::none_of(ports, is_used)) return;
    for (const Table& port : ports) tensors.rename(port.integer(1), port.bytes(0));
    return;
  }
}

class ModelReader {
 public:
  explicit ModelReader(std::string_view file)
      : model_(Table::root(file)),
        subgraphs_(model_.tables(ModelField::subgraphs)),
        codes_(model_.tables(ModelField::operator_codes)) {
    INGOT_CHECK(!subgraphs_.empty(), invalid_model, "has no graph");
  }

  Graph read(const ImportOptions& options) {
    Tensors tensors(model_, subgraphs_[0], graph_);
    apply_signature(model_, tensors, options);
    check_operators(subgraphs_[0], tensors, true);
    add_inputs(tensors, subgraphs_[0].integers(SubgraphField::inputs), options);
    add_operators(subgraphs_[0], tensors);
    graph_.begin_layer("");
    for (const int64_t output : subgraphs_[0].integers(SubgraphField::outputs)) tensors.add_output(output);
    INGOT_CHECK(!graph_.outputs().empty(), invalid_model, "has no outputs");
    variables_.finish();
    return graph_;
  }

 private:
  /// Operators have no names, so each takes that of its first result.
  void for_each_operator(
      const Table& subgraph, Tensors& tensors,
      const std::function<void(const Operator&, const std::string&, const std::string&)>& visit) const {
    const std::vector<Table> operators = subgraph.tables(SubgraphField::operators);
    INGOT_CHECK(std::ssize(operators) <= limits().nodes, limit_exceeded, "is past the limit of {} nodes",
                limits().nodes);
    for (const Table& source : operators) {
      const auto code = source.scalar<uint32_t>(OperatorField::code_index);
      const Operator op{tensors, source.integers(OperatorField::inputs), source.integers(OperatorField::outputs),
                        source.table(OperatorField::options), source.bytes(OperatorField::custom_options)};
      INGOT_CHECK(code < codes_.size(), invalid_model, "an operator has no type");
      visit(op, operator_name(codes_[code]), op.outputs.empty() ? "with no result" : tensors.name(op.outputs[0]));
    }
  }

  void check_operators(const Table& subgraph, Tensors& tensors, bool may_call) const {
    UnsupportedLayers unsupported;
    for_each_operator(subgraph, tensors, [&](const Operator&, const std::string& type, const std::string& name) {
      const bool is_call = type == "CALL_ONCE" && std::exchange(may_call, false);
      if (!find_converter(type) && !is_custom_op(type) && !Variables::handles(type) && !is_call)
        unsupported.add(type, name);
    });
    unsupported.report();
  }

  void add_operators(const Table& subgraph, Tensors& tensors) {
    for_each_operator(subgraph, tensors, [&](const Operator& op, const std::string& type, const std::string& name) {
      graph_.begin_layer(name);
      with_context(fmt::format("operator '{}' ({})", name, type), [&] {
        if (type == "CALL_ONCE") return initialize_variables(op.options.integer(0));
        if (Variables::handles(type)) return variables_.apply(type, op);
        INGOT_CHECK(!op.outputs.empty(), invalid_model, "it has no result");
        if (!is_custom_op(type)) return find_converter(type)(op);
        op.give(graph_.add(type, op.all_inputs(), op.custom_attributes()));
      });
    });
  }

  void initialize_variables(int64_t index) {
    INGOT_CHECK(index > 0 && index < std::ssize(subgraphs_), invalid_model, "there is no subgraph {}", index);
    Tensors tensors(model_, subgraphs_[index], graph_);
    check_operators(subgraphs_[index], tensors, false);
    add_operators(subgraphs_[index], tensors);
    variables_.start(graph_);
  }

  Table model_;
  std::vector<Table> subgraphs_, codes_;
  Graph graph_;
  Variables variables_;
};

}  // namespace
}  // namespace tflite

Graph parse_tflite(std::string_view file, const ImportOptions& options) {
  INGOT_CHECK(file.size() >= 8 && file.substr(4, 4) == "TFL3", invalid_model, "is not a TFLite file");
  return tflite::ModelReader(file).read(options);
}

Graph import_tflite(const std::string& path, const ImportOptions& options) {
  const Bytes file = read_file(path);
  return with_context(path, [&] { return parse_tflite(file.text(), options); });
}

}  // namespace ingot
