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

/// Runs `work`, and puts "`where`: " before the message of any error from it.
template <class Work>
decltype(auto) with_context(std::string_view where, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", where, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "{}: out of host memory", where);
  }
}

}  // namespace ingot

/// Throws `ErrorCode::code` unless `condition` holds. The message's arguments are evaluated only on failure.
#define INGOT_CHECK(condition, code, ...) ((condition) ? void() : ::ingot::fail(::ingot::ErrorCode::code, __VA_ARGS__))
