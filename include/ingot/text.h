#pragma once

#include <string>
#include <vector>

#include "ingot/export.h"

namespace ingot {

/// The lines of a text file, such as a list of labels, in UTF-8 and without the white space around them. The file may
/// be UTF-8 or marked UTF-16, with any line ends. Entry i is line i + 1; blank lines at the end are left out.
INGOT_API std::vector<std::string> read_lines(const std::string& path);

}  // namespace ingot
