#pragma once

#include <string_view>

namespace ingot {

/// Whether the user has registered an operator of this name. An importer that meets a layer it does not know asks this,
/// and if so passes the layer's inputs and attributes to `Graph::add` as they are.
bool is_custom_op(std::string_view name);

}  // namespace ingot
