#pragma once

#include <string_view>

namespace ingot {

/// How much of a file's start tells its kind.
inline constexpr size_t kFileKindBytes = 1024;

/// Throws if `contents` are of a kind that people give by mistake for a model or its data, and says what to do.
void reject_foreign_file(std::string_view contents);

}  // namespace ingot
