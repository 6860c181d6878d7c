// A DFT as matrix products. A short one is a product with its basis, and a long one is split into short ones, so that
// time and memory grow about as a fast transform's do.
#include "graph/constant_cache.h"
#include "graph/graph.h"
#include "ops/elements.h"
#include "ops/fourier.h"
#include "ops/rules.h"

namespace ingot {
namespace {

constexpr int64_t kLongestBasis = 512;

/// Lines are [count, samples, parts].
class FourierProducts {
 public:
  explicit FourierProducts(ConstantCache& cache) : cache_(cache) {}

  /// The transform is linear, so its basis is what it makes of the identity.
  Value with_basis(const Value& lines, int64_t length, const Attributes& attributes) const {
    const Shape& shape = lines.shape();
    const int64_t depth = shape[1] * shape[2];
    const Value basis =
        table(lines, fmt::format("basis {} {} {} {}", shape[1], shape[2], length, to_string(attributes)), [&] {
          Tensor identity(DType::float64, {depth, shape[1], shape[2]});
          for (int64_t i = 0; i < depth; ++i) identity.values<double>()[i * depth + i] = 1;
          return evaluate(Op::DFT, {identity, Tensor::scalar(length)}, attributes)[0];
        });
    const Shape& bins = basis.shape();
    return reshape_to(matmul(reshape_to(lines, {shape[0], depth}), reshape_to(basis, {depth, bins[1] * bins[2]})),
                      {shape[0], bins[1], bins[2]});
  }

  Value forward(const Value& lines) const {
    const int64_t count = lines.shape()[0];
    const int64_t length = lines.shape()[1];
    if (length <= kLongestBasis) return with_basis(lines, length, {});
    int64_t rows = std::min(kLongestBasis, static_cast<int64_t>(std::sqrt(length)));
    while (length % rows != 0) --rows;
    if (rows == 1) return with_chirp(lines);
    const int64_t columns = length / rows;
    const auto turned = [&](const Value& x, int64_t height, int64_t width) {
      return reshape_to(transpose(reshape_to(x, {count, height, width, 2}), {0, 2, 1, 3}), {count * width, height, 2});
    };
    const Value first = reshape_to(forward(turned(lines, rows, columns)), {count, length, 2});
    const Value twisted = times(first, fmt::format("twiddles {}", rows), [&] {
      CountedVector<Complex> factors(length);
      for (int64_t i = 0; i < length; ++i) factors[i] = root_of_unity(i / rows * (i % rows), length);
      return factors;
    });
    return reshape_to(turned(forward(turned(twisted, columns, rows)), rows, columns), {count, length, 2});
  }

  Value inverse(const Value& lines) const {
    return conjugate(forward(conjugate(lines))) / static_cast<double>(lines.shape()[1]);
  }

  static Value conjugate(const Value& lines) { return lines * Tensor::of<double>({2}, {1, -1}).cast(lines.dtype()); }
  static Value lengthened(const Value& lines, int64_t length) {
    return pad(lines, {0, 0}, {length - lines.shape()[1], 2 - lines.shape()[2]});
  }

 private:
  template <class Make>
  Value table(const Value& beside, const std::string& recipe, const Make& make) const {
    return beside.graph().constant(cache_.tensor(fmt::format("fourier {} {}", recipe, to_string(beside.dtype())), {},
                                                 [&] { return make().cast(beside.dtype()); }));
  }

  /// Each line times the complex numbers that `make` gives.
  template <class Make>
  Value times(const Value& lines, const std::string& recipe, const Make& make) const {
    const int64_t length = lines.shape()[1];
    const auto factor = [&](bool crosses) {
      return table(lines, fmt::format("{} {} {}", recipe, length, crosses), [&] {
        CountedVector<double> pairs;
        for (const Complex& z : make())
          pairs.insert(pairs.end(), {crosses ? -z.imag() : z.real(), crosses ? z.imag() : z.real()});
        return tensor_of({length, 2}, pairs);
      });
    };
    return lines * factor(false) + slice(lines, 2, -1, -3, -1) * factor(true);
  }

  Value with_chirp(const Value& lines) const {
    const int64_t length = lines.shape()[1];
    const auto chirped = [&](const Value& x) { return times(x, "chirp", [&] { return Chirp(length).chirp; }); };
    const Value spectrum = times(forward(lengthened(chirped(lines), Chirp::padded_length(length))),
                                 fmt::format("spectrum {}", length), [&] { return Chirp(length).spectrum; });
    return chirped(slice(inverse(spectrum), 1, 0, length));
  }

  ConstantCache& cache_;
};

Value transform_lines(const Fourier& job, const Attributes& attributes, Value lines, ConstantCache& cache) {
  const FourierProducts products(cache);
  if (job.length <= kLongestBasis) return products.with_basis(lines, job.length, attributes);
  lines = FourierProducts::lengthened(lines, job.to_real ? job.length / 2 + 1 : job.length);
  if (job.to_real) lines = concat({lines, FourierProducts::conjugate(slice(lines, 1, (job.length - 1) / 2, 0, -1))}, 1);
  const Value bins = slice(job.inverse ? products.inverse(lines) : products.forward(lines), 1, 0, job.bins);
  if (job.to_real) return slice(bins, 2, 0, 1);
  if (!job.from_real) return bins;
  Tensor is_zero(DType::boolean, {job.bins, 2});
  for (int64_t bin = 0; bin < job.bins; ++bin) is_zero.values<bool>()[2 * bin + 1] = job.is_own_mirror(bin);
  return add_op(Op::Where, {bins.graph().constant(is_zero), scalar_like(bins, 0), bins});
}

}  // namespace

std::vector<Value> decompose_dft(const Attributes& attributes, const std::vector<Value>& inputs, ConstantCache& cache) {
  const OpQuery query = query_of(attributes, inputs);
  const Fourier job = std::get<Fourier>(definition(Op::DFT).work(query).kind);
  const Shape result = definition(Op::DFT).shapes(query)[0].value_or(Shape());
  const Shape& shape = inputs[0].shape();
  const int64_t held = shape[normalize_axis(inputs.size() > 2 ? to_ints(inputs[2].constant())[0] : -2, rank_of(shape))];
  const Value used = slice(reshape_to(inputs[0], {job.outer, held, job.inner, shape.back()}), 1, 0, job.samples);
  const Value lines = reshape_to(transpose(used, {0, 2, 1, 3}), {job.lines(), job.samples, shape.back()});
  const Value bins =
      reshape_to(transform_lines(job, attributes, lines, cache), {job.outer, job.inner, job.bins, result.back()});
  return {reshape_to(transpose(bins, {0, 2, 1, 3}), result)};
}

}  // namespace ingot
