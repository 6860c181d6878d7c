#pragma once

#include <string_view>

#include "ingot/graph.h"

namespace ingot {

/// How an importer lowers one of its format's operators, to one result or to several.
template <class Call, class Results>
struct ImportRule {
  constexpr ImportRule(std::string_view op, Value (*one)(Call&)) : op(op), one(one) {}
  constexpr ImportRule(std::string_view op, Results (*many)(Call&)) : op(op), many(many) {}

  std::string_view op;
  Value (*one)(Call&) = nullptr;
  Results (*many)(Call&) = nullptr;
};

}  // namespace ingot
