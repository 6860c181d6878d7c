#include "protect.h"

namespace ingot::cli {

void protect_inputs(const Model& model, const Options& options, std::vector<std::string> outputs,
                    const std::string& labels, const std::vector<std::string>& pictures) {
  const CalibrationFlags& calibration = options.calibration;
  const bool may_write_cache = !calibration.data.empty();
  if (may_write_cache) outputs.push_back(calibration.cache);
  outputs.push_back(calibration.tensorrt_export);
  std::erase(outputs, "");
  if (outputs.empty()) return;

  FileGuard guard;
  guard.reads_model(options.model);
  for (const std::string& path : {options.import.weights, options.mean_file, labels}) guard.reads(path);
  for (const std::string& path : pictures) guard.reads(path);
  for (const Feed& feed : model.feeds) {
    for (const GivenInput& input : feed.given) {
      for (const std::string& path : input.paths) guard.reads(path);
    }
  }
  guard.reads_samples(model.graph, calibration.data);
  if (!may_write_cache) guard.reads(calibration.cache);
  for (const std::string& path : outputs) guard.writes(path);
}

}  // namespace ingot::cli
