// The ingot command. Exit status: 0 success, 1 a bad model or input, 2 bad usage.
#include <fmt/core.h>

#include <csignal>
#include <cstdio>

#include "commands.h"
#include "ingot/ingot.h"
#include "program.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

int dispatch(int argc, char** argv) {
  CLI::App app("Ingot runs neural networks on CPUs and NVIDIA GPUs.", "ingot");
  app.set_version_flag("--version", fmt::format("ingot {}", version()));
  app.get_formatter()->column_width(36);
  app.require_subcommand(0, 1);
  add_run_command(app);
  add_build_command(app);
  add_bench_command(app);
  add_inspect_command(app);
  add_compare_command(app);
  add_eval_command(app);
  add_devices_command(app);
  if (const int status = parse_flags(app, argc, argv); status != 0 || argc > 1) return status;
  std::fputs(app.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace

int parse_flags(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    print_message(fmt::format("{}\nTry '{} {}--help'.", error.what(), app.get_name(),
                              chosen.empty() ? "" : chosen[0]->get_name() + " "));
    return kBadUsage;
  }
}

int run_command(int argc, char** argv) {
  return run_program([&] { return dispatch(argc, argv); });
}

int run_program(const std::function<int()>& body) {
  std::signal(SIGXFSZ, SIG_IGN);  // A file past `ulimit -f` becomes an error like a full disk.
  try {
    attach_terminal();
    const int status = body();
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    print_message("error: cannot write to standard output");
  } catch (const std::bad_alloc&) {
    print_message("error: out of host memory");
  } catch (const std::exception& error) {
    print_message(std::string("error: ") + error.what());
  }
  return kFailure;
}

}  // namespace ingot::cli
