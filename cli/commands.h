// The subcommands. Each adds its flags, and a callback that does its work.
#pragma once

#include <CLI/CLI.hpp>

namespace ingot::cli {

void add_run_command(CLI::App& app);
void add_build_command(CLI::App& app);
void add_bench_command(CLI::App& app);
void add_inspect_command(CLI::App& app);
void add_compare_command(CLI::App& app);
void add_eval_command(CLI::App& app);
void add_devices_command(CLI::App& app);

}  // namespace ingot::cli
