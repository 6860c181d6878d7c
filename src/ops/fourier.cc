// DFT and STFT.
#include "ops/fourier.h"

#include <bit>
#include <numbers>

#include "base/interrupt.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// The number in a parameter; `fallback` if that is left out, and nothing if it is not known yet.
std::optional<int64_t> setting_in(const OpQuery& query, size_t input, int64_t fallback) {
  if (!query.has(input)) return fallback;
  return query.value(input) ? std::optional(to_ints(*query.value(input))[0]) : std::nullopt;
}

/// A parameter that must be positive, or `kFree`.
int64_t size_in(const OpQuery& query, size_t input, int64_t fallback, std::string_view role) {
  expect_one_element(query, input, role);
  const std::optional<int64_t> size = setting_in(query, input, fallback);
  if (!size || (!query.has(input) && fallback == kFree)) return kFree;
  INGOT_CHECK(*size > 0, invalid_argument, "{} must be positive, not {}", role, *size);
  return *size;
}

void expect_parts(const Shape& x) {
  INGOT_CHECK(x.size() >= 2 && (x.back() == 1 || x.back() == 2 || x.back() == kFree), invalid_argument,
              "the last axis must hold a real number, or the two parts of a complex one, but the shape is {}",
              to_string(x));
}

int64_t bins_of(int64_t length, bool halved) { return halved && length != kFree ? length / 2 + 1 : length; }

bool gives_real(const OpQuery& query) { return attr::inverse(query.attributes) && attr::one_sided(query.attributes); }

std::optional<int> dft_axis(const OpQuery& query) {
  expect_one_element(query, 2, "the axis");
  const std::optional<int64_t> given = setting_in(query, 2, -2);
  if (!given) return std::nullopt;
  const int rank = rank_of(query.shape(0));
  INGOT_CHECK(normalize_axis(*given, rank) < rank - 1, invalid_argument, "the last axis holds parts, not samples");
  return normalize_axis(*given, rank);
}

int64_t dft_length(const OpQuery& query, int axis) {
  const int64_t samples = query.shape(0)[axis];
  const bool mirrors = gives_real(query) && samples != kFree;
  return size_in(query, 1, mirrors ? checked_multiply(samples - 1, 2) : samples, "the length");
}

Shapes dft_shapes(const OpQuery& query) {
  Shape shape = query.shape(0);
  expect_parts(shape);
  if (const std::optional<int> axis = dft_axis(query)) {
    shape[*axis] = bins_of(dft_length(query, *axis), attr::one_sided(query.attributes) && !gives_real(query));
  } else {
    std::ranges::fill(shape, kFree);
  }
  shape.back() = gives_real(query) ? 1 : 2;
  return {shape};
}

double flops_of(const Fourier& job) {
  const auto length = static_cast<double>(job.length);
  return 5 * static_cast<double>(job.lines()) * length * std::log2(length);
}

Work dft_work(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const int axis = dft_axis(query).value_or(0);
  Fourier job{.outer = element_count(x, 0, axis),
              .inner = element_count(x, axis + 1, rank_of(x) - 1),
              .length = dft_length(query, axis),
              .from_real = x.back() == 1,
              .to_real = gives_real(query),
              .inverse = attr::inverse(query.attributes) != 0};
  job.samples = std::min(x[axis], bins_of(job.length, job.to_real));
  job.bins = bins_of(job.length, attr::one_sided(query.attributes) && !job.to_real);
  const int64_t parts = job.to_real ? 1 : 2;
  job.from = {x[axis] * job.inner * x.back(), x.back(), job.inner * x.back()};
  job.to = {job.bins * job.inner * parts, parts, job.inner * parts};
  return {job, flops_of(job)};
}

int64_t frame_length(const OpQuery& query) {
  if (!query.has(2)) return size_in(query, 3, query.shape(0)[1], "the frame's length");
  INGOT_CHECK(query.shape(2).size() == 1 && query.shape(2)[0] != 0, invalid_argument,
              "the window must be a vector, but has shape {}", to_string(query.shape(2)));
  return query.shape(2)[0];
}

Shapes stft_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  INGOT_CHECK(x.size() == 3, invalid_argument, "the signal must be [batch, samples, parts], but has shape {}",
              to_string(x));
  expect_parts(x);
  const int64_t step = size_in(query, 1, 1, "the step");
  const int64_t length = frame_length(query);
  const bool is_known = x[1] != kFree && length != kFree;
  INGOT_CHECK(!is_known || length <= x[1], invalid_argument, "a frame of {} samples is longer than the signal's {}",
              length, x[1]);
  const int64_t frames = is_known && step != kFree ? (x[1] - length) / step + 1 : kFree;
  return {Shape{x[0], frames, bins_of(length, attr::one_sided(query.attributes) != 0), 2}};
}

Work stft_work(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const Shape y = stft_shapes(query)[0].value_or(Shape());
  const int64_t length = frame_length(query);
  const Fourier job{.outer = x[0],
                    .inner = y[1],
                    .length = length,
                    .samples = length,
                    .bins = y[2],
                    .from = {x[1] * x[2], std::min(size_in(query, 1, 1, "the step"), x[1]) * x[2], x[2]},
                    .to = {y[1] * y[2] * 2, y[2] * 2, 2},
                    .from_real = x[2] == 1,
                    .window = query.has(2) ? 2 : -1};
  return {job, flops_of(job)};
}

std::vector<Value> decompose_stft(const Attributes& attributes, const std::vector<Value>& inputs,
                                  ConstantCache& /*cache*/) {
  const Value& x = inputs[0];
  const Value window = inputs.size() > 2 ? inputs[2] : Value();
  const int64_t step = to_ints(inputs[1].constant())[0];
  const int64_t length = window              ? window.shape()[0]
                         : inputs.size() > 3 ? to_ints(inputs[3].constant())[0]
                                             : x.shape()[1];
  const auto range = [&](int64_t end, int64_t stride) {
    return x.graph().constant(
        evaluate(Op::Range, {Tensor::scalar(int64_t{0}), Tensor::scalar(end), Tensor::scalar(stride)})[0]);
  };
  const Value frames = gather(x, unsqueeze(range(x.shape()[1] - length + 1, step), {1}) + range(length, 1), 1);
  return {add_op(Op::DFT, {window ? frames * reshape_to(window, {length, 1}) : frames}, attributes)};
}

void transform_line(const Fourier& job, int64_t index, Inputs inputs, std::span<Complex> line, Tensor& y) {
  CountedVector<double> real(job.length);
  CountedVector<double> imaginary(job.length);
  CountedVector<double> window(job.length, 1.0);
  const int64_t from = job.start(job.from, index);
  load_lane(inputs[0], {from, job.samples, job.from.sample}, real.data());
  if (!job.from_real) load_lane(inputs[0], {from + 1, job.samples, job.from.sample}, imaginary.data());
  if (job.window >= 0) load_lane(inputs[job.window], {0, job.length}, window.data());
  for (int64_t i = 0; i < job.length; ++i) {
    const bool is_mirrored = job.to_real && 2 * i > job.length;
    // The inverse is the conjugate of the conjugate's transform.
    line[i] = is_mirrored ? std::conj(line[job.length - i])
                          : window[i] * Complex(real[i], job.inverse ? -imaginary[i] : imaginary[i]);
  }
  fourier_transform(line);
  for (int64_t i = 0; i < job.bins; ++i) {
    const Complex bin = job.inverse ? std::conj(line[i]) / static_cast<double>(job.length) : line[i];
    real[i] = bin.real();
    imaginary[i] = job.from_real && job.is_own_mirror(i) ? 0 : bin.imag();
  }
  store_lane(y, {job.start(job.to, index), job.bins, job.to.sample}, real.data());
  if (!job.to_real) store_lane(y, {job.start(job.to, index) + 1, job.bins, job.to.sample}, imaginary.data());
}

template <Work (*kWork)(const OpQuery&)>
void run_fourier(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Fourier job = std::get<Fourier>(kWork(TensorQuery(attributes, inputs)).kind);
  CountedVector<Complex> line(job.length);
  for (int64_t index = 0; index < job.lines(); ++index) transform_line(job, index, inputs, line, outputs[0]);
}

DTypes fourier_dtypes(const OpQuery& query, std::initializer_list<size_t> sizes) {
  expect_float(query, 0, "the signal");
  for (const size_t input : sizes) expect_indices(query, input, "a size or axis");
  return {query.dtype(0)};
}

/// Of a line whose length divides that of `roots`. It is split by its smallest factor, and a prime length is summed.
void split_and_sum(const Complex* from, int64_t stride, std::span<Complex> to, std::span<const Complex> roots) {
  const int64_t length = std::ssize(to);
  int64_t parts = 2;
  while (parts * parts <= length && length % parts != 0) ++parts;
  if (length % parts != 0) parts = length;
  const int64_t each = length / parts;
  CountedVector<Complex> transformed(length);
  for (int64_t part = 0; part < parts; ++part) {
    transformed[part * each] = from[part * stride];
    if (each > 1)
      split_and_sum(from + part * stride, stride * parts, std::span(transformed).subspan(part * each, each), roots);
  }
  for (int64_t bin = 0; bin < length; ++bin) {
    if (parts > 64) check_interrupt();
    to[bin] = transformed[bin % each];
    for (int64_t part = 1; part < parts; ++part)
      to[bin] += transformed[part * each + bin % each] * roots[part * bin % length * stride];
  }
}

}  // namespace

Complex root_of_unity(int64_t steps, int64_t period) {
  constexpr Complex kQuarterTurns[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  steps %= period;
  if (4 * steps % period == 0) return kQuarterTurns[4 * steps / period];
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(steps) / static_cast<double>(period));
}

void fourier_transform(std::span<Complex> line) {
  CountedVector<Complex> roots(line.size());
  for (int64_t i = 0; i < std::ssize(line); ++i) roots[i] = root_of_unity(i, std::ssize(line));
  split_and_sum(line.data(), 1, line, roots);
}

int64_t Chirp::padded_length(int64_t length) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1)); }

Chirp::Chirp(int64_t length) : chirp(length), spectrum(padded_length(length)) {
  for (int64_t i = 0; i < length; ++i) {
    chirp[i] = root_of_unity(checked_multiply(i, i), 2 * length);
    spectrum[i] = spectrum[(spectrum.size() - i) % spectrum.size()] = std::conj(chirp[i]);
  }
  fourier_transform(spectrum);
}

void add_fourier_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::DFT,
      .summary = "(x, length?, axis?): the discrete Fourier transform. The last axis holds 1 or 2 parts of a number",
      .max_inputs = 3,
      .attributes = {{attr::inverse, 0}, {attr::one_sided, 0}},
      .parameters = {1, 2},
      .dtypes =
          [](const OpQuery& query) {
            return fourier_dtypes(query, {1, 2});
          },
      .shapes = dft_shapes,
      .reference = run_fourier<dft_work>,
      .work = dft_work,
      .decompose = decompose_dft,
      .needs_fp32 = true,
  });
  ops.push_back({
      .id = Op::STFT,
      .summary = "(x, step, window?, length?): the transform of each frame of [batch, samples, parts]",
      .min_inputs = 2,
      .max_inputs = 4,
      .attributes = {{attr::one_sided, 1}},
      .parameters = {1, 3},
      .dtypes =
          [](const OpQuery& query) {
            expect_dtype(query, 2, query.dtype(0), "the window");
            return fourier_dtypes(query, {1, 3});
          },
      .shapes = stft_shapes,
      .reference = run_fourier<stft_work>,
      .work = stft_work,
      .decompose = decompose_stft,
      .needs_fp32 = true,
  });
}

}  // namespace ingot
