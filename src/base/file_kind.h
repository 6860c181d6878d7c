#pragma once

#include <string_view>

namespace ingot {

/// Throws if `contents` are of a kind that people give by mistake for a model or its data, and says what to do.
void reject_foreign_file(std::string_view contents);

}  // namespace ingot
