// ingot devices: the CPU and every usable GPU.
#include <fmt/core.h>

#include "commands.h"
#include "ingot/ingot.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

Json devices_json(const std::vector<DeviceInfo>& found) {
  Json list = Json::array();
  for (const DeviceInfo& info : found) {
    Json precisions = Json::array();
    for (const Precision precision : info.fast_precisions) precisions.push_back(to_string(precision));
    list.push_back({{"device", to_string(info.device)},
                    {"name", info.name},
                    {"architecture", info.architecture},
                    {"cores", info.cores},
                    {"memory_bytes", info.memory_bytes},
                    {"fast_precisions", precisions}});
  }
  return list;
}

void print_devices(const std::vector<DeviceInfo>& found) {
  Table table({"Device", "Name", "Architecture", ">Cores", ">Memory", "Fast precisions"});
  for (const DeviceInfo& info : found) {
    std::string precisions;
    for (const Precision precision : info.fast_precisions) precisions += fmt::format("{} ", to_string(precision));
    table.add({to_string(info.device), info.name, info.architecture, std::to_string(info.cores),
               fmt::format("{:.1f} GiB", static_cast<double>(info.memory_bytes) / 0x1p30), precisions});
  }
  table.print();
}

void explain_missing_gpu() {
  try {
    device_info("cuda");
  } catch (const Error& error) {
    std::fflush(stdout);
    print_message(error.what());
  }
}

}  // namespace

void add_devices_command(CLI::App& app) {
  CLI::App* command = app.add_subcommand("devices", "List the CPU and the GPUs that can be used");
  const auto json = std::make_shared<bool>();
  command->add_flag("--json", *json, "Print a JSON list");
  command->callback([json] {
    if (*json) return fmt::print("{}", json_text(devices_json(devices())));
    print_devices(devices());
    explain_missing_gpu();
  });
}

}  // namespace ingot::cli
