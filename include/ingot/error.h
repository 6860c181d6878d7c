#pragma once

#include <stdexcept>
#include <string>

#include "ingot/export.h"

namespace ingot {

enum class ErrorCode {
  invalid_argument,  ///< A call, an option or an input tensor is wrong.
  invalid_model,     ///< A file is damaged, or describes an impossible network.
  unsupported,       ///< The request is valid, but Ingot cannot do it.
  io,                ///< A file cannot be read or written.
  device,            ///< A device is missing or has failed.
  out_of_memory,     ///< Host or device memory, or the caller's memory limit, is exhausted.
  limit_exceeded,    ///< The request is past one of the `Limits`, or a queue is full.
  cancelled,         ///< The work was dropped before it ran, or interrupted.
  internal,          ///< A fault in Ingot.
};

/// What Ingot throws, short of `std::bad_alloc`. Its message names the file or node and the cause.
class INGOT_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ingot
