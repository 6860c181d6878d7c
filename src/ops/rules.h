// What the operators' type and shape rules have in common. `role` is what a message calls the input.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "graph/op.h"
#include "ops/work.h"

namespace ingot {

using DTypes = std::vector<DType>;
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

/// The type that the inputs from `first` on must share.
DType common_dtype(const OpQuery& query, size_t first = 0);
/// A type rule: every input has the same float type, and so has the result.
DTypes same_float_type(const OpQuery& query);
/// A shape rule: the result has the first input's shape.
Shapes same_shape(const OpQuery& query);

// These pass an input that is left out.
void expect_dtype(const OpQuery& query, size_t input, DType dtype, std::string_view role);
void expect_float(const OpQuery& query, size_t input, std::string_view role);
/// int32 or int64.
void expect_indices(const OpQuery& query, size_t input, std::string_view role);
void expect_one_element(const OpQuery& query, size_t input, std::string_view role);
/// A vector with one entry per channel.
void expect_per_channel(const OpQuery& query, size_t input, int64_t channels, std::string_view role);
/// The same, or a single element for all.
void expect_one_or_per_channel(const OpQuery& query, size_t input, int64_t channels, std::string_view role);
/// The inputs of an integer layer: two 8-bit factors, then their zero points.
DTypes integer_product_type(const OpQuery& query);

/// The attribute `axis`, counted from the start of input 0.
inline int axis_of(const OpQuery& query) {
  return normalize_axis(attr::axis(query.attributes), rank_of(query.shape(0)));
}
/// Whether every input from `first` on is a constant, or left out.
bool are_constants(const OpQuery& query, size_t first);

/// Whether two sizes can be equal.
constexpr bool sizes_agree(int64_t a, int64_t b) { return a == b || a == kFree || b == kFree; }
bool all_known(const Ints& values);
/// For each axis, whether `axes` lists it. Throws if one is listed twice.
std::vector<bool> axis_set(const Ints& axes, int rank);
/// The position in `choices` of a text attribute's value. Throws if it is not there.
int choice(const Attributes& attributes, std::string_view name, std::initializer_list<std::string_view> choices);

/// No tensor if the input is left out.
inline Tensor optional_input(Inputs inputs, size_t input) { return input < inputs.size() ? inputs[input] : Tensor(); }
/// No tensor if the input is left out or its elements are not known.
inline Tensor known_input(const OpQuery& query, size_t input) {
  return query.value(input) ? *query.value(input) : Tensor();
}

}  // namespace ingot
