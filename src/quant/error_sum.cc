#include "quant/error_sum.h"

#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/shape.h"

namespace ingot {

void ErrorSum::add(const Tensor& got, const Tensor& want) {
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (got.shape() != want.shape()) {
    difference_ = kInfinite;
    return;
  }
  counts_elements_ = !is_float(want.dtype());
  const CountedVector<double> a = to_doubles(got);
  const CountedVector<double> b = to_doubles(want);
  for (size_t i = 0; i < a.size(); ++i) {
    if (counts_elements_) {
      difference_ += a[i] != b[i];
      size_ += 1;
    } else if (std::isfinite(a[i]) && std::isfinite(b[i])) {
      difference_ += (a[i] - b[i]) * (a[i] - b[i]);
      size_ += b[i] * b[i];
    } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      difference_ = kInfinite;
    }
  }
}

double ErrorSum::value() const {
  if (difference_ == 0) return 0;
  return counts_elements_ ? difference_ / size_ : std::sqrt(difference_ / size_);
}

double error_of(const Tensor& got, const Tensor& want) {
  ErrorSum sum;
  sum.add(got, want);
  return sum.value();
}

}  // namespace ingot
