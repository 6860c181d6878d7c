// Errors as values, for where an exception cannot pass: another thread, or C.
#pragma once

#include <new>
#include <string>

#include "ingot/error.h"

namespace ingot {

struct Failure {
  ErrorCode code;
  std::string message;
};

/// Describes the exception that is being handled. A custom operator or a callback may throw anything.
inline Failure current_failure() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      return {error.code(), error.what()};
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return {ErrorCode::internal, error.what()};
    } catch (...) {
      return {ErrorCode::internal, "an exception of unknown type"};
    }
  } catch (const std::bad_alloc&) {
    // Copying a message may fail too. This one is short enough to need no memory.
    return {ErrorCode::out_of_memory, "out of memory"};
  }
}

}  // namespace ingot
