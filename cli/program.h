// The start and the end of a program.
#pragma once

#include <functional>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace ingot::cli {

/// Which runs the callbacks. Returns 0, or 2 after a message about bad usage.
int parse_flags(CLI::App& app, int argc, char** argv);
/// Runs `body` with messages going to the terminal, and turns an exception into a message and status 1.
int run_program(const std::function<int()>& body);
/// The ingot command.
int run_command(int argc, char** argv);

}  // namespace ingot::cli
