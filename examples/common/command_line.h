// Options and exit statuses, the same for every application. CLI11 stays behind this header, as it is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace examples {

/// A mistake in the arguments.
class UsageError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// `names` is a list such as "-b,--batch". A name may have one dash and several letters, as "-nt" has. What a target
/// holds beforehand is its default.
class CommandLine {
 public:
  /// `files` says which files the application needs and where they come from.
  CommandLine(const std::string& name, const std::string& summary, const std::string& files);
  ~CommandLine();

  void flag(const std::string& names, bool& target, const std::string& help);
  void option(const std::string& names, std::string& target, const std::string& help);
  void option(const std::string& names, std::vector<std::string>& target, const std::string& help);
  void option(const std::string& names, std::vector<float>& target, const std::string& help);
  void option(const std::string& names, double& target, const std::string& help, double least, double most);
  void option(const std::string& names, int64_t& target, const std::string& help, int64_t least,
              int64_t most = std::numeric_limits<int32_t>::max());
  /// An `Error` from `read` is a mistake in the arguments.
  void option(const std::string& names, const std::function<void(const std::string&)>& read, const std::string& help);
  /// Puts the options that follow under a heading of their own in the help.
  void heading(const std::string& title);
  /// Without this, giving no arguments prints the help.
  void allow_no_arguments() { needs_arguments_ = false; }

  /// Reads the arguments and runs `body`. Gives its result, or 1 for a bad model or input, or 2 for bad usage.
  int run(int argc, char** argv, const std::function<int()>& body);

 private:
  std::string with_two_dashes(const std::string& names);

  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> long_names_with_one_dash_;
  bool needs_arguments_ = true;
};

/// Prints a line on stderr.
void note(const std::string& message);

}  // namespace examples
