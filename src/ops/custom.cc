#include "ops/custom.h"

#include "base/error.h"
#include "base/shape.h"
#include "graph/op.h"
#include "ingot/custom_op.h"
#include "ops/work.h"

namespace ingot {
namespace {

/// `function`, with the standard exceptions from it turned into the library's own.
template <class Result, class... Arguments>
std::function<Result(Arguments...)> throwing_errors(std::function<Result(Arguments...)> function) {
  if (!function) return {};
  return [function = std::move(function)](Arguments... arguments) -> Result {
    try {
      return function(arguments...);
    } catch (const Error&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      fail(ErrorCode::invalid_argument, "{}", error.what());
    }
  };
}

std::vector<TensorInfo> custom_results(const decltype(CustomOp::infer)& infer, const OpQuery& query) {
  std::vector<TensorInfo> inputs;
  bool all_static = true;
  for (size_t i = 0; i < query.count(); ++i) {
    INGOT_CHECK(query.type(i).shape, unsupported, "a custom operator needs to know the number of axes of input {}", i);
    inputs.push_back({query.dtype(i), query.shape(i)});
    all_static = all_static && is_static(query.shape(i));
  }
  std::vector<TensorInfo> results = infer(query.attributes, inputs);
  INGOT_CHECK(!results.empty(), invalid_argument, "the shape rule gives no result");
  for (const TensorInfo& result : results) {
    INGOT_CHECK(!all_static || is_static(result.shape), invalid_argument,
                "the shape rule gives {} although every input's size is known", to_string(result.shape));
  }
  return results;
}

}  // namespace

void register_custom_op(CustomOp op) {
  INGOT_CHECK(!op.name.empty(), invalid_argument, "a custom operator needs a name");
  INGOT_CHECK(!op.name.starts_with(kLaterOperatorPrefix), invalid_argument,
              "a custom operator cannot be called '{}': names that start with '{}' are kept for Ingot's own", op.name,
              kLaterOperatorPrefix);
  INGOT_CHECK(op.infer && op.cpu, invalid_argument, "custom operator '{}' needs a shape rule and a CPU function",
              op.name);
  const auto infer = throwing_errors(std::move(op.infer));
  register_op({
      .name = std::move(op.name),
      .max_inputs = kAnyNumber,
      .attributes = std::move(op.defaults),
      .dtypes =
          [infer](const OpQuery& query) {
            std::vector<DType> dtypes;
            for (const TensorInfo& result : custom_results(infer, query)) dtypes.push_back(result.dtype);
            return dtypes;
          },
      .shapes =
          [infer](const OpQuery& query) {
            Shapes shapes;
            for (TensorInfo& result : custom_results(infer, query)) shapes.emplace_back(std::move(result.shape));
            return shapes;
          },
      .reference = throwing_errors(std::move(op.cpu)),
      .work = op.cuda ? +[](const OpQuery&) { return Work{work::Custom()}; } : nullptr,
      .cuda_launch = throwing_errors(std::move(op.cuda)),
  });
}

bool is_custom_op(std::string_view name) {
  const OpDef* op = find_op(name);
  return op && op->id == Op::Custom;
}

}  // namespace ingot
