#include "terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>

#include "ingot/library.h"

namespace ingot::cli {
namespace {

std::atomic<bool> verbose_messages;

/// Makes `progress` the last line of the terminal, and puts `message` above it. Any thread may call it.
void update_terminal(const std::string& message, const std::string& progress) {
  static std::mutex mutex;
  static std::string shown;
  const std::lock_guard lock(mutex);
  if (message.empty() && progress == shown) return;
  std::fputs(((shown.empty() ? "" : "\r\033[K") + message + progress).c_str(), stderr);
  shown = progress;
}

/// One command may build many engines, each of which warns alike.
bool is_new_warning(std::string_view message) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> seen;
  const std::lock_guard lock(mutex);
  return seen.emplace(message).second;
}

}  // namespace

void attach_terminal() {
  set_progress_handler(show_progress);
  set_log_handler([](LogLevel level, std::string_view message) {
    if (level == LogLevel::warning) {
      if (is_new_warning(message)) print_message(fmt::format("warning: {}", message));
    } else if (level == LogLevel::info || verbose_messages) {
      print_message(message);
    }
  });
}

void set_verbose() { verbose_messages = true; }

void print_message(std::string_view text) { update_terminal(fmt::format("ingot: {}\n", printable(text, true)), ""); }

void show_progress(std::string_view task, int64_t done, int64_t total) {
  static const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (!on_terminal) return;
  if (done == total) return update_terminal("", "");
  if (total <= 0) return update_terminal("", fmt::format("{} {}", printable(task), done));
  constexpr int64_t kBarWidth = 24;
  const std::string bar(std::clamp<int64_t>(done * kBarWidth / total, 0, kBarWidth), '#');
  update_terminal("", fmt::format("{} [{:<{}}] {}%", printable(task), bar, kBarWidth, done * 100 / total));
}

void clear_progress_for_results() {
  static const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  if (on_terminal) update_terminal("", "");
}

std::string printable(std::string_view text, bool keep_newlines) {
  std::string result;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if ((code < ' ' || code == 0x7F) && !(keep_newlines && c == '\n')) {
      result += fmt::format("\\x{:02x}", code);
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace ingot::cli
