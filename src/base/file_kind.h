#pragma once

#include <string_view>

namespace ingot {

/// Throws if `contents` are of a kind that people give in place of a model by mistake, and says what to do.
void reject_foreign_file(std::string_view contents);

}  // namespace ingot
