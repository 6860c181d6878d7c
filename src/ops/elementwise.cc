#include "ops/elementwise.h"

#include <algorithm>
#include <numbers>
#include <utility>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// A run of elements. The results replace `a`.
template <class Wide>
struct Chunk {
  static constexpr int64_t kCapacity = 256;

  template <class Formula>
  void map(Formula formula) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Formula, Wide>) {
        a[i] = static_cast<Wide>(formula(a[i]));
      } else {
        a[i] = static_cast<Wide>(formula(a[i], b[i]));
      }
    }
  }

  std::array<Wide, kCapacity> a, b, c;
  int64_t count = 0;
  double alpha = 0, beta = 0;
};

/// The functions that are written alike for floats and integers.
template <class T>
void apply_ordering(Function function, Chunk<T>& chunk) {
  using enum Function;
  const T low = convert<T>(chunk.alpha);
  const T high = convert<T>(chunk.beta);
  // clang-format off
  switch (function) {
    case relu: return chunk.map([](T x) { return std::max(x, T{0}); });
    case clip: return chunk.map([&](T x) { return std::min(std::max(x, low), high); });
    case min: return chunk.map([](T x, T y) { return std::isnan(y) ? y : std::min(x, y); });
    case max: return chunk.map([](T x, T y) { return std::isnan(y) ? y : std::max(x, y); });
    case equal: return chunk.map([](T x, T y) { return x == y; });
    case less: return chunk.map([](T x, T y) { return x < y; });
    case less_or_equal: return chunk.map([](T x, T y) { return x <= y; });
    case where:
      for (int64_t i = 0; i < chunk.count; ++i) chunk.a[i] = chunk.a[i] != 0 ? chunk.b[i] : chunk.c[i];
      return;
    default: fail(ErrorCode::internal, "{} has no reference for this type", info(function).identifier);
  }
  // clang-format on
}

double gelu_by_tanh(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double floored_remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  if (rest == 0) return std::copysign(0.0, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

void apply_function(Function function, Chunk<double>& chunk) {
  using enum Function;
  using T = double;
  const double alpha = chunk.alpha;
  const double beta = chunk.beta;
  // clang-format off
  switch (function) {
    case abs: return chunk.map([](T x) { return std::abs(x); });
    case neg: return chunk.map([](T x) { return -x; });
    case sign: return chunk.map([](T x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
    case floor: return chunk.map([](T x) { return std::floor(x); });
    case ceil: return chunk.map([](T x) { return std::ceil(x); });
    case round: return chunk.map([](T x) { return std::nearbyint(x); });
    case sqrt: return chunk.map([](T x) { return std::sqrt(x); });
    case reciprocal: return chunk.map([](T x) { return 1 / x; });
    case exp: return chunk.map([](T x) { return std::exp(x); });
    case log: return chunk.map([](T x) { return std::log(x); });
    case sin: return chunk.map([](T x) { return std::sin(x); });
    case cos: return chunk.map([](T x) { return std::cos(x); });
    case tan: return chunk.map([](T x) { return std::tan(x); });
    case asin: return chunk.map([](T x) { return std::asin(x); });
    case acos: return chunk.map([](T x) { return std::acos(x); });
    case atan: return chunk.map([](T x) { return std::atan(x); });
    case sinh: return chunk.map([](T x) { return std::sinh(x); });
    case cosh: return chunk.map([](T x) { return std::cosh(x); });
    case tanh: return chunk.map([](T x) { return std::tanh(x); });
    case asinh: return chunk.map([](T x) { return std::asinh(x); });
    case acosh: return chunk.map([](T x) { return std::acosh(x); });
    case atanh: return chunk.map([](T x) { return std::atanh(x); });
    case erf: return chunk.map([](T x) { return std::erf(x); });
    case sigmoid: return chunk.map([](T x) { return 1 / (1 + std::exp(-x)); });
    case softplus: return chunk.map([](T x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); });
    case leaky_relu: return chunk.map([&](T x) { return x < 0 ? alpha * x : x; });
    case elu: return chunk.map([&](T x) { return x < 0 ? alpha * std::expm1(x) : x; });
    case hard_sigmoid: return chunk.map([&](T x) { return std::clamp(alpha * x + beta, 0.0, 1.0); });
    case gelu: return chunk.map([](T x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); });
    case gelu_tanh: return chunk.map(gelu_by_tanh);
    case is_nan: return chunk.map([](T x) { return std::isnan(x); });
    case add: return chunk.map([](T x, T y) { return x + y; });
    case sub: return chunk.map([](T x, T y) { return x - y; });
    case mul: return chunk.map([](T x, T y) { return x * y; });
    case div: return chunk.map([](T x, T y) { return x / y; });
    case pow: return chunk.map([](T x, T y) { return std::pow(x, y); });
    case mod: return chunk.map(floored_remainder);
    case fmod: return chunk.map([](T x, T y) { return std::fmod(x, y); });
    case prelu: return chunk.map([](T x, T y) { return x < 0 ? x * y : x; });
    default: return apply_ordering(function, chunk);
  }
  // clang-format on
}

/// Integers wrap, so whatever can overflow is computed unsigned.
template <std::integral T>
void apply_function(Function function, Chunk<T>& chunk) {
  using enum Function;
  using U = uint64_t;
  static constexpr auto negative = [](T x) { return std::cmp_less(x, 0); };
  static constexpr auto quotient = [](T x, T y) -> U { return y == 0 ? 0 : std::cmp_equal(y, -1) ? -U(x) : U(x / y); };
  static constexpr auto rest = [](T x, T y) -> T { return y == 0 || std::cmp_equal(y, -1) ? 0 : x % y; };
  const auto floored_rest = [](T x, T y) {
    const T r = rest(x, y);
    return r != 0 && negative(r) != negative(y) ? r + y : r;
  };
  const auto power = [](T x, T y) {
    U result = 1;
    for (U base = x, bits = negative(y) ? -U(y) : U(y); bits != 0; base *= base, bits >>= 1) {
      if (bits & 1) result *= base;
    }
    return negative(y) && x != 1 && !std::cmp_equal(x, -1) ? 0 : result;
  };
  // clang-format off
  switch (function) {
    case abs: return chunk.map([](T x) { return negative(x) ? -U(x) : U(x); });
    case neg: return chunk.map([](T x) { return -U(x); });
    case sign: return chunk.map([](T x) { return negative(x) ? -1 : x == 0 ? 0 : 1; });
    case logical_not: return chunk.map([](T x) { return x == 0; });
    case bit_not: return chunk.map([](T x) { return ~x; });
    case add: return chunk.map([](T x, T y) { return U(x) + U(y); });
    case sub: return chunk.map([](T x, T y) { return U(x) - U(y); });
    case mul: return chunk.map([](T x, T y) { return U(x) * U(y); });
    case div: return chunk.map(quotient);
    case pow: return chunk.map(power);
    case mod: return chunk.map(floored_rest);
    case fmod: return chunk.map(rest);
    case prelu: return chunk.map([](T x, T y) { return negative(x) ? U(x) * U(y) : U(x); });
    case bit_and: return chunk.map([](T x, T y) { return x & y; });
    case bit_or: return chunk.map([](T x, T y) { return x | y; });
    case bit_xor: return chunk.map([](T x, T y) { return x ^ y; });
    case shift_left: return chunk.map([](T x, T y) { return U(y) < 64 ? U(x) << y : 0; });
    case shift_right: return chunk.map([](T x, T y) { return U(y) < 64 ? x >> y : x >> 63 >> 1; });
    default: return apply_ordering(function, chunk);
  }
  // clang-format on
}

template <class Wide>
void run_function(Function function, const Attributes& attributes, Inputs inputs, Tensor& output) {
  Chunk<Wide> chunk;
  if (!info(function).alpha.empty()) chunk.alpha = attributes.real(info(function).alpha);
  if (!info(function).beta.empty()) chunk.beta = attributes.real(info(function).beta);
  const std::array<Wide*, 3> operands = {chunk.a.data(), chunk.b.data(), chunk.c.data()};

  std::vector<Shape> strides;
  for (const Tensor& input : inputs) strides.push_back(broadcast_strides(input.shape(), output.shape()));
  Walk walk(output.shape(), strides);
  const Walk::Axis row = walk.take_innermost();
  for (int64_t written = 0; !walk.done(); walk.next()) {
    for (int64_t first = 0; first < row.size; first += chunk.count, written += chunk.count) {
      chunk.count = std::min(chunk.kCapacity, row.size - first);
      for (size_t i = 0; i < inputs.size(); ++i) {
        load_lane(inputs[i], {walk.offset(i) + first * row.strides[i], chunk.count, row.strides[i]}, operands[i]);
      }
      apply_function(function, chunk);
      store_lane(output, {written, chunk.count}, chunk.a.data());
    }
  }
}

bool is_one_of(Function function, std::initializer_list<Function> functions) {
  return std::find(functions.begin(), functions.end(), function) != functions.end();
}

struct Domain {
  std::string_view name;
  bool (*holds)(DType);
};

Domain domain_of(Function function) {
  using enum Function;
  if (is_one_of(function, {cast, min, max, equal, less, less_or_equal, where})) {
    return {"any type", [](DType) { return true; }};
  }
  if (is_one_of(function, {abs, neg, sign, relu, clip, add, sub, mul, div, pow, mod, fmod, prelu})) {
    return {"numbers", [](DType dtype) { return dtype != DType::boolean; }};
  }
  if (is_one_of(function, {bit_and, bit_or, bit_xor})) {
    return {"bool or integers", [](DType dtype) { return !is_float(dtype); }};
  }
  if (is_one_of(function, {bit_not, shift_left, shift_right})) return {"integers", is_integer};
  if (function == logical_not) return {"bool", [](DType dtype) { return dtype == DType::boolean; }};
  return {"floats", is_float};
}

DType function_dtype(Function function, const OpQuery& query) {
  using enum Function;
  if (function == cast) return parse_dtype(attr::to(query.attributes));
  if (function == where) expect_dtype(query, 0, DType::boolean, "the condition");
  const DType dtype = common_dtype(query, function == where ? 1 : 0);
  const Domain domain = domain_of(function);
  INGOT_CHECK(domain.holds(dtype), invalid_argument, "takes {}, not {}", domain.name, to_string(dtype));
  return is_one_of(function, {is_nan, equal, less, less_or_equal}) ? DType::boolean : dtype;
}

Attributes function_defaults(Function function) {
  using enum Function;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (function == leaky_relu) return {{attr::alpha, 0.01}};
  if (function == elu) return {{attr::alpha, 1.0}};
  if (function == clip) return {{attr::min, -kInfinity}, {attr::max, kInfinity}};
  if (function == hard_sigmoid) return {{attr::alpha, 0.2}, {attr::beta, 0.5}};
  if (function == cast) return {{attr::to, "float32"}};
  return {};
}

Shapes broadcast_shapes(const OpQuery& query) {
  Shapes shapes(1);
  shapes[0] = query.count() == 1 ? query.shape(0) : broadcast(query.shape(0), query.shape(1));
  for (size_t i = 2; i < query.count(); ++i) shapes[0] = broadcast(*shapes[0], query.shape(i));
  return shapes;
}

}  // namespace

void add_elementwise_ops(std::vector<OpDef>& ops) {
  for (int i = 0; i < static_cast<int>(Function::quantize); ++i) {
    const auto function = static_cast<Function>(i);
    const int arity = info(function).arity;
    constexpr std::array<std::string_view, 3> kOperands = {"x", "a, b", "condition, a, b"};
    ops.push_back({
        .id = info(function).op,
        .summary = fmt::format("({}): elementwise, on {}", kOperands.at(arity - 1), domain_of(function).name),
        .min_inputs = arity,
        .max_inputs = arity,
        .attributes = function_defaults(function),
        .dtypes = [function](const OpQuery& query) { return DTypes{function_dtype(function, query)}; },
        .shapes = broadcast_shapes,
        .reference =
            [function](const Attributes& attributes, Inputs inputs, Outputs outputs) {
              if (function == Function::cast) return convert_into(inputs[0], outputs[0]);
              visit_wide_type(inputs.back().dtype(),
                              [&]<class Wide>(Wide) { run_function<Wide>(function, attributes, inputs, outputs[0]); });
            },
        .broadcasts = true,
    });
  }
}

}  // namespace ingot
