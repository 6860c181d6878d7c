// ingot-serve: models over HTTP, in KServe's v2 protocol.
#include <fmt/format.h>
#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "ingot/text.h"
#include "parse.h"
#include "program.h"
#include "routes.h"
#include "terminal.h"

namespace ingot::serve {
namespace {

struct Flags : ServeOptions {
  std::vector<std::string> models;
  HttpOptions http;
  int64_t replicas = 1;
  bool partition = false;
  std::string token_file;
};

void add_flags(CLI::App& app, Flags& flags) {
  const auto add_count = [&](const std::string& name, auto& target, int64_t least, int64_t most,
                             const std::string& help) {
    cli::add_parsed_option(app, name, "N", help, [&target, least, most](const std::string& text) {
      target = cli::parse_count(text, least, most);
    });
  };
  const auto add_size = [&](const std::string& name, int64_t& target, const std::string& help) {
    cli::add_parsed_option(app, name, "SIZE", help,
                           [&target](const std::string& text) { target = cli::parse_size(text); });
  };
  app.add_option("MODEL", flags.models, "Model files; each is served under its file's stem")->type_name("")->required();
  cli::add_model_options(app, flags);
  cli::add_result_options(app, flags.results);
  app.add_option("--host", flags.http.host, "The address to listen on (127.0.0.1)")->type_name("HOST");
  add_count("--port", flags.http.port, 0, 65535, "0 takes any that is free (8000)");
  app.add_option("--token-file", flags.token_file, "Ask for the bearer token in this file")->type_name("FILE");
  add_count("--replicas,--workers", flags.replicas, 1, 1024, "Executors for each model (1)");
  app.add_flag("--partition", flags.partition, "Give each executor its own cores, or slice of the GPU");
  add_count("--batch-size", flags.batch_size, 1, 4096, "The most samples that are joined into one run (16)");
  cli::add_parsed_option(app, "--batch-delay", "MS", "How long a request may wait for others to join it (0)",
                         [&](const std::string& text) { flags.batch_delay_ms = cli::parse_number(text, 0, 10000); });
  add_count("--max-queue", flags.queue_limit, 1, INT32_MAX, "Requests that may wait for each model (1024)");
  add_count("--max-connections", flags.http.max_connections, 1, INT32_MAX, "Connections that may be open (4096)");
  add_size("--max-request-bytes", flags.http.max_request_bytes, "Of one body (16M)");
  add_size("--max-buffered-bytes", flags.http.max_buffered_bytes, "Of all the bodies that are not yet answered (1G)");
  cli::add_parsed_option(
      app, "--timeout", "S", "How long a client may idle, or take over a body (30)",
      [&](const std::string& text) { flags.http.timeout_seconds = cli::parse_number(text, 0.001, 1e6); });
  cli::add_parsed_option(app, "--address", "RAY", "Serve on a Ray cluster", [](const std::string&) {
    throw Error(ErrorCode::invalid_argument,
                "this needs the ingot-serve of the Python package: pip install 'ingot-engine[ray]'");
  });
}

std::string read_token(const std::string& path) {
  if (path.empty()) return "";
  const std::vector<std::string> lines = read_lines(path);
  if (lines.size() != 1) throw Error(ErrorCode::invalid_argument, path + ": must hold the token, on one line");
  return lines[0];
}

std::vector<Executor> make_executors(const Flags& flags) {
  const Device& device = flags.context.device;
  const auto count = static_cast<int>(flags.replicas * std::ssize(flags.models));
  ExecutorOptions each{.device = device, .cores = device.kind == DeviceKind::cuda ? 0 : flags.context.threads};
  if (flags.partition) return Executor::partition(count, each);
  if (device.kind != DeviceKind::cuda && each.cores == 0)
    each.cores = std::max(device_info(device).cores / static_cast<int>(flags.replicas), 1);
  std::vector<Executor> executors;
  executors.reserve(count);
  for (int i = 0; i < count; ++i) executors.emplace_back(each);
  return executors;
}

std::list<ServedModel> load_models(const Flags& flags) {
  std::vector<Executor> executors = make_executors(flags);
  auto next = std::make_move_iterator(executors.begin());
  std::list<ServedModel> models;
  for (const std::string& path : flags.models) {
    if (std::ranges::count(models, std::filesystem::path(path).stem().string(), &ServedModel::name) > 0)
      throw Error(ErrorCode::invalid_argument, path + ": another model has the same name");
    ServeOptions options = flags;
    options.model = path;
    models.emplace_back(options, std::vector(next, next + flags.replicas));
    next += flags.replicas;
  }
  return models;
}

void allow_descriptors(int64_t connections) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < static_cast<rlim_t>(connections))
    cli::print_message(fmt::format("warning: the system allows only {} connections", limit.rlim_max));
}

void serve(const Flags& flags) {
  // Threads inherit the mask, so only this one sees these signals.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int each : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, each);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  allow_descriptors(flags.http.max_connections);

  std::string token = read_token(flags.token_file);
  HttpServer server(flags.http);
  std::list<ServedModel> models = load_models(flags);
  Routes routes(models, std::move(token));
  const std::string url = server.url();
  server.start(routes, std::clamp(device_info("cpu").cores, 2, 16));
  cli::print_message("serving on " + url);
  for (int received = 0; sigwait(&signals, &received) == 0 && received == SIGHUP;) {
    for (ServedModel& model : models) model.reload();
    malloc_trim(0);
  }
  server.stop();
}

int serve_command(int argc, char** argv) {
  Limits bounds = limits();
  bounds.picture_pixels = 1 << 26;  // A small request can describe a huge picture.
  set_limits(bounds);
  Flags flags;
  CLI::App app("Serves models over HTTP, to clients of Triton and KServe too.", "ingot-serve");
  app.get_formatter()->column_width(36);
  add_flags(app, flags);
  app.callback([&] { serve(flags); });
  return cli::parse_flags(app, argc, argv);
}

}  // namespace
}  // namespace ingot::serve

int main(int argc, char** argv) {
  return ingot::cli::run_program([&] { return ingot::serve::serve_command(argc, argv); });
}
