#include "common/command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "ingot/error.h"

namespace examples {

CommandLine::CommandLine(const std::string& name, const std::string& summary, const std::string& files)
    : app_(std::make_unique<CLI::App>(summary, name)) {
  app_->footer("Files:\n" + files);
  app_->get_formatter()->column_width(38);
  app_->add_option_function<int64_t>(
          "--useDLACore",
          [](int64_t core) {
            if (core != -1) throw UsageError("Ingot has no DLA back end; use --device cuda or --device cpu");
          })
      ->group("");
}

CommandLine::~CommandLine() = default;

std::string CommandLine::with_two_dashes(const std::string& names) {
  const std::string first = names.substr(0, names.find(','));
  if (first.size() <= 2 || first[0] != '-' || first[1] == '-') return names;
  long_names_with_one_dash_.push_back(first);
  return "-" + names;
}

void CommandLine::flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag(with_two_dashes(names), target, help);
}

void CommandLine::option(const std::string& names, std::string& target, const std::string& help) {
  app_->add_option(with_two_dashes(names), target, help)->capture_default_str();
}

void CommandLine::option(const std::string& names, std::vector<std::string>& target, const std::string& help) {
  app_->add_option(with_two_dashes(names), target, help);
}

void CommandLine::option(const std::string& names, std::vector<float>& target, const std::string& help) {
  app_->add_option(with_two_dashes(names), target, help)->delimiter(',')->capture_default_str();
}

void CommandLine::option(const std::string& names, double& target, const std::string& help, double least, double most) {
  const auto range = CLI::Range(least, most).description(fmt::format("{} to {}", least, most));
  app_->add_option(with_two_dashes(names), target, help)->check(range)->capture_default_str();
}

void CommandLine::option(const std::string& names, int64_t& target, const std::string& help, int64_t least,
                         int64_t most) {
  const auto range = CLI::Range(least, most).description("");
  app_->add_option(with_two_dashes(names), target, help)->check(range)->capture_default_str();
}

void CommandLine::option(const std::string& names, const std::function<void(const std::string&)>& read,
                         const std::string& help) {
  const auto checked = [read](const std::string& text) {
    try {
      read(text);
    } catch (const ingot::Error& error) {
      throw UsageError(error.what());
    }
  };
  app_->add_option_function<std::string>(with_two_dashes(names), checked, help);
}

void CommandLine::heading(const std::string& title) { app_->option_defaults()->group(title); }

int CommandLine::run(int argc, char** argv, const std::function<int()>& body) {
  constexpr int kFailure = 1;
  constexpr int kBadUsage = 2;
  if (argc <= 1 && needs_arguments_) {
    note(app_->help());
    return kBadUsage;
  }
  std::vector<std::string> reversed;
  for (int i = argc - 1; i > 0; --i) {
    const std::string argument = argv[i];
    const bool lacks_dash = std::ranges::count(long_names_with_one_dash_, argument.substr(0, argument.find('='))) > 0;
    reversed.push_back(lacks_dash ? "-" + argument : argument);
  }
  const auto report = [&](const std::exception& error, int status) {
    note(fmt::format("{}: {}", app_->get_name(), error.what()));
    return status;
  };
  try {
    app_->parse(reversed);
    const int status = body();
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ParseError& error) {
    return report(error, kBadUsage);
  } catch (const UsageError& error) {
    return report(error, kBadUsage);
  } catch (const std::exception& error) {
    return report(error, kFailure);
  }
}

void note(const std::string& message) { std::fputs((message + "\n").c_str(), stderr); }

}  // namespace examples
