// Messages and progress, on stderr.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ingot::cli {

/// Takes over the library's messages and progress reports.
void attach_terminal();
/// Shows the library's debug messages too.
void set_verbose();

/// Prints "ingot: `text`".
void print_message(std::string_view text);
/// Keeps one line up to date, if stderr is a terminal. A task ends with `done == total`.
void show_progress(std::string_view task, int64_t done, int64_t total);

/// If results go to a terminal too, takes the progress off its last line.
void clear_progress_for_results();
/// `text` with control characters spelled out, so that a name from a file cannot steer the terminal.
std::string printable(std::string_view text, bool keep_newlines = false);

}  // namespace ingot::cli
