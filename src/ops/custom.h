#pragma once

#include <string_view>

namespace ingot {

/// Operators that come after the first release have this before their names. So none can take the name of somebody's
/// custom operator, and with it the nodes of their engine files.
inline constexpr std::string_view kLaterOperatorPrefix = "ingot.";

/// Whether the user has registered an operator of this name. An importer that meets a layer it does not know asks this,
/// and if so passes the layer's inputs and attributes to `Graph::add` as they are.
bool is_custom_op(std::string_view name);

}  // namespace ingot
