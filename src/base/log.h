// The library's side of the handlers in ingot/library.h.
#pragma once

#include "ingot/library.h"

namespace ingot {

void log_message(LogLevel level, std::string_view message);
/// Throws if the caller is interrupted.
void report_progress(std::string_view task, int64_t done, int64_t total);

}  // namespace ingot
