// DFT and STFT as fast transforms. A task turns a few lines so that they lie side by side in the lanes of a vector.
#include <algorithm>

#include "cpu/kernels/fft.h"
#include "cpu/table.h"
#include "ops/radices.h"
#include "plan/examples.h"

namespace ingot::cpu {
namespace {

class FourierStep final : public Step {
 public:
  FourierStep(const StepContext& context, const Layer& layer)
      : job_(layer.get<Fourier>()),
        input_(layer.inputs[0]),
        window_(job_.window < 0 ? -1 : layer.inputs[job_.window]),
        output_(layer.outputs[0]),
        kernels_(fft_kernels(context.target.isa)),
        length_(job_.length > 1 && radices_of(job_.length, kLargestRadix).empty() ? Chirp::padded_length(job_.length)
                                                                                  : job_.length),
        radices_(radices_of(length_, kLargestRadix)) {
    constexpr int64_t kMostElements = 1 << 19;
    width_ = std::clamp<int64_t>(std::min(job_.lines(), kMostElements / length_), 1, kernels_.lanes);
    // The gap also keeps the planes out of each other's cache sets.
    for (size_t& plane : planes_) plane = thread_scratch.add<float>(length_ * width_ + 5 * kernels_.lanes);
    roots_ = table(context, "roots", [&] {
      CountedVector<Complex> roots(length_);
      for (int64_t i = 0; i < length_; ++i) roots[i] = root_of_unity(i, length_);
      return roots;
    });
    if (length_ == job_.length) return;
    chirp_ = table(context, "chirp", [&] { return Chirp(job_.length).chirp; });
    spectrum_ = table(context, "spectrum", [&] { return Chirp(job_.length).spectrum; });
  }

  void run(const Frame& frame) const override {
    frame.pool.run_ranges(ceil_div(job_.lines(), width_), ceil_div(kGrain / 4, length_ * width_),
                          [&](int64_t first, int64_t last, int thread) {
                            for (; first < last; ++first)
                              transform_lines(frame, thread, first * width_,
                                              std::min(width_, job_.lines() - first * width_));
                          });
  }

 private:
  static constexpr int64_t kMostLanes = 16;
  using Starts = std::array<int64_t, kMostLanes>;

  template <class Make>
  const float* table(const StepContext& context, std::string_view name, const Make& make) const {
    return context.pack<float>(fmt::format("fourier {} {}", name, job_.length), {}, [&] {
      const CountedVector<Complex> numbers = make();
      Buffer pairs(numbers.size() * 2 * sizeof(float));
      std::ranges::transform(numbers, pairs.as<std::complex<float>>(),
                             [](Complex z) { return std::complex<float>(z); });
      return pairs;
    });
  }

  /// The forward transform of the swapped parts is the inverse one, swapped.
  static Planes swapped(Planes planes) { return {planes.imaginary, planes.real}; }

  void transform(Planes& data, Planes& spare, int64_t lines, bool inverse) const {
    int64_t done = 1;
    for (const int64_t radix : radices_) {
      kernels_.pass({radix, length_ / done, done * lines, roots_, done, inverse ? swapped(data) : data,
                     inverse ? swapped(spare) : spare});
      std::swap(data, spare);
      done *= radix;
    }
  }

  Starts starts_of(const Fourier::Strides& side, int64_t first, int64_t lines) const {
    Starts starts{};
    for (int64_t i = 0; i < lines; ++i) starts.at(i) = job_.start(side, first + i);
    return starts;
  }

  void gather(const Frame& frame, int64_t first, int64_t lines, Planes to) const {
    const Starts starts = starts_of(job_.from, first, lines);
    const float* window = frame.at<float>(window_);
    const int64_t filled = job_.samples * lines;
    std::fill(to.real + filled, to.real + length_ * lines, 0.0F);
    std::fill(to.imaginary + (job_.from_real ? 0 : filled), to.imaginary + length_ * lines, 0.0F);
    for (int64_t sample = 0; sample < job_.samples; ++sample) {
      const float* from = frame.at<float>(input_) + sample * job_.from.sample;
      const float weight = window ? window[sample] : 1;
      for (int64_t i = 0; i < lines; ++i) to.real[sample * lines + i] = from[starts[i]] * weight;
      for (int64_t i = 0; i < lines && !job_.from_real; ++i)
        to.imaginary[sample * lines + i] = from[starts[i] + 1] * weight;
    }
    for (int64_t sample = job_.length / 2 + 1; job_.to_real && sample < job_.length; ++sample) {
      const int64_t mirror = (job_.length - sample) * lines;
      std::copy_n(to.real + mirror, lines, to.real + sample * lines);
      std::transform(to.imaginary + mirror, to.imaginary + mirror + lines, to.imaginary + sample * lines,
                     std::negate());
    }
  }

  void scatter(const Frame& frame, int64_t first, int64_t lines, Planes from) const {
    const Starts starts = starts_of(job_.to, first, lines);
    const float scale = 1 / static_cast<float>(static_cast<double>(job_.inverse ? job_.length : 1) *
                                               static_cast<double>(chirp_ ? length_ : 1));
    for (int64_t bin = 0; bin < job_.bins; ++bin) {
      float* to = frame.at<float>(output_) + bin * job_.to.sample;
      const bool is_real = job_.from_real && (bin == 0 || 2 * bin == job_.length);
      for (int64_t i = 0; i < lines; ++i) {
        to[starts[i]] = from.real[bin * lines + i] * scale;
        if (!job_.to_real) to[starts[i] + 1] = is_real ? 0 : from.imaginary[bin * lines + i] * scale;
      }
    }
  }

  void transform_lines(const Frame& frame, int thread, int64_t first, int64_t lines) const {
    const auto plane = [&](size_t which) { return frame.scratch<float>(thread, planes_.at(which)); };
    Planes data{plane(0), plane(1)};
    Planes spare{plane(2), plane(3)};
    gather(frame, first, lines, job_.inverse ? swapped(data) : data);
    if (chirp_) kernels_.turn(data, chirp_, job_.length, lines);
    transform(data, spare, lines, false);
    if (chirp_) {
      kernels_.turn(data, spectrum_, length_, lines);
      transform(data, spare, lines, true);
      kernels_.turn(data, chirp_, job_.length, lines);
    }
    scatter(frame, first, lines, job_.inverse ? swapped(data) : data);
  }

  Fourier job_;
  int input_, window_, output_;
  const FftKernels& kernels_;
  int64_t length_;  ///< Of the passes: longer than the job's if that needs a `Chirp`.
  Shape radices_;
  int64_t width_ = 0;  ///< Lines at a time.
  std::array<size_t, 4> planes_{};
  const float* roots_ = nullptr;
  const float* chirp_ = nullptr;
  const float* spectrum_ = nullptr;
};

}  // namespace

void add_fourier_kernels(Kernels& table) {
  table.push_back({
      .name = "fft",
      .summary = "FP32 DFT and STFT of any length",
      .takes = takes_floats<Fourier>,
      .make = make_step<FourierStep>,
      .example = fourier_example,
  });
}

}  // namespace ingot::cpu
