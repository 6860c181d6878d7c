// The values that flags take. Each function throws an `Error` that quotes a bad one.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::cli {

/// A whole number from `least` to `most`.
int64_t parse_count(std::string_view text, int64_t least, int64_t most = INT32_MAX);
/// A finite number, or a fraction such as "1/255".
double parse_number(std::string_view text);
double parse_number(std::string_view text, double least, double most);
/// Numbers with commas between them.
std::vector<float> parse_numbers(std::string_view text);
/// "512M", "1.5GiB" or "1000000". Every unit is a power of 1024.
int64_t parse_size(std::string_view text);
/// "NAME=1x3x224x224", where "?" is a free size. Without "NAME=" the name is empty.
std::pair<std::string, Shape> parse_named_shape(std::string_view text);

std::string lower_case(std::string_view text);
/// In lower case, with its dot.
std::string extension_of(const std::string& path);

}  // namespace ingot::cli
