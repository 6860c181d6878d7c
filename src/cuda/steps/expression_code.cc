#include "cuda/steps/expression_code.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "passes/thresholds.h"

namespace ingot::cuda {
namespace {

template <class Spec, class Visit>
void for_each_tensor(Spec& spec, Visit visit) {
  if (spec.result) visit(*spec.result);
  for (auto& operand : spec.operands) visit(operand);
}

/// Joins `axis` to the one after it if every tensor steps through the two as through one.
bool merge_axes(ExpressionSpec& spec, int axis) {
  const int64_t inner = spec.shape[axis + 1];
  bool mergeable = true;
  for_each_tensor(
      spec, [&](const Strided& tensor) { mergeable &= tensor.strides[axis] == tensor.strides[axis + 1] * inner; });
  if (!mergeable && inner != 1 && spec.shape[axis] != 1) return false;
  const int dropped = inner == 1 ? axis + 1 : axis;
  for_each_tensor(spec, [&](Strided& tensor) { tensor.strides.erase(tensor.strides.begin() + dropped); });
  spec.shape[axis] *= inner;
  spec.shape.erase(spec.shape.begin() + axis + 1);
  return true;
}

std::string columns_of(const Strided& tensor, const ExpressionSpec& spec) {
  return tensor.is_packed(spec.shape, spec.vector) ? "Columns::packed"
         : tensor.strides.back() == 0              ? "Columns::same"
                                                   : "Columns::strided";
}

Access access_of(const Strided& tensor) {
  Access access;
  const int row_axes = rank_of(tensor.strides) - 1;
  for (int axis = 0; axis < row_axes; ++axis)
    access.row_strides[axis] = static_cast<int>(tensor.strides[row_axes - 1 - axis]);
  access.column_stride = static_cast<int>(tensor.strides.back());
  return access;
}

/// Whether a finite result may be past FP16's range. A result of the graph's own type float16 is meant to overflow.
bool may_overflow(const ExpressionSpec& spec) {
  using enum Function;
  if (spec.expression.empty()) return true;
  const Instruction& last = spec.expression.back();
  if (last.function == operand) {
    const DType source = spec.operands[last.arguments[0]].dtype;
    return source != DType::float16 && size_of(source) > 1;
  }
  return !is_bounded(last) && last.dtype != DType::float16;
}

/// By instruction, whether its result reaches a threshold. A Quantize is one, unless its input is rough anyway.
std::vector<bool> instructions_before_thresholds(const ExpressionSpec& spec) {
  std::vector<bool> feeds(spec.expression.size());
  for (size_t i = feeds.size(); i-- > 0;) {
    const Instruction& step = spec.expression[i];
    const bool minds_ties = step.function == Function::quantize && !spec.follows_sums;
    if (!feeds[i] && !minds_ties && !is_threshold(step.function, step.dtype)) continue;
    for (int argument = 0; argument < info(step.function).arity; ++argument) feeds[step.arguments[argument]] = true;
  }
  return feeds;
}

/// The step with a rounding of its own, which the compiler neither fuses with a sum nor approximates. Empty if it is
/// never done otherwise.
std::string rounded_value_of(const Instruction& step) {
  if (!is_float(step.dtype)) return "";
  const char type = step.dtype == DType::float64 ? 'd' : 'f';
  const auto [x, y, unused] = step.arguments;
  if (step.function == Function::mul) return fmt::format("__{}mul_rn(r{}, r{})", type, x, y);
  if (step.function == Function::div) return fmt::format("__{}div_rn(r{}, r{})", type, x, y);
  if (step.function == Function::reciprocal) return fmt::format("__{}rcp_rn(r{})", type, x);
  return "";
}

class ExpressionWriter {
 public:
  ExpressionWriter(const ExpressionSpec& spec, bool fast, Io& io) : spec_(spec), fast_(fast), io_(io) {}

  std::string body() {
    std::string text;
    const std::vector<bool> must_be_exact = instructions_before_thresholds(spec_);
    for (size_t i = 0; i < spec_.expression.size(); ++i) {
      const Instruction& step = spec_.expression[i];
      const bool is_exact = !fast_ || must_be_exact[i];
      std::string value = is_exact ? rounded_value_of(step) : "";
      if (value.empty()) value = step.function == Function::dequantize ? dequantized(step, is_exact) : value_of(step);
      const bool is_last = i + 1 == spec_.expression.size();
      const bool packs_pairs = is_last && spec_.result && is_half(spec_.result->dtype) && spec_.vector % 2 == 0;
      if (step.function == Function::quantize) {
        text += fmt::format("    const auto r{} = {};\n", i, value);
      } else if (packs_pairs && (step.function == Function::relu || step.function == Function::clip)) {
        const size_t open = value.find('(');
        text += fmt::format("    const {} r{} = {{{}}};\n", step.function == Function::relu ? "Rectified" : "Bounded",
                            i, value.substr(open + 1, value.size() - open - 2));
      } else {
        text +=
            fmt::format("    const {0} r{1} = convert<{0}>({2});\n", type_name(computed_type(step.dtype)), i, value);
      }
    }
    return text + (spec_.expression.empty() ? "    return accumulator;\n"
                                            : fmt::format("    return r{};\n", spec_.expression.size() - 1));
  }

 private:
  /// If not, no value is NaN.
  bool reads_floats() const {
    return std::ranges::any_of(spec_.expression, [&](const Instruction& step) {
      if (step.function != Function::operand) return step.function == Function::accumulator && is_float(step.dtype);
      const Strided& operand = spec_.operands[step.arguments[0]];
      return is_float(operand.dtype) && operand.address.space != Address::Space::constant;
    });
  }

  /// Numbers are arguments, so that layers which differ only in them share a kernel.
  std::string number(double value, DType dtype) {
    if (value == 0 && !std::signbit(value)) return type_name(dtype) + "(0)";
    if (dtype == DType::float32 && numbers_ < kMostNumbers) {
      io_.numbers[numbers_] = static_cast<float>(value);
      return fmt::format("io.numbers[{}]", numbers_++);
    }
    return fmt::format("convert<{}>(__longlong_as_double({:#x}ULL))", type_name(dtype), std::bit_cast<uint64_t>(value));
  }

  /// A bias and a scale are multiplied once for all their rows.
  std::string multiple_of(int position, std::string_view factor) const {
    const Expression& code = spec_.expression;
    const auto takes_column = [&](const Instruction& step, Function function) {
      return step.function == function && step.dtype == DType::float32 &&
             code[step.arguments[1]].function == Function::operand &&
             !spec_.operands[code[step.arguments[1]].arguments[0]].varies_by_row();
    };
    const Instruction& sum = code[position];
    if (!takes_column(sum, Function::add)) return fmt::format("r{} * {}", position, factor);
    const Instruction& term = code[sum.arguments[0]];
    if (!takes_column(term, Function::mul))
      return fmt::format("fmaf(r{0}, {2}, r{1} * {2})", sum.arguments[0], sum.arguments[1], factor);
    return fmt::format("fmaf(r{0}, r{1} * {3}, r{2} * {3})", term.arguments[0], term.arguments[1], sum.arguments[1],
                       factor);
  }

  /// Whether all that follows a GELU is a Quantize whose codes lie far enough apart to hide an error of 3e-4.
  bool is_rough_gelu(const Instruction& step) const {
    constexpr double kLeastScale = 0.005;
    constexpr double kMostScale = 1e6;  // Its cube must be a float.
    const Instruction& last = spec_.expression.back();
    return step.function == Function::gelu && fast_ && spec_.follows_sums && last.function == Function::quantize &&
           last.alpha >= kLeastScale && last.alpha <= kMostScale && &spec_.expression[last.arguments[0]] == &step;
  }

  /// It counts in steps of the codes after it.
  std::string rough_gelu(const Instruction& step) {
    const double scale = spec_.expression.back().alpha;
    const std::string half = multiple_of(step.arguments[0], number(0.5 / scale, DType::float32));
    const std::string linear = number(1.60031416 * scale, DType::float32);
    return fmt::format("fn::rough_gelu({}, {}, {})", half, linear,
                       number(0.27760723 * scale * scale * scale, DType::float32));
  }

  /// The sum of two such values often lies on a tie, which a fused multiply-add would move.
  std::string dequantized(const Instruction& step, bool is_exact) {
    const DType dtype = computed_type(step.dtype);
    const std::string steps = fmt::format("(convert<float32>(r{}) - {})", step.arguments[0], number(step.beta, dtype));
    const std::string scale = number(step.alpha, dtype);
    return is_exact ? fmt::format("__fmul_rn({}, {})", steps, scale) : fmt::format("{} * {}", steps, scale);
  }

  std::string quantized(const Instruction& step) {
    const Instruction& before = spec_.expression[step.arguments[0]];
    // Saturation does what a Relu before it would.
    const bool skips_relu =
        before.function == Function::relu && step.dtype == DType::uint8 && step.beta == 0 && step.alpha > 0;
    const int source = skips_relu ? before.arguments[0] : step.arguments[0];
    const std::string scale = number(fast_ ? 1 / step.alpha : step.alpha, DType::float32);
    std::string steps = fmt::format("r{} {} {}", source, fast_ ? '*' : '/', scale);
    // Ties are common where the values are few, as those of codes and pixels are, or the scale is a power of two.
    const bool has_few_values = before.function == Function::dequantize || !spec_.follows_sums;
    int exponent = 0;
    const bool divides_exactly = !fast_ || std::abs(std::frexp(step.alpha, &exponent)) == 0.5;
    if (has_few_values && !divides_exactly)
      steps = fmt::format("fn::refined_steps(r{}, {}, {})", source, number(step.alpha, DType::float32), scale);
    if (is_rough_gelu(before)) steps = fmt::format("r{}", source);
    const bool minds_ties = has_few_values || divides_exactly;
    const bool is_quick = is_8bit(step.dtype) && (!minds_ties || std::fmod(step.beta, 2) == 0);
    return fmt::format("fn::quantize{}<{}>({}({}), {})", is_quick ? "_quickly" : "", type_name(step.dtype),
                       reads_floats() ? "fn::zero_for_nan" : "", steps, number(step.beta, DType::float32));
  }

  std::string value_of(const Instruction& step) {
    const FunctionInfo& function = info(step.function);
    const DType dtype = computed_type(step.dtype);
    const std::string x = fmt::format("r{}", step.arguments[0]);
    switch (step.function) {
      case Function::accumulator:
        return "accumulator";
      case Function::operand:
        return fmt::format("values.operand{}[i]", step.arguments[0]);
      case Function::literal:
        return number(step.alpha, dtype);
      case Function::cast:
        return fmt::format("convert<{}>({})", type_name(step.dtype), x);
      case Function::quantize:
        return quantized(step);
      case Function::gelu:
        return is_rough_gelu(step) ? rough_gelu(step) : fmt::format("fn::gelu({})", x);
      case Function::mul:
        // A gate on another tensor may be tiny and still matter, so only activations such as SiLU are rough.
        for (const int side : {0, 1}) {
          const Instruction& gate = spec_.expression[step.arguments[side]];
          if (gate.function == Function::sigmoid && gate.arguments[0] == step.arguments[1 - side])
            return fmt::format("fn::gated(r{0}, r{0}, {1}, {1})", gate.arguments[0],
                               multiple_of(gate.arguments[0], "0.5F"));
        }
        [[fallthrough]];
      default:
        std::vector<std::string> arguments(function.arity);
        for (int i = 0; i < function.arity; ++i) arguments[i] = fmt::format("r{}", step.arguments[i]);
        if (!function.alpha.empty()) arguments.push_back(number(step.alpha, dtype));
        if (!function.beta.empty()) arguments.push_back(number(step.beta, dtype));
        return fmt::format("fn::{}({})", function.identifier, join(arguments, ", "));
    }
  }

  const ExpressionSpec& spec_;
  bool fast_;
  Io& io_;
  int numbers_ = 0;
};

}  // namespace

std::string type_name(DType dtype) { return std::string(to_string(dtype)); }

DType computed_type(DType stored) { return is_half(stored) ? DType::float32 : stored; }

Divisor divisor(int64_t value) {
  const auto by = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const int shift = static_cast<int>(std::bit_width(by - 1));
  return {static_cast<int>(by), static_cast<unsigned>((((uint64_t{1} << shift) - by) << 32) / by + 1), shift};
}

bool Strided::varies_by_row() const {
  return address.space != Address::Space::constant ||
         std::any_of(strides.begin(), strides.end() - 1, [](int64_t stride) { return stride != 0; });
}

bool Strided::is_packed(const Shape& shape, int vector) const {
  const size_t alignment = std::min<size_t>(16, vector * size_of(dtype));
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] * size_of(dtype) % alignment != 0) return false;
  }
  return (strides.back() == 1 || shape.back() == 1) && shape.back() % vector == 0 && address.offset % alignment == 0;
}

void ExpressionSpec::permute(const Shape& axes) {
  shape = permuted(shape, axes);
  for_each_tensor(*this, [&](Strided& tensor) { tensor.strides = permuted(tensor.strides, axes); });
  if (!result || result->runs.empty()) return;
  const std::vector<Spread> runs = result->runs;
  for (size_t axis = 0; axis < axes.size(); ++axis) result->runs[axis] = runs[axes[axis]];
}

void ExpressionSpec::split_runs(int kept) {
  if (!result) return;
  const std::vector<Spread> runs = std::exchange(result->runs, {});
  for (int axis = static_cast<int>(runs.size()) - 1 - kept; axis >= 0; --axis) {
    shape[axis] = runs[axis].back().size;
    for (auto run = runs[axis].rbegin() + 1; run != runs[axis].rend(); ++run) {
      for (Strided& operand : operands)
        operand.strides.insert(operand.strides.begin() + axis, operand.strides[axis] * shape[axis]);
      result->strides.insert(result->strides.begin() + axis, run->stride);
      shape.insert(shape.begin() + axis, run->size);
    }
  }
}

void ExpressionSpec::add_unit_column() {
  shape.push_back(1);
  for_each_tensor(*this, [](Strided& tensor) { tensor.strides.push_back(0); });
}

void ExpressionSpec::merge_columns() {
  while (shape.size() > 2 && merge_axes(*this, rank_of(shape) - 2)) {
  }
}

int ExpressionSpec::dividing_vector(int most) const {
  while (shape.back() % most != 0) most /= 2;
  for (const Strided& operand : operands) {
    while (operand.turn % most != 0 && most % (2 * operand.turn) != 0) most /= 2;
  }
  return most;
}

int ExpressionSpec::widest_vector() const {
  size_t bytes = 1;
  for (const Strided& operand : operands) bytes = std::max(bytes, size_of(operand.dtype));
  return dividing_vector(bytes <= 2 ? 8 : 4);
}

int64_t ExpressionSpec::rows() const { return element_count(shape, 0, rank_of(shape) - 1); }

int ExpressionSpec::operand_bytes(bool by_row) const {
  size_t bytes = 0;
  for (const Strided& operand : operands) {
    // Elements that are loaded one by one take a register each.
    const size_t least = operand.is_packed(shape, vector) ? 1 : 4;
    if (operand.varies_by_row() == by_row && !(by_row && operand.strides.back() == 0))
      bytes += std::max(least, size_of(operand.dtype));
  }
  return static_cast<int>(bytes);
}

int ExpressionSpec::numbers_per_row() const {
  return static_cast<int>(std::ranges::count_if(
      operands, [](const Strided& operand) { return operand.varies_by_row() && operand.strides.back() == 0; }));
}

ExpressionSpec reading(const Shape& shape, const Strided& tensor) {
  return {shape, {}, {tensor}, {{Function::operand, computed_type(tensor.dtype), {0, -1, -1}}}};
}

ExpressionSpec picking_slices(const Shape& shape, Strided data, Strided indices, int axis) {
  data.strides.insert(data.strides.erase(data.strides.begin() + axis), indices.strides.size(), 0);
  indices.strides.insert(indices.strides.begin(), axis, 0);
  indices.strides.resize(shape.size(), 0);
  ExpressionSpec spec = reading(shape, data);
  spec.operands.push_back(indices);
  return spec;
}

ExpressionCode generate_expression(std::string_view name, const ExpressionSpec& given, bool fast) {
  ExpressionSpec spec = given;
  const Spread columns = spec.result && !spec.result->runs.empty() ? spec.result->runs.back() : Spread(1);
  spec.split_runs(1);
  if (spec.shape.size() == 1) {
    spec.add_unit_column();
    spec.permute({1, 0});
  }
  for (int axis = rank_of(spec.shape) - 3; axis >= 0; --axis) merge_axes(spec, axis);
  const int row_axes = rank_of(spec.shape) - 1;
  INGOT_CHECK(row_axes <= kMostRowAxes && spec.operands.size() <= kMostOperands, unsupported,
              "it has more than {} axes", kMostRowAxes + 1);

  ExpressionCode code;
  code.io.probe_flag = static_cast<int>(spec.probe.value_or(Flag()));
  code.io.columns = static_cast<int>(spec.shape.back());
  for (int axis = 0; axis + 1 < row_axes; ++axis) code.io.row_sizes[axis] = divisor(spec.shape[row_axes - 1 - axis]);
  if (spec.result) code.io.result = access_of(*spec.result);
  for (int64_t inner = std::ssize(columns) - 1, every = 1; inner > 0; --inner) {
    const Run& run = columns[inner];
    every *= run.size;
    code.io.jumps[inner - 1] = {divisor(every), static_cast<int>(columns[inner - 1].stride - run.size * run.stride)};
  }
  std::string values;
  std::string loads[2];
  std::string prefetches;
  for (size_t i = 0; i < spec.operands.size(); ++i) {
    const Strided& operand = spec.operands[i];
    code.io.operands[i] = access_of(operand);
    const bool constant = operand.address.space == Address::Space::constant;
    const bool varies = operand.varies_by_row();
    values += fmt::format(" Pack<{}, kVector> operand{};", type_name(operand.dtype), i);
    loads[varies] += fmt::format(
        "    values.operand{0} = load_{5}<{1}, kVector, {2}, {3}{6}>(io, io.operands[{0}], {4}, column);\n", i,
        type_name(operand.dtype), columns_of(operand, spec), varies ? fmt::format("{}", constant) : "kReadOnly",
        varies ? fmt::format("row.offset(io.operands[{}])", i) : "0", operand.turn ? "turned" : "operand",
        operand.turn ? fmt::format(", {}", operand.turn) : "");
    if (varies && !constant && operand.is_packed(spec.shape, spec.vector))
      prefetches +=
          fmt::format("    prefetch_operand<{}>(io.operands[{}], row, column);\n", type_name(operand.dtype), i);
  }
  code.text = fmt::format(R"(struct {} {{
  static constexpr int kVector = {}, kRowAxes = {};
  using Stored = {};
  static constexpr Columns kResultColumns = {};
  static constexpr int kJumps = {}, kTest = {}, kProbe = {};
  struct Values {{{} }};
  template <bool kReadOnly = true>
  static INLINE void load_columns(const Io& io, int column, Values& values) {{
{}  }}
  static INLINE void load_row(const Io& io, const Row<kRowAxes>& row, int column, Values& values) {{
{}  }}
  static INLINE void prefetch_row(const Io& io, const Row<kRowAxes>& row, int column) {{
{}  }}
  template <class T>
  static INLINE auto compute(const Io& io, T accumulator, const Values& values, int i) {{
{}  }}
}};
)",
                          name, spec.vector, row_axes, type_name(spec.result ? spec.result->dtype : DType::float32),
                          spec.result ? columns_of(*spec.result, spec) : "Columns::same", columns.size() - 1,
                          static_cast<int>(may_overflow(spec) ? spec.test : ResultTest::none), spec.probe.has_value(),
                          values, loads[0], loads[1], prefetches, ExpressionWriter(spec, fast, code.io).body());
  return code;
}

}  // namespace ingot::cuda
