// The flags that several subcommands share.
#pragma once

#include <strings.h>

#include <CLI/CLI.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "calibration.h"
#include "ingot/ingot.h"

namespace ingot::cli {

using Shapes = std::map<std::string, Shape>;

/// One `--input`: a .npy file, a picture or a folder of pictures.
struct InputFile {
  std::string name;  ///< Empty for the model's only input.
  std::string path;
};

struct Options {
  std::string model;
  ImportOptions import;
  LoadOptions load;
  std::vector<InputFile> inputs;

  /// Each of these three replaces what an engine file says, if it is given.
  std::optional<Precision> precision;
  std::vector<std::string> fp32_layers;
  bool tf32 = false;
  ContextOptions context;
  CalibrationFlags calibration;

  Preprocessing pictures;
  /// Where `pictures.mean_picture` came from.
  std::string mean_file;
  /// Whether the user asked for pictures to be brought to the size that the model declares.
  bool resize_pictures = false;
  /// Copies to a model's own pre-processing what the flags have set in `pictures`, and says whether they set any.
  std::function<bool(Preprocessing&)> apply_picture_flags;
  std::optional<Detector> detector;
  std::optional<double> overlap;
};

/// Adds a subcommand that takes MODEL, with the flags that say how to read, build and run it.
CLI::App& add_model_command(CLI::App& app, const std::string& name, const std::string& description, Options& options);
void add_model_options(CLI::App& command, Options& options);
void add_input_option(CLI::App& command, Options& options);
void add_save_option(CLI::App& command, std::string& folder);
void add_shape_option(CLI::App& command, const std::string& name, Shapes& shapes, const std::string& help);
/// Called by `add_model_options`.
void add_picture_options(CLI::App& command, Options& options);

/// An option whose value goes to `parse`. An `Error` from that is bad usage.
CLI::Option* add_parsed_option(CLI::App& command, const std::string& name, const std::string& value_name,
                               const std::string& help, const std::function<void(const std::string&)>& parse);
/// The same for an option that may be repeated.
CLI::Option* add_repeated_option(CLI::App& command, const std::string& name, const std::string& value_name,
                                 const std::string& help, const std::function<void(const std::string&)>& parse);

/// An option that takes one of a few words, in any case.
template <class T>
CLI::Option* add_choice(CLI::App& command, const std::string& name, T& target,
                        const std::vector<std::pair<std::string, T>>& choices, const std::string& help) {
  std::string words;
  for (const auto& choice : choices) words += (words.empty() ? "" : "|") + choice.first;
  return add_parsed_option(command, name, words, help, [&target, choices, words](const std::string& text) {
    const auto found = std::find_if(choices.begin(), choices.end(), [&](const auto& choice) {
      return strcasecmp(choice.first.c_str(), text.c_str()) == 0;
    });
    if (found == choices.end()) throw Error(ErrorCode::invalid_argument, "'" + text + "' is not one of " + words);
    target = found->second;
  });
}

}  // namespace ingot::cli
