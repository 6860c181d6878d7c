// Small string helpers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ingot {

/// ASCII only, whatever the locale.
std::string lower_case(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
/// "97.5 MiB".
std::string format_bytes(size_t bytes);

}  // namespace ingot
