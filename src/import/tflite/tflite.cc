#include "import/tflite/tflite.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/common/importing.h"
#include "import/tflite/operator.h"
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
  enum : uint8_t { version, operator_codes, subgraphs };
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

}  // namespace
}  // namespace tflite

Graph parse_tflite(std::string_view file, const ImportOptions& options) {
  using namespace tflite;
  INGOT_CHECK(file.size() >= 8 && file.substr(4, 4) == "TFL3", invalid_model, "is not a TFLite file");
  const Table model = Table::root(file);
  const std::vector<Table> subgraphs = model.tables(ModelField::subgraphs);
  INGOT_CHECK(!subgraphs.empty(), invalid_model, "has no graph");
  const std::vector<Table> codes = model.tables(ModelField::operator_codes);
  const std::vector<Table> operators = subgraphs[0].tables(SubgraphField::operators);
  INGOT_CHECK(std::ssize(operators) <= limits().nodes, limit_exceeded, "is past the limit of {} nodes", limits().nodes);

  Graph graph;
  Tensors tensors(model, subgraphs[0], graph);
  // Operators have no names, so each takes that of its first result.
  const auto for_each_operator = [&](const auto& visit) {
    for (const Table& source : operators) {
      const auto code = source.scalar<uint32_t>(OperatorField::code_index);
      const Operator op{tensors, source.integers(OperatorField::inputs), source.integers(OperatorField::outputs),
                        source.table(OperatorField::options), source.bytes(OperatorField::custom_options)};
      INGOT_CHECK(code < codes.size(), invalid_model, "an operator has no type");
      visit(op, operator_name(codes[code]), op.outputs.empty() ? "with no result" : tensors.name(op.outputs[0]));
    }
  };

  UnsupportedLayers unsupported;
  for_each_operator([&](const Operator&, const std::string& type, const std::string& name) {
    if (!find_converter(type) && !is_custom_op(type)) unsupported.add(type, name);
  });
  unsupported.report();

  add_inputs(tensors, subgraphs[0].integers(SubgraphField::inputs), options);
  for_each_operator([&](const Operator& op, const std::string& type, const std::string& name) {
    graph.begin_layer(name);
    with_context(fmt::format("operator '{}' ({})", name, type), [&] {
      INGOT_CHECK(!op.outputs.empty(), invalid_model, "it has no result");
      if (!is_custom_op(type)) return find_converter(type)(op);
      op.give(graph.add(type, op.all_inputs(), op.custom_attributes()));
    });
  });
  graph.begin_layer("");
  for (const int64_t output : subgraphs[0].integers(SubgraphField::outputs)) tensors.add_output(output);
  INGOT_CHECK(!graph.outputs().empty(), invalid_model, "has no outputs");
  return graph;
}

Graph import_tflite(const std::string& path, const ImportOptions& options) {
  const Bytes file = read_file(path);
  return with_context(path, [&] { return parse_tflite(file.text(), options); });
}

}  // namespace ingot
