// Einsum, as one batched MatMul per pair of operands.
#include <algorithm>

#include "base/error.h"
#include "import/common/layers.h"

namespace ingot::algebra {
namespace {

/// A tensor with one letter per axis. The axes under an ellipsis get control characters, counted from the last.
struct Term {
  Value value;
  std::string letters;
};

bool holds(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

/// Those of `letters` that are, or are not, `among` the others.
std::string select(std::string_view letters, std::string_view among, bool wanted) {
  std::string chosen;
  std::copy_if(letters.begin(), letters.end(), std::back_inserter(chosen),
               [&](char letter) { return holds(among, letter) == wanted; });
  return chosen;
}

std::string ellipsis_letters(int64_t count) {
  std::string letters;
  for (; count > 0; --count) letters += static_cast<char>(count);
  return letters;
}

std::string expand_ellipsis(std::string text, int64_t count) {
  if (const size_t dots = text.find("..."); dots != std::string::npos) text.replace(dots, 3, ellipsis_letters(count));
  INGOT_CHECK(!holds(text, '.'), invalid_model, "the equation has a stray '.'");
  return text;
}

Value arranged(const Term& term, std::string_view letters) {
  Ints order;
  for (const char letter : letters) order.push_back(static_cast<int64_t>(term.letters.find(letter)));
  return permute(term.value, order);
}

/// Takes the diagonal of each repeated letter, and sums over those that are not `needed`.
Term reduced(Term term, std::string_view needed) {
  Ints summed;
  std::string kept;
  for (int64_t axis = 0; axis < std::ssize(term.letters); ++axis) {
    const auto first = static_cast<int64_t>(term.letters.find(term.letters[axis]));
    if (first != axis) {
      const auto places = [&](int64_t along) {
        return along_axis(indices_below(size_at(term.value, along)), term.value, along);
      };
      term.value = keep_where(equal(places(first), places(axis)), term.value);
    }
    if (first == axis && holds(needed, term.letters[axis])) {
      kept += term.letters[axis];
    } else {
      summed.push_back(axis);
    }
  }
  return {summed.empty() ? term.value : reduce(term.value, Reduction::sum, summed), kept};
}

Term contracted(const Term& a, const Term& b, std::string_view needed) {
  const std::string shared = select(a.letters, b.letters, true);
  const std::string batch = select(shared, needed, true);
  const std::string depth = select(shared, needed, false);
  const std::string rows = select(a.letters, shared, false);
  const std::string columns = select(b.letters, shared, false);
  const Value left = arranged(a, batch + rows + depth);
  const Value right = arranged(b, batch + depth + columns);
  const auto first = std::ssize(batch);
  const auto matrices = [&](const Value& x, int64_t height) {
    return reshape_to(x, {sizes_in(x, 0, first), count_in(x, first, first + height), count_in(x, first + height)});
  };
  const Value product = matmul(matrices(left, std::ssize(rows)), matrices(right, std::ssize(depth)));
  return {reshape_to(product, {sizes_in(product, 0, first), sizes_in(left, first, first + std::ssize(rows)),
                               sizes_in(right, first + std::ssize(depth))}),
          batch + rows + columns};
}

/// The letters that stand once, in order, after any ellipsis.
std::string implied_output(const std::string& all, int64_t ellipsis) {
  std::string letters;
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::count(all.begin(), all.end(), letter) == 1) letters += letter;
  }
  return ellipsis_letters(ellipsis) + letters;
}

}  // namespace

Value einsum(std::string equation, const Values& operands) {
  constexpr size_t kMostOperands = 64;
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  INGOT_CHECK(std::count(left.begin(), left.end(), ',') + 1 == std::ssize(operands) && operands.size() <= kMostOperands,
              invalid_model, "the equation '{}' does not have {} operands", equation, operands.size());
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis = 0;
  size_t start = 0;
  for (const Value& input : operands) {
    const std::string text = left.substr(start, left.find(',', start) - start);
    start += text.size() + 1;
    const bool has_dots = holds(text, '.');
    const Value x = has_dots ? input : with_rank(input, static_cast<int>(text.size()));
    const int64_t hidden = has_dots ? rank_of(x) + 3 - std::ssize(text) : 0;
    terms.push_back({x, expand_ellipsis(text, hidden)});
    INGOT_CHECK(hidden >= 0, invalid_model, "'{}' does not fit the shape {}", text, to_string(x.shape()));
    ellipsis = std::max(ellipsis, hidden);
    all += terms.back().letters;
  }
  const std::string output = arrow == std::string::npos ? implied_output(all, ellipsis)
                                                        : expand_ellipsis(equation.substr(arrow + 2), ellipsis);
  INGOT_CHECK(select(output, all, false).empty(), invalid_model, "the output of '{}' has a letter that no operand has",
              equation);

  Term result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    std::string needed = output;
    for (size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].letters;
    result = contracted(reduced(result, needed + terms[next].letters), reduced(terms[next], needed + result.letters),
                        needed);
  }
  return arranged(reduced(result, output), output);
}

}  // namespace ingot::algebra
