// Raising errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <new>
#include <string_view>
#include <utility>

#include "ingot/error.h"

namespace ingot {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... arguments) {
  throw_error(code, format, fmt::make_format_args(arguments...));
}

/// Runs `work`, and puts "`where`: " before the message of any error from it. `where` is text, or a function that makes
/// it.
template <class Where, class Work>
decltype(auto) with_context(const Where& where, Work&& work) {
  const auto text = [&] {
    if constexpr (std::is_invocable_v<Where>) {
      return where();
    } else {
      return std::string_view(where);
    }
  };
  try {
    return std::forward<Work>(work)();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", text(), error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "{}: out of host memory", text());
  }
}

}  // namespace ingot

/// Throws `ErrorCode::code` unless `condition` holds. The message's arguments are evaluated only on failure.
#define INGOT_CHECK(condition, code, ...) ((condition) ? void() : ::ingot::fail(::ingot::ErrorCode::code, __VA_ARGS__))
